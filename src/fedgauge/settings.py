"""`Settings`: the one description of a training run.

The arguments of `train`, the options of `compare`, the `[training]` keys of a study file and the
hash that names a trial all come from its fields.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Literal

import torch

from fedgauge.algorithms.core import FineTune
from fedgauge.algorithms.core.checks import Checked, checked
from fedgauge.algorithms.core.setup import LocalWork
from fedgauge.data.split import Array
from fedgauge.engines.losses import LossFunction
from fedgauge.engines.optimizer import Optimizer
from fedgauge.errors import FedgaugeError, check_choice, check_number
from fedgauge.models.calling import Augment
from fedgauge.models.patterns import Patterns, split_patterns
from fedgauge.scoring.metrics import MetricChoice
from fedgauge.switch.rule import Rule

ClassWeights = str | Sequence[float] | Array | torch.Tensor | None
Schedule = Callable[[int, int], float]
"""From (rounds done, rounds in all) to the factor on the learning rate."""

SCHEDULES: dict[str, Schedule] = {
    "constant": lambda done, rounds: 1.0,
    "linear": lambda done, rounds: 1 - done / rounds,
    "cosine": lambda done, rounds: (1 + math.cos(math.pi * done / rounds)) / 2,
    "inverse_sqrt": lambda done, rounds: 1 / math.sqrt(1 + done),
}


def resolve_schedule(schedule: str | Schedule) -> Schedule:
    if callable(schedule):
        return schedule
    check_choice("lr_schedule", schedule, SCHEDULES)
    return SCHEDULES[schedule]


@dataclass(frozen=True)
class CutShort:
    """The beginning of a longer run's schedule, rather than all of it compressed."""

    schedule: str | Schedule
    rounds: int

    def __call__(self, done: int, rounds: int) -> float:
        return resolve_schedule(self.schedule)(done, self.rounds)


@dataclass(frozen=True)
class Participation(Checked):
    """Who trains in each round, and how much. Pass it to `train` as `participation`.

    Each round, some clients are online, and `share` of all clients is sampled from those. Of the
    sampled, some drop out and some straggle. It is all simulated, so nothing sleeps, and with one
    seed every algorithm sees the same clients.

        Participation(share=0.2, availability={"clinic": 0.5}, dropout=0.1)
    """

    share: float = 1.0
    """The part of the clients sampled in each round; at least one is."""
    availability: float | Mapping[str, float] = 1.0
    """Each client's chance to be online in a round, by name (1 if left out). A single number is
    the lowest chance, and the clients' chances are spread between it and 1."""
    dropout: float = checked(0.0, at_least=0, below=1)
    """The chance that a sampled client receives the model but never reports."""
    stragglers: float = checked(0.0, at_least=0, at_most=1)
    """The chance that a sampled client does only a uniformly random part of its steps."""

    def __post_init__(self) -> None:
        check_number("participation (a share of the clients)", self.share, above=0, at_most=1)
        super().__post_init__()
        given = self.availability
        for chance in given.values() if isinstance(given, Mapping) else [given]:
            check_number("availability", chance, at_least=0, at_most=1)


@dataclass(frozen=True, kw_only=True)
class Privacy(Checked):
    """Differential privacy for all that clients send. Pass it to `train` as `privacy`.

    Give either `epsilon` or `noise`. `run.epsilon` then says what was spent.

        Privacy(epsilon=1.0, clip=0.5)
    """

    epsilon: float | None = checked(None, above=0)
    """The budget of the whole run. Each client adds as little noise as keeps it within that."""
    noise: float | None = checked(None, at_least=0)
    """The noise's standard deviation, as a multiple of `clip`."""
    clip: float = checked(1.0, above=0)
    """The largest norm of one row's or group's gradient, or of one client's update."""
    delta: float = checked(1e-5, above=0, below=1)
    """The chance that the guarantee fails. Keep it well below one over the number of units."""
    unit: Literal["row", "client"] = "row"
    """What is hidden: any one row (or group, if the rows have groups), or any one client."""

    _prefix = "privacy's "

    def __post_init__(self) -> None:
        super().__post_init__()
        if str(self.unit) == "group":
            raise FedgaugeError('the unit "row" protects whole groups, once you name their column')
        check_choice("unit of privacy", self.unit, ("row", "client"))
        if (self.epsilon is None) == (self.noise is None):
            raise FedgaugeError("privacy needs exactly one of epsilon and noise")


Roster = Callable[[int], Iterable[str]]
"""Gives the names of the clients that train in a round, counted from 1."""


@dataclass(frozen=True, kw_only=True)
class Settings(Checked):
    """`fedgauge.train` says what each field means. Bad values are refused here."""

    rounds: int = checked(400, at_least=0)
    lr: float = checked(0.05, above=0)
    local_epochs: int = checked(2)
    local_steps: int | None = checked(None)
    batch_size: int | None = checked(16)
    optimizer: str = "sgd"
    momentum: float = 0.0
    weight_decay: float = 0.0
    clip: float | None = None
    lr_schedule: str | Schedule = "constant"
    loss: str | LossFunction | None = None
    class_weights: ClassWeights = None
    ignore_label: int | str | None = None
    frozen: Patterns | None = None
    augment: Augment | None = None
    autocast: str | None = None
    participation: float | Participation | Roster = 1.0
    evaluate_every: int | None = checked(None)
    engine: str = "auto"
    device: str | torch.device = "auto"
    personalization: FineTune | None = None
    switch: Rule | None = None
    privacy: Privacy | None = None
    metric: MetricChoice = None
    seed: int = checked(0, at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.personalization, FineTune | None):
            raise FedgaugeError(
                f"personalization must be a fg.FineTune, not {self.personalization!r}"
            )
        if not isinstance(self.privacy, Privacy | None):
            raise FedgaugeError(f"privacy must be a fg.Privacy, not {self.privacy!r}")
        if self.frozen is not None:
            split_patterns("frozen", self.frozen)
        if not (self.augment is None or callable(self.augment)):
            raise FedgaugeError(f"augment must be a function of the inputs, not {self.augment!r}")
        if self.autocast not in (None, "bfloat16", torch.bfloat16):
            raise FedgaugeError(f'autocast must be "bfloat16" or left out, not {self.autocast!r}')
        self.local_work(all_rows=1)

    def local_work(self, all_rows: int) -> LocalWork:
        """What a client does in a round. Without a batch size, a batch may hold `all_rows`."""
        size = all_rows if self.batch_size is None else self.batch_size
        optimizer = Optimizer(self.optimizer, self.momentum, self.weight_decay, self.clip)
        return LocalWork(self.lr, self.local_epochs, self.local_steps, size, optimizer)

    @property
    def share_sampled(self) -> float:
        """The part of the clients that a round may have."""
        given = self.participation
        if isinstance(given, Participation):
            return given.share
        return 1.0 if callable(given) else Participation(given).share

    @property
    def clients_choose_length(self) -> bool:
        """Whether each client picks how long to fine-tune, on its validation rows."""
        return self.personalization is not None and self.personalization.per_client


SETTING_NAMES = tuple(field.name for field in fields(Settings))
