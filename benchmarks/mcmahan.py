"""FedAvg's rounds to 97% on MNIST in plain PyTorch: a check that shares no code with fedgauge.

FEDGAUGE_DATA=path/to/data python benchmarks/mcmahan.py {iid,shards} RATE [--seed N]
"""

import argparse
import gzip
import os
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

CLIENTS, SAMPLED, BATCH, MOST_ROUNDS = 100, 10, 10, 1500


def read(part):
    def content(kind, header):
        path = Path(os.environ["FEDGAUGE_DATA"]) / "mnist" / f"{part}-{kind}-ubyte.gz"
        return torch.tensor(np.frombuffer(gzip.decompress(path.read_bytes())[header:], np.uint8))

    return content("images-idx3", 16).view(-1, 784) / 255, content("labels-idx1", 8).long()


def rounds_to_97(partition, rate, every):
    (x, y), (test_x, test_y) = read("train"), read("t10k")
    shards = y.argsort().view(2 * CLIENTS, -1)[torch.randperm(2 * CLIENTS)]
    clients = (torch.randperm(len(y)) if partition == "iid" else shards).view(CLIENTS, -1)
    model = nn.Sequential(
        nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    shared = parameters_to_vector(model.parameters()).detach()
    for done in range(1, MOST_ROUNDS + 1):
        total = torch.zeros_like(shared)
        for rows in clients[torch.randperm(CLIENTS)[:SAMPLED]]:
            vector_to_parameters(shared.clone(), model.parameters())
            for batch in rows[torch.randperm(len(rows))].split(BATCH):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
                optimizer.step()
            total += parameters_to_vector(model.parameters()).detach()
        shared = total / SAMPLED
        vector_to_parameters(shared.clone(), model.parameters())
        if done % every == 0 and (model(test_x).argmax(1) == test_y).float().mean() >= 0.97:
            return done
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("partition", choices=["iid", "shards"])
    parser.add_argument("rate", type=float)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    # As often as the shipped studies evaluate.
    print(rounds_to_97(options.partition, options.rate, 5 if options.partition == "iid" else 10))
