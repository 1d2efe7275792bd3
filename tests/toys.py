"""Small federations whose right answers are known."""

import numpy as np
import torch
from torch import nn

import fedgauge as fg

ENGINES = ["reference", "batched", "fused"]


def quadratics(optima, curvatures=None, sizes=None):
    """Client i's mean squared error is h_i (w - a_i)² / 2 for the model `scalar()`."""
    clients = {}
    for i, optimum in enumerate(optima):
        root = np.sqrt((curvatures[i] if curvatures else 1) / 2)
        x = np.full((sizes[i] if sizes else 1, 1), root)
        clients[str(i)] = (x, x[:, 0] * optimum)
    return fg.Federation.from_arrays(clients, test=clients, task="regression")


def scalar(start=0.0):
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, start)
    return model


def weight(run):
    return run.global_model().weight.item()


def flat(model):
    return torch.cat([p.detach().reshape(-1) for p in model.parameters()])


def blobs(sizes=(20, 7, 33), seed=0, flip=(), features=3):
    """{client: (x, y)} labelled by the sign of the first feature, the other way for `flip`."""
    rng = np.random.default_rng(seed)
    clients = {}
    for i, size in enumerate(sizes):
        x = rng.normal(size=(size, features)).astype(np.float32)
        x[:, 0] += np.sign(x[:, 0]) / 2
        clients[f"c{i}"] = (x, ((x[:, 0] > 0) != (i in flip)).astype(int))
    return clients


def blob_federation(sizes=(20, 7, 33), flip=(), unseen=None):
    parts = [blobs(sizes, seed, flip) for seed in range(3)]
    return fg.Federation.from_arrays(*parts, unseen=unseen)


def small_mlp(seed=0):
    return fg.models.mlp(3, (8,), 2, seed=seed)


class Residual(nn.Sequential):
    """A skip connection, which the fused engine does not take."""

    def forward(self, x):
        return x + super().forward(x)
