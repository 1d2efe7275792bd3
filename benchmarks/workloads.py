"""The workloads that speed is measured on, and the plain PyTorch loop to compare with."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import fedgauge as fg
from fedgauge.models.seeding import seeded


@dataclass(frozen=True)
class Workload:
    """FedAvg with every client in every round, on random inputs that a random teacher labels."""

    clients: int
    rows: int
    epochs: int
    batch_size: int
    inputs: tuple[int, ...]
    classes: int
    model: Callable[[], nn.Module]
    rounds: int
    """Of one timed `fg.train` call, whose set-up counts as well."""
    plain_rounds: int
    """Of one timed run of the plain loop."""
    lr: float = 0.05

    @property
    def steps(self):
        return self.clients * self.epochs * -(-self.rows // self.batch_size)

    def operations(self):
        """Floating-point operations of a round's matrix products and convolutions."""
        with FlopCounterMode(display=False) as counter:
            self.model().eval()(torch.zeros(1, *self.inputs)).sum().backward()
        return counter.get_total_flops() * self.clients * self.epochs * self.rows

    def data(self):
        rng = np.random.default_rng(0)
        x = rng.standard_normal((self.clients, self.rows, *self.inputs), dtype=np.float32)
        teacher = rng.standard_normal((np.prod(self.inputs), self.classes))
        y = (x.reshape(self.clients, self.rows, -1) @ teacher).argmax(-1)
        return {str(i): (torch.from_numpy(x[i]), torch.from_numpy(y[i])) for i in range(len(x))}

    def settings(self):
        return {"lr": self.lr, "local_epochs": self.epochs, "batch_size": self.batch_size}


def _mlp(inputs, *hidden, classes):
    return (inputs,), classes, partial(fg.models.mlp, inputs, hidden, classes)


@seeded(0)
def _with_hidden(*kinds):
    return nn.Sequential(nn.Linear(20, 64), *(kind() for kind in kinds), nn.Linear(64, 5))


class OwnClass(nn.Module):
    """The 20-64-5 ReLU network, spelled as in most tutorials."""

    def __init__(self):
        super().__init__()
        self.hidden, _, self.output = _with_hidden(nn.ReLU)

    def forward(self, x):
        x = x.view(x.size(0), -1)
        return self.output(nn.functional.relu(self.hidden(x)))

    def __iter__(self):
        """Peers are given a list of layers."""
        return iter([self.hidden, nn.ReLU(), self.output])


@seeded(0)
def lenet():
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )


def _everyday(model):
    return Workload(40, 64, 2, 16, (20,), 5, model, 50, 5)


WORKLOADS = {
    "small-mlp": Workload(30, 64, 2, 16, *_mlp(4, 240, 120, 80, 50, 40, classes=10), 100, 5),
    "many-tiny": Workload(1000, 64, 1, 16, *_mlp(20, 32, classes=2), 100, 1),
    "emnist-mlp": Workload(20, 810, 1, 162, *_mlp(784, 600, classes=47), 10, 2),
    "mnist-cnn": Workload(2, 600, 1, 50, (1, 28, 28), 10, fg.models.cnn, 5, 2),
    "gelu-dropout": _everyday(partial(_with_hidden, nn.GELU, partial(nn.Dropout, 0.2))),
    "batch-norm": _everyday(partial(_with_hidden, partial(nn.BatchNorm1d, 64), nn.ReLU)),
    "own-class": _everyday(OwnClass),
    "lenet": Workload(10, 320, 1, 32, (1, 28, 28), 10, lenet, 5, 2),
}


def plain_loop(data, model, rounds, lr, local_epochs, batch_size):
    """One module, `torch.optim.SGD`, clients in turn, tensors in memory, no DataLoader."""
    model = copy.deepcopy(model)
    parameters = list(model.parameters())
    optimizer = torch.optim.SGD(parameters, lr=lr)
    generator = torch.Generator().manual_seed(0)
    shared = [p.detach().clone() for p in parameters]
    total = sum(len(y) for _, y in data.values())

    @torch.no_grad()
    def load(values):
        for parameter, value in zip(parameters, values, strict=True):
            parameter.copy_(value)

    for _ in range(rounds):
        mean = [torch.zeros_like(value) for value in shared]
        for x, y in data.values():
            load(shared)
            for _ in range(local_epochs):
                order = torch.randperm(len(y), generator=generator).to(y.device)
                for batch in order.split(batch_size):
                    optimizer.zero_grad()
                    nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
                    optimizer.step()
            for running, parameter in zip(mean, parameters, strict=True):
                running.add_(parameter.detach(), alpha=len(y) / total)
        shared = mean
    load(shared)
    return model


@torch.no_grad()
def training_loss(model, data):
    """Without dropout. BatchNorm uses each client's statistics, since not all average theirs."""
    model = copy.deepcopy(model)
    for layer in model.modules():
        layer.training = isinstance(layer, nn.BatchNorm1d)
    return np.mean([nn.functional.cross_entropy(model(x), y).item() for x, y in data.values()])
