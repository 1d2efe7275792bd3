"""The round loop: advance, evaluate now and then, and stop when the switch rule says so."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from fedgauge.algorithms.core import Algorithm
from fedgauge.engines.threads import own_modes
from fedgauge.errors import FedgaugeError, warn
from fedgauge.scoring.metrics import Scorer
from fedgauge.scoring.predictions import MODELS
from fedgauge.settings import Settings, resolve_schedule
from fedgauge.sites.evaluator import Evaluator
from fedgauge.sites.sites import EngineAdapter, Sites
from fedgauge.sites.trainees import Trainees
from fedgauge.switch.at_round import AtRound
from fedgauge.switch.rule import Choice, Watch
from fedgauge.training.checkpoint import Checkpointer
from fedgauge.training.history import History, Record
from fedgauge.training.participation import Sampler
from fedgauge.training.protecting import protected
from fedgauge.training.rounds import Progress, Rounds
from fedgauge.training.run import Run


@dataclass(frozen=True)
class Runtime:
    """How a run is carried out. Unlike its `Settings`, none of this is part of the result."""

    threads: int | None = None
    on_round: Callable[[int], object] | None = None
    checkpointer: Checkpointer | None = None
    adapt_engine: EngineAdapter | None = None
    chooser: Scorer | None = None
    """By whose merit the history marks its best rounds, if not by the run's own score."""


@own_modes()
def train_on(
    sites: Sites, model: nn.Module, algorithm: Algorithm, settings: Settings, runtime: Runtime
) -> Run:
    trainees = sites.enrol(model, algorithm, settings, runtime.threads, runtime.adapt_engine)
    federation = trainees.setup.federation
    sampler = Sampler(federation, settings.participation, settings.seed, settings.privacy)
    trainees = protected(trainees, sampler, settings)
    rounds = Rounds(trainees, sampler, resolve_schedule(settings.lr_schedule))
    with trainees.setup.engine.running(), torch.no_grad():
        return _run_rounds(rounds, trainees, settings, runtime)


def _run_rounds(rounds: Rounds, trainees: Trainees, settings: Settings, runtime: Runtime) -> Run:
    evaluator = trainees.evaluator
    setup, switch, evaluate_every = evaluator.setup, settings.switch, settings.evaluate_every
    on_round, checkpointer = runtime.on_round, runtime.checkpointer
    progress, history = rounds.start(), History(setup.population)
    record = partial(_record, evaluator, runtime.chooser)
    watch, best = Watch(switch or AtRound(setup.rounds), evaluator.situation()), progress
    if checkpointer:
        progress, best = checkpointer.restore(progress, history, watch)
    while (choice := _choice(watch, evaluator, progress)) is None:
        if watch.best is not None and watch.best[0] == progress.round:
            best = progress.snapshot()
        if evaluate_every and progress.round and progress.round % evaluate_every == 0:
            history.add(record(progress))
        rounds.advance(progress)
        if on_round is not None:
            on_round(progress.round)
        if progress.diverged:
            return Run(trainees, progress, history, None)
        if checkpointer:
            checkpointer.after_round(progress, best, history, watch)

    chosen = progress if choice.round == progress.round else best
    final = record(chosen)
    if not final.evaluation.is_finite:
        return Run(trainees, progress, history, None)
    history.add(final)
    if evaluate_every and chosen is not progress:
        history.add(record(progress))
    tested = final.evaluation.predictions.get(("personal", "test"))
    if tested is not None and (lost := int(tested.diverged.sum())):
        warn(f"personalizing diverged for {lost} of the unseen clients, which have no score")
    if choice.is_suspect:
        warn(choice.reason)
    threshold = final.evaluation.score("global", "validation")
    decided = watch.outcome(choice, threshold) if switch else None
    return Run(trainees, progress, history, final, chosen, decided)


def _choice(watch: Watch, evaluator: Evaluator, progress: Progress) -> Choice | None:
    probe = partial(evaluator.probe, progress.server, progress.store)
    return watch.after(progress.round, progress.gradient_evaluations, probe)


def _record(evaluator: Evaluator, chooser: Scorer | None, progress: Progress) -> Record:
    found, merits = evaluator.evaluate(progress.server, progress.store), {}
    for model in MODELS:
        if (score := found.score(model, "validation")) is None:
            continue
        merits[model] = evaluator.scorer.sign * score
        if chooser and chooser.smooth:
            held = found.predictions[model, "validation"].clients(0, evaluator.setup.clients)
            merits[model] = chooser.merit(held) or 0.0
    logged = {}
    for name, value in evaluator.algorithm.logged(progress.server).items():
        try:
            logged[name] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise FedgaugeError(f"logged() must give one number for {name!r}") from None
    costs = progress.round, progress.gradient_evaluations, progress.bytes_sent
    return Record(*costs, found, merits, logged)
