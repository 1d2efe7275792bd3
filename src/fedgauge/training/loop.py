"""The round loop: advance, evaluate now and then, and stop when the switch rule says so."""

import warnings
from collections.abc import Callable
from functools import partial

from fedgauge.errors import FedgaugeWarning
from fedgauge.sites.evaluator import Evaluator
from fedgauge.switch.at_round import AtRound
from fedgauge.switch.outcome import outcome
from fedgauge.switch.rule import Moment, Rule
from fedgauge.training.checkpoint import Checkpointer
from fedgauge.training.history import History, Record
from fedgauge.training.rounds import Progress, Rounds
from fedgauge.training.run import Run


def run_rounds(
    rounds: Rounds,
    evaluator: Evaluator,
    switch: Rule | None,
    evaluate_every: int | None,
    on_round: Callable[[int], object] | None,
    checkpointer: Checkpointer | None = None,
) -> Run:
    setup = evaluator.setup
    progress, history = rounds.start(), History(setup.population, evaluator.scorer)
    rule = switch or AtRound(setup.rounds)
    watch, best = rule._watch(evaluator.situation()), progress
    if checkpointer:
        progress, best = checkpointer.restore(progress, history, watch)
    while (choice := watch.after(moment := _moment(evaluator, progress))) is None:
        if watch.best is not None and watch.best[0] == progress.round:
            best = progress.snapshot()
        if evaluate_every and progress.round and progress.round % evaluate_every == 0:
            history.add(_record(evaluator, progress))
        rounds.advance(progress)
        if on_round is not None:
            on_round(progress.round)
        if progress.diverged:
            return Run(evaluator, progress, history, None)
        if checkpointer:
            checkpointer.after_round(progress, best, history, watch)

    chosen = progress if choice.round == progress.round else best
    final = _record(evaluator, chosen)
    if not final.evaluation.is_finite:
        return Run(evaluator, progress, history, None)
    history.add(final)
    if evaluate_every and chosen is not progress:
        history.add(_record(evaluator, progress))
    tested = final.evaluation.predictions.get(("personal", "test"))
    if tested is not None and (lost := int(tested.diverged.sum())):
        message = f"personalizing diverged for {lost} of the unseen clients, which have no score"
        warnings.warn(message, FedgaugeWarning, stacklevel=3)
    if choice.is_suspect:
        warnings.warn(choice.reason, FedgaugeWarning, stacklevel=3)
    threshold = final.evaluation.score("global", "validation")
    decided = outcome(rule, watch, choice, moment, threshold) if switch else None
    return Run(evaluator, progress, history, final, chosen, decided)


def _moment(evaluator: Evaluator, progress: Progress) -> Moment:
    probe = partial(evaluator.probe, progress.server, progress.store)
    return Moment(progress.round, progress.gradient_evaluations, probe)


def _record(evaluator: Evaluator, progress: Progress) -> Record:
    evaluation = evaluator.evaluate(progress.server, progress.store)
    return Record(progress.round, progress.gradient_evaluations, progress.bytes_sent, evaluation)
