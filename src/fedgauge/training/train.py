"""`fedgauge.train`: federated rounds, then personalization (Behrens, Algorithm 1)."""

from collections.abc import Callable

import torch
from torch import nn

from fedgauge.algorithms.core import Algorithm, FineTune, Setup
from fedgauge.algorithms.core.setup import LocalWork
from fedgauge.data import Federation
from fedgauge.engines.choose import choose_device, choose_engine
from fedgauge.engines.engine import Engine
from fedgauge.engines.losses import LossFunction, resolve_loss
from fedgauge.engines.optimizer import Optimizer
from fedgauge.engines.population import population_of
from fedgauge.engines.threads import default_threads
from fedgauge.errors import FedgaugeError, check_count
from fedgauge.scoring.metrics import MetricChoice, resolve_metric
from fedgauge.sites.evaluator import Evaluator
from fedgauge.switch.checks import check_rule
from fedgauge.switch.rule import Rule
from fedgauge.training.checkpoint import Checkpointer
from fedgauge.training.loop import run_rounds
from fedgauge.training.participation import Participation, Roster, Sampler
from fedgauge.training.prepare import (
    ClassWeights,
    check_outputs,
    resolve_class_weights,
    try_on_sample,
)
from fedgauge.training.rounds import Rounds
from fedgauge.training.run import Run
from fedgauge.training.schedules import Schedule, resolve_schedule


def train(
    federation: Federation,
    model: nn.Module,
    algorithm: Algorithm,
    *,
    rounds: int = 400,
    lr: float = 0.05,
    local_epochs: int = 2,
    batch_size: int | None = 16,
    momentum: float = 0.0,
    participation: float | Participation | Roster = 1.0,
    local_steps: int | None = None,
    personalization: FineTune | None = None,
    loss: str | LossFunction | None = None,
    metric: MetricChoice = None,
    class_weights: ClassWeights = None,
    optimizer: str = "sgd",
    weight_decay: float = 0.0,
    clip: float | None = None,
    lr_schedule: str | Schedule = "constant",
    switch: Rule | None = None,
    evaluate_every: int | None = None,
    on_round: Callable[[int], object] | None = None,
    seed: int = 0,
    engine: str = "auto",
    device: str | torch.device = "auto",
    threads: int | None = None,
    _checkpointer: Checkpointer | None = None,
    _wrap_engine: Callable[[Engine], Engine] | None = None,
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
        optimizer: "sgd" or "adam". Its state starts afresh in every round.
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
    """
    if not isinstance(algorithm, Algorithm):
        raise FedgaugeError(
            f"expected an algorithm such as fg.algorithms.FedAvg(), not {algorithm!r}"
        )
    if not isinstance(personalization, FineTune | None):
        raise FedgaugeError(f"personalization must be a fg.FineTune, not {personalization!r}")
    if personalization and personalization.per_client and not federation.validation.sizes.any():
        raise FedgaugeError(
            "FineTune(per_client=True) reads validation rows, but the training clients have none; "
            "give them some or leave per_client out"
        )
    if switch is not None:
        check_rule(switch, federation, algorithm)
    check_count("rounds", rounds, at_least=0)
    check_count("seed", seed, at_least=0)
    for name, count in (("evaluate_every", evaluate_every), ("threads", threads)):
        if count is not None:
            check_count(name, count)

    network, sample = try_on_sample(federation, model, choose_device(device, engine))
    outputs, task = network.traits.outputs, federation.task
    if not callable(loss) or isinstance(metric, str | None):
        check_outputs(federation, outputs, sample.y)
    weights = resolve_class_weights(class_weights, federation, network)
    objective = resolve_loss(loss, task, outputs, sample.y, weights)
    scorer = resolve_metric(metric, task, outputs, sample.y)

    size = len(federation.train.y) if batch_size is None else batch_size
    stepping = Optimizer(optimizer, momentum, weight_decay, clip)
    sampler = Sampler(federation, participation, seed)
    chosen = choose_engine(engine, network, objective, sample, threads or default_threads())
    setup = Setup(
        federation=federation,
        population=population_of(federation, network),
        work=LocalWork(lr, local_epochs, local_steps, size, stepping),
        engine=_wrap_engine(chosen) if _wrap_engine else chosen,
        rounds=rounds,
        participation=sampler.settings.share,
        seed=seed,
    )
    with setup.engine.running(), torch.no_grad():
        return run_rounds(
            Rounds(setup, algorithm, sampler, resolve_schedule(lr_schedule)),
            Evaluator(setup, algorithm, scorer, personalization),
            switch,
            evaluate_every,
            on_round,
            _checkpointer,
        )
