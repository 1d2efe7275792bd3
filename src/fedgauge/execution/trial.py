"""One training run within a study, and the part of its result that a study keeps."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from torch import nn

from fedgauge.algorithms import Algorithm
from fedgauge.data import Federation
from fedgauge.data.split import Array
from fedgauge.execution.identity import digest
from fedgauge.scoring.predictions import MODELS, Model, Predictions
from fedgauge.settings import Settings
from fedgauge.sites.simulated import SimulatedSites
from fedgauge.switch.rule import Rule
from fedgauge.training.history import Record
from fedgauge.training.loop import Runtime, train_on
from fedgauge.training.run import Run
from fedgauge.training.switch_curve import switch_curve


@dataclass(frozen=True, eq=False)
class Trial:
    label: str
    federation: Federation
    model: nn.Module
    algorithm: Algorithm
    settings: Mapping[str, Any]
    """Keyword arguments of `train`."""
    seed: int
    best_round: bool = True
    """Whether validation rows pick the round to score, rather than taking the last."""
    curve_rules: tuple[Rule, ...] | None = None
    """If given, keep the switch curve with these rules marked; if empty, with the usual ones."""

    @cached_property
    def key(self) -> str:
        data = self.federation.fingerprint
        settings = sorted(self.settings.items())
        what = [self.algorithm, settings, self.seed, self.best_round, self.curve_rules]
        return digest([data, self.model, *what])

    def train(self, **options: Any) -> Run:
        settings = {**self.settings, **options}
        how = ("threads", "on_round", "_checkpointer", "_wrap_engine")
        runtime = Runtime(*(settings.pop(name, None) for name in how))
        sites, own = SimulatedSites(self.federation), Settings(seed=self.seed, **settings)
        return train_on(sites, self.model, self.algorithm, own, runtime)


@dataclass(frozen=True)
class Checkpoint:
    """The global or the personal models at the round chosen for them."""

    round: int
    gradient_evaluations: int
    bytes_sent: int
    validation: float | None
    test: Predictions | None
    """For the training clients, then the unseen ones."""


@dataclass(frozen=True)
class TrialResult:
    diverged_round: int | None
    engine: str
    seconds: float
    never_sampled: int
    checkpoints: Mapping[Model, Checkpoint]
    by_round: Mapping[str, Array]
    by_client: Mapping[str, Array]
    """The measured columns of `Run.client_history`."""
    switch: Mapping[str, Any] | None = None
    """What the switch rule decided."""
    switch_curve: Mapping[str, Any] | None = None


def run_trial(trial: Trial, **options: Any) -> TrialResult:
    """`options` are arguments of `train` that do not change the result."""
    started = time.perf_counter()
    run = trial.train(**options)
    checkpoints: dict[Model, Checkpoint] = {}
    for model in MODELS if trial.algorithm.has_global_model else ("personal",):
        if record := _chosen_record(run, model, trial):
            checkpoints[model] = Checkpoint(
                record.round,
                record.gradient_evaluations,
                record.bytes_sent,
                record.evaluation.score(model, "validation"),
                record.evaluation.predictions.get((model, "test")),
            )
    has_curve = trial.curve_rules is not None and run.status == "ok"
    clients = run._history.by_client()
    return TrialResult(
        diverged_round=run.diverged_round,
        engine=run.engine,
        seconds=time.perf_counter() - started,
        never_sampled=len(run.never_sampled),
        checkpoints=checkpoints,
        by_round=run._history.by_round(),
        by_client={name: clients[name] for name in clients if name not in ("client", "group")},
        switch=asdict(run.switch) if run.switch else None,
        switch_curve=switch_curve(run, trial.curve_rules or None) if has_curve else None,
    )


def _chosen_record(run: Run, model: Model, trial: Trial) -> Record | None:
    if run._final is None or not trial.best_round:
        return run._final
    if model == "personal" and trial.settings.get("switch") is not None:
        return run._final
    return run._history.best.get(model, run._final)
