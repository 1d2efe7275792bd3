"""What stays fixed over one run."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from fedgauge.data import Federation
from fedgauge.data.split import Array, Indices
from fedgauge.engines.engine import Engine
from fedgauge.engines.optimizer import Optimizer
from fedgauge.engines.population import Population
from fedgauge.engines.shuffling import steps_per_epoch
from fedgauge.models.layout import Layout
from fedgauge.scoring.form import Form


@dataclass(frozen=True)
class LocalWork:
    """What a client does in one round. `steps`, if given, stands in place of `epochs`."""

    lr: float
    epochs: int
    steps: int | None
    batch_size: int
    optimizer: Optimizer

    def steps_for(self, sizes: Indices, effort: Array | None = None) -> Indices:
        """`effort` is the share of them that each client gets done."""
        if effort is not None:
            return np.ceil(self.steps_for(sizes) * effort).astype(np.int64)
        if self.steps is None:
            return self.epochs * steps_per_epoch(sizes, self.batch_size)
        return np.sign(sizes) * self.steps


@dataclass(frozen=True)
class Setup:
    """What stays fixed over one run. `Algorithm.start` gets it, and `clients.setup` is it too.

    Most algorithms need only `model`, the starting weights, and `layout`:

        def start(self, setup):
            return Shared(model=setup.model, velocity=torch.zeros_like(setup.model))
    """

    federation: Federation
    population: Population
    """The federation's data as tensors."""
    engine: Engine
    work: LocalWork
    """A round's `lr`, `epochs` or `steps`, `batch_size` and `optimizer`."""
    rounds: int
    """The budget; a switch rule may stop sooner."""
    participation: float
    """The share of the clients that a round samples."""
    seed: int

    @property
    def layout(self) -> Layout:
        """Where each of the model's tensors lies in a row."""
        return self.engine.layout

    @property
    def form(self) -> Form:
        """How to read a classifier's outputs: `form.logits(outputs)` has one for each class."""
        return self.engine.objective.form

    @property
    def model(self) -> Tensor:
        """The starting weights, as one flat row."""
        return self.engine.network.start

    @property
    def clients(self) -> int:
        """How many clients take part in training."""
        return self.population.training

    @cached_property
    def sizes(self) -> Indices:
        """How many training examples each of those clients has."""
        return self.population.train.sizes[: self.clients]

    @cached_property
    def mean_steps(self) -> float:
        """A round's local steps, on average over the clients that have examples."""
        return float(self.work.steps_for(self.sizes[self.sizes > 0]).mean())
