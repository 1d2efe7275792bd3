"""Equal clients with whole batches, for whom FedAvg is PyTorch's own gradient descent."""

import torch
from torch import nn
from torch.nn import functional

import fedgauge as fg

STEPS, RATE = 4, 0.3


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def federated(model, x, y, algorithm=None, clients="a", **settings):
    rows = dict.fromkeys(clients, (x, y))
    federation = fg.Federation.from_arrays(rows, test=rows)
    plain = {"rounds": STEPS, "lr": RATE, "local_epochs": 1, "batch_size": None, "threads": 1}
    return fg.train(federation, model, algorithm or fg.algorithms.FedAvg(), **plain | settings)


def descend_(model, x, y, loss=functional.cross_entropy):
    """Trains `model` itself, which some models need since they cannot be copied."""
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss(model(x.clone()), y).backward()
        optimizer.step()
    return model.eval()


def assert_same_weights(got, expected):
    torch.testing.assert_close(got.state_dict(), expected.state_dict(), atol=2e-5, rtol=1e-4)
