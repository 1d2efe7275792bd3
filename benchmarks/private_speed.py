"""DP-FedAvg against the loop that one would write with Opacus.

    python benchmarks/private_speed.py

30 clients of scikit-learn's digits take 8 steps a round on Poisson samples of 16 rows. The loop
keeps one wrapped model, has no `DataLoader` or accountant, and gets its better thread count.
fedgauge's time includes setting up and accounting.
"""

import copy
import statistics
import time
import warnings

import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import fedgauge as fg

ROUNDS, STEPS, BATCH, RATE, NOISE, CLIP, REPEATS = 20, 8, 16, 0.3, 1.0, 1.0, 3
MODELS = {
    "linear": lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 10)),
    "64-48-10": lambda: fg.models.mlp(64, [48], 10),
    "CNN of 8 channels": lambda: nn.Sequential(
        nn.Flatten(),
        nn.Unflatten(1, (1, 8, 8)),
        nn.Conv2d(1, 8, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(72, 10),
    ),
}


def with_opacus(model, federation, threads):
    torch.set_num_threads(threads)
    clients = [tuple(map(torch.tensor, own)) for own in federation.train.values()]
    local, rows = GradSampleModule(copy.deepcopy(model)), sum(len(y) for _, y in clients)
    sgd = torch.optim.SGD(local.parameters(), RATE)
    optimizer = DPOptimizer(
        sgd, noise_multiplier=NOISE, max_grad_norm=CLIP, expected_batch_size=BATCH
    )
    weights = parameters_to_vector(model.parameters()).detach()
    for _ in range(ROUNDS):
        mean = torch.zeros_like(weights)
        for x, y in clients:
            vector_to_parameters(weights.clone(), local.parameters())
            for _ in range(STEPS):
                lot = torch.rand(len(y)) < BATCH / len(y)
                optimizer.zero_grad()
                F.cross_entropy(local(x[lot]), y[lot]).backward()
                optimizer.step()
            mean += len(y) / rows * parameters_to_vector(local.parameters()).detach()
        weights = mean
    vector_to_parameters(weights, (trained := copy.deepcopy(model)).parameters())
    return trained


def with_fedgauge(model, federation, threads):
    settings = {"rounds": ROUNDS, "local_steps": STEPS, "batch_size": BATCH, "lr": RATE}
    settings |= {"privacy": fg.Privacy(noise=NOISE, clip=CLIP), "threads": threads}
    return fg.train(federation, model, fg.algorithms.FedAvg(), **settings).global_model()


def measure(train, model, federation, threads):
    """Median seconds, and the test accuracy that shows the work to be the same."""
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        trained = train(model, federation, threads)
        times.append(time.perf_counter() - started)
    x, y = torch.tensor(federation.test.x), torch.tensor(federation.test.y)
    return statistics.median(times), (trained(x).argmax(1) == y).float().mean().item()


def main():
    warnings.filterwarnings("ignore", "Full backward hook")
    federation, cores = fg.data.digits(partition="iid", clients=30), torch.get_num_threads()
    print("| Model | Opacus loop | fedgauge | Times as fast | Their accuracies |")
    print("|---|---|---|---|---|")
    for name, make in MODELS.items():
        model = make()
        theirs = min(measure(with_opacus, model, federation, n) for n in {1, cores})
        ours = measure(with_fedgauge, model, federation, cores)
        times = f"{theirs[0]:.2f} s | {ours[0]:.3f} s | {theirs[0] / ours[0]:.0f}"
        print(f"| {name} | {times} | {theirs[1]:.2f}, {ours[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
