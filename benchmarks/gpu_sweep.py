"""A sweep of small-mlp over rates and seeds, in fedgauge and in a plain loop on the same device.

python benchmarks/gpu_sweep.py [--device cuda] [--seeds 8] [--rounds 400]
"""

import argparse
import os
import time
from contextlib import closing
from functools import partial

import torch
from rich.console import Console
from rich.table import Table
from workloads import WORKLOADS, plain_loop, training_loss

import fedgauge as fg
from fedgauge.engines.choose import choose_device
from fedgauge.engines.threads import torch_threads
from fedgauge.execution.runner import Runner
from fedgauge.execution.stack import LIMIT_VARIABLE
from fedgauge.execution.trial import Trial
from fedgauge.learners import NetworkLearner
from fedgauge.scoring.metrics import METRICS
from fedgauge.settings import Settings
from fedgauge.sites.simulated import SimulatedSites

WORKLOAD = WORKLOADS["small-mlp"]
RATES = (0.05, 0.1, 0.02, 0.01)
SAME_WORK = 0.1
"""How far the loss may fall differently: the contestants shuffle differently."""


def one_stage(trials):
    return (yield trials)


class Contest:
    def __init__(self, device):
        self.device, data = device, WORKLOAD.data()
        # Scoring on the training rows shows that both sides did the same work.
        self.federation = fg.Federation.from_arrays(data, validation=data)
        self.data = {name: (x.to(device), y.to(device)) for name, (x, y) in data.items()}

    def timed(self, function):
        """On a CPU, both sides get one thread and processor time counts."""
        if self.device.type == "cpu":
            with torch_threads(1):
                started = time.process_time()
                function()
                return time.process_time() - started
        torch.cuda.synchronize(self.device)
        started = time.perf_counter()
        function()
        torch.cuda.synchronize(self.device)
        return time.perf_counter() - started

    def plain(self, rounds):
        model = WORKLOAD.model(seed=0).to(self.device)
        return plain_loop(self.data, model, rounds, **WORKLOAD.settings() | {"lr": RATES[0]})

    def sweep(self, rates, seeds, rounds, at_once):
        os.environ[LIMIT_VARIABLE] = str(at_once)
        settings = WORKLOAD.settings() | {"rounds": rounds, "metric": "log_loss"}
        settings |= {"engine": "batched", "device": str(self.device)}
        settings["personalization"] = fg.FineTune(steps=0)  # The plain loop does not personalize.
        sites, accuracy = SimulatedSites(self.federation), METRICS["classification"]["accuracy"]
        trials = [
            Trial(
                "fedavg",
                sites,
                NetworkLearner(
                    model, fg.algorithms.FedAvg(), Settings(**settings | {"lr": lr, "seed": seed})
                ),
                accuracy,
            )
            for seed, model in enumerate(WORKLOAD.model(seed=seed) for seed in range(seeds))
            for lr in rates
        ]
        with closing(Runner(threads=1)) as runner:
            finals = [r.models.get("global") for r in runner.carry_out(one_stage(trials))]
        if not all(
            each and each.gradient_evaluations == rounds * WORKLOAD.steps for each in finals
        ):
            raise SystemExit("a trial diverged or took too few steps")
        return finals

    def check(self, at_once):
        """This also warms both sides up."""
        rounds = WORKLOAD.plain_rounds
        start, goal = (training_loss(self.plain(count), self.data) for count in (0, rounds))
        reached = self.sweep(RATES[:2], 1, rounds, at_once)[0].validation
        if not abs(reached - goal) <= SAME_WORK * (start - goal):
            raise SystemExit(
                f"fedgauge took the loss from {start:.4f} to {reached:.4f}, "
                f"but the plain loop to {goal:.4f}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seeds", type=int, default=8, help=f"each with {len(RATES)} rates")
    parser.add_argument("--rounds", type=int, default=400)
    parser.add_argument("--stack", type=int, default=32, help="the most trials at once")
    options = parser.parse_args()
    try:
        device = choose_device(options.device, "batched")
    except fg.FedgaugeError as error:
        parser.error(f"{error}; try --device cpu")
    contest, rounds, trials = Contest(device), options.rounds, len(RATES) * options.seeds
    contest.check(options.stack)

    # Trials that run in turn all cost the same, so only some of their work is timed.
    few = min(rounds, 4 * WORKLOAD.plain_rounds)
    alone = partial(contest.sweep, RATES[:1], 1, rounds, 1)
    stacked = partial(contest.sweep, RATES, options.seeds, rounds, options.stack)
    times = {
        "plain loop": contest.timed(partial(contest.plain, few)) / few,
        "fedgauge, one trial at a time": contest.timed(alone) / rounds,
        "fedgauge, stacked": contest.timed(stacked) / (trials * rounds),
    }
    table = Table("simulator", "ms a trial's round", "s for the sweep", "× plain loop")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "one CPU thread"
    table.caption = f"{name}, {trials} trials of {rounds} rounds"
    for simulator, seconds in times.items():
        figures = 1e3 * seconds, seconds * trials * rounds, times["plain loop"] / seconds
        table.add_row(simulator, *(f"{figure:.2f}" for figure in figures))
    Console(width=100).print(table)


if __name__ == "__main__":
    main()
