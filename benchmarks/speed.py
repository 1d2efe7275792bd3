"""FedAvg's time for a round in fedgauge, a plain PyTorch loop and other simulators.

python benchmarks/speed.py [WORKLOAD ...] [--peers [PEER ...]]
"""

import argparse
import copy
import platform
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from peers.environments import REQUIREMENTS, install, loopback_only
from peers.timing import time_peer
from rich.console import Console
from rich.table import Table
from threadpoolctl import threadpool_limits
from workloads import WORKLOADS, plain_loop, training_loss

import fedgauge as fg
from fedgauge.engines.threads import default_threads, torch_threads

SAME_WORK = 0.1
"""How far the loss may fall differently: the contestants shuffle differently."""


def timed(function):
    # Lets the threads of the contestant before stop spinning.
    time.sleep(0.05)
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def matrix_product_peak(threads):
    """GFLOP/s of the fastest float32 product seen, over libraries, sizes and repeats."""
    best = 0.0
    with torch_threads(threads), threadpool_limits(threads):
        for size in (768, 1536):
            a = np.random.default_rng(0).standard_normal((size, size), dtype=np.float32)
            arrays = a, a.copy(), a.copy()
            for multiply, (left, right, out) in (
                (torch.mm, map(torch.from_numpy, arrays)),
                (np.matmul, arrays),
            ):
                seconds = min(timed(partial(multiply, left, right, out=out)) for _ in range(5))
                best = max(best, 2 * size**3 / seconds / 1e9)
    return best


class Contest:
    """One workload. Times are median seconds a round."""

    def __init__(self, workload, threads):
        self.workload, self.threads = workload, threads
        self.data, self.model = workload.data(), workload.model()
        self.federation = fg.Federation.from_arrays(self.data)
        # These first runs also compile and warm up.
        self.checked_rounds = workload.plain_rounds + 1
        self.start = training_loss(self.model, self.data)
        self.goal = training_loss(self.plain(threads, self.checked_rounds), self.data)
        run = self.fedgauge(self.checked_rounds)
        self.engine = run.engine
        self.check("fedgauge", run.global_model())
        if run.gradient_evaluations != self.checked_rounds * workload.steps:
            raise SystemExit(f"fedgauge took {run.gradient_evaluations} steps")

    def check(self, name, model):
        reached = training_loss(model, self.data)
        if not abs(reached - self.goal) <= SAME_WORK * (self.start - self.goal):
            raise SystemExit(
                f"{name} took the loss from {self.start:.4f} to {reached:.4f}, "
                f"but the plain loop to {self.goal:.4f}"
            )

    def plain(self, threads, rounds):
        with torch_threads(threads):
            return plain_loop(self.data, self.model, rounds, **self.workload.settings())

    def fedgauge(self, rounds):
        return fg.train(
            self.federation,
            self.model,
            fg.algorithms.FedAvg(),
            rounds=rounds,
            personalization=fg.FineTune(steps=0),  # Nobody else personalizes.
            device="cpu",
            threads=self.threads,
            **self.workload.settings(),
        )

    def time_in_turns(self, repeats):
        """The plain loop's time at its better thread count, and fedgauge's."""
        few, many = self.workload.plain_rounds, self.workload.rounds
        loops, own = {count: [] for count in {1, self.threads}}, []
        for _ in range(repeats):
            for count, times in loops.items():
                times.append(timed(partial(self.plain, count, few)) / few)
            own.append(timed(partial(self.fedgauge, many)) / many)
        threads = min(loops, key=lambda count: median(loops[count]))
        return {
            f"plain loop, threads={threads}": median(loops[threads]),
            f"fedgauge, {self.engine}": median(own),
        }

    def time_peer(self, peer, python):
        settings = {"rounds": self.checked_rounds, "threads": self.threads}
        settings |= self.workload.settings()
        model, times = copy.deepcopy(self.model), {}
        for setting, seconds, weights in time_peer(peer, python, self.data, self.model, **settings):
            for parameter, values in zip(model.parameters(), weights, strict=True):
                parameter.detach().copy_(torch.from_numpy(values))
            self.check(peer, model)
            times[f"{peer}, {setting}"] = seconds
        return times


def processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}; default all")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--peers", nargs="*", choices=REQUIREMENTS, help="without names, all")
    parser.add_argument("--environments", type=Path, default=Path("build/peers"), help="for peers")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {unknown.pop()!r}")
    peers = REQUIREMENTS if options.peers == [] else options.peers or ()
    if peers and loopback_only() is None:
        parser.error("peers run only in a network namespace, which needs Linux's unshare and ip")
    pythons = {peer: install(peer, options.environments) for peer in peers}

    peak, results = matrix_product_peak(options.threads), {}
    for name in options.workloads or WORKLOADS:
        contest = Contest(WORKLOADS[name], options.threads)
        results[name] = contest.time_in_turns(options.repeats)
        peak = max(peak, matrix_product_peak(options.threads))
        for peer, python in pythons.items():
            results[name] |= contest.time_peer(peer, python)

    table = Table("workload", "simulator", "ms a round", "× plain loop", "of peak")
    table.caption = f"{processor()}, {options.threads} threads, peak {peak:.0f} GFLOP/s"
    for name, times in results.items():
        plain, at_peak = next(iter(times.values())), WORKLOADS[name].operations() / peak / 1e9
        for simulator, seconds in times.items():
            figures = f"{1e3 * seconds:.1f}", f"{plain / seconds:.2f}", f"{at_peak / seconds:.1%}"
            table.add_row(name, simulator, *figures)
        table.add_section()
    Console().print(table)


if __name__ == "__main__":
    main()
