"""`fedgauge.train`: federated rounds, then personalization (Behrens, Algorithm 1)."""

from collections.abc import Callable

import torch
from torch import nn

from fedgauge.algorithms.core import Algorithm, FineTune
from fedgauge.data import Federation
from fedgauge.engines.losses import LossFunction
from fedgauge.errors import FedgaugeError, check_count
from fedgauge.models.calling import Augment
from fedgauge.models.patterns import Patterns
from fedgauge.scoring.metrics import MetricChoice
from fedgauge.settings import (
    SETTING_NAMES,
    ClassWeights,
    Participation,
    Privacy,
    Roster,
    Schedule,
    Settings,
)
from fedgauge.sites.simulated import SimulatedSites
from fedgauge.switch.rule import Rule
from fedgauge.training.loop import Runtime, train_on
from fedgauge.training.run import Run


def train(
    federation: Federation,
    model: nn.Module,
    algorithm: Algorithm,
    *,
    rounds: int = Settings.rounds,
    lr: float = Settings.lr,
    local_epochs: int = Settings.local_epochs,
    batch_size: int | None = Settings.batch_size,
    momentum: float = Settings.momentum,
    participation: float | Participation | Roster = Settings.participation,
    local_steps: int | None = Settings.local_steps,
    personalization: FineTune | None = Settings.personalization,
    loss: str | LossFunction | None = Settings.loss,
    metric: MetricChoice = Settings.metric,
    class_weights: ClassWeights = Settings.class_weights,
    optimizer: str = Settings.optimizer,
    weight_decay: float = Settings.weight_decay,
    clip: float | None = Settings.clip,
    lr_schedule: str | Schedule = Settings.lr_schedule,
    switch: Rule | None = Settings.switch,
    evaluate_every: int | None = Settings.evaluate_every,
    on_round: Callable[[int], object] | None = None,
    seed: int = Settings.seed,
    engine: str = Settings.engine,
    device: str | torch.device = Settings.device,
    threads: int | None = None,
    ignore_label: int | str | None = Settings.ignore_label,
    frozen: Patterns | None = Settings.frozen,
    augment: Augment | None = Settings.augment,
    autocast: str | None = Settings.autocast,
    privacy: Privacy | None = Settings.privacy,
) -> Run:
    """Train `algorithm` from `model`'s weights, which are left unchanged.

    Args:
        batch_size: None takes all of a client's rows at once.
        participation: The share of clients sampled in each round, a `Participation`, or a
            function from the round (counted from 1) to the names of its clients.
        local_steps: Steps a round for every client, in place of `local_epochs`.
        personalization: How to fine-tune; by default as the algorithm says.
        loss: "cross_entropy", "mse", "mae", "huber", or a function of (outputs, targets) that
            returns a batch's mean loss or one loss a row.
        metric: A name, a function of (outputs, targets), or a `Metric`.
        class_weights: "balanced", or one weight for each class.
        optimizer: "sgd", "adam" or "adamw". Its state starts afresh in every round.
        clip: The largest norm of a batch's gradient.
        lr_schedule: "constant", "linear", "cosine", "inverse_sqrt", or a function from
            (rounds done, rounds in all) to a factor on `lr`.
        switch: A rule from `fg.switch` that may end federation early, which makes `rounds` a
            budget. None runs them all.
        evaluate_every: Rounds between evaluations; None evaluates only at the end. Evaluating
            never changes the training path.
        on_round: Called with the number of rounds done, after each.
        engine: "auto", "fused", "batched" or "reference".
        threads: By default, as many as PyTorch uses.
        ignore_label: The label of padding, which neither trains nor counts in a score. In
            sequences of labels, -100 is always ignored.
        frozen: Patterns of the names of parameters that do not train, such as "encoder.*", or
            "*, !head" for all but those.
        augment: A function that changes each training batch's inputs. The global generators are
            seeded for it.
        autocast: "bfloat16" runs the model under `torch.autocast`. Weights stay float32.
        privacy: A `Privacy`, to clip and noise all that clients send.
    """
    arguments = locals()
    settings = Settings(**{name: arguments[name] for name in SETTING_NAMES})
    if not isinstance(algorithm, Algorithm):
        raise FedgaugeError(
            f"expected an algorithm such as fg.algorithms.FedAvg(), not {algorithm!r}"
        )
    if threads is not None:
        check_count("threads", threads)
    sites = SimulatedSites(federation)
    return train_on(sites, model, algorithm, settings, Runtime(threads, on_round))
