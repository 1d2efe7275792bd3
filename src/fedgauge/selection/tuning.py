"""Chooses each algorithm's settings on validation rows, with the same number of trials for all."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product, zip_longest
from typing import Literal

import numpy as np

from fedgauge.algorithms import FedAvg
from fedgauge.execution.plan import Plan, together
from fedgauge.execution.trial import Trial, TrialResult
from fedgauge.scoring.predictions import Model
from fedgauge.selection import halving
from fedgauge.selection.search import Problem, Search, Setting, plain_settings

EXTRA_TRIALS = 4
_PROBE_ROUNDS = 10
_MOST_DOUBLINGS = 3
_STILL_IMPROVING = 0.005


@dataclass(frozen=True)
class Protocol:
    """The rules that all algorithms of a comparison share."""

    sign: int
    """1 if a higher score is better, else -1."""
    search: Literal["stepwise", "grid", "halving"] = "stepwise"
    trials: int | None = None
    best_round: bool = True
    match: Literal["rounds", "gradients", "bytes"] = "rounds"

    def entrants(self, search: Search) -> int:
        """How many settings are tried. Halving tries more, for about the same training."""
        if self.search == "grid":
            return len(search.rates) * math.prod(map(len, search.options.values()))
        scale = halving.FACTOR if self.search == "halving" else 1
        return self.trials or scale * (len(search.rates) + EXTRA_TRIALS)

    def budget(self, search: Search) -> int:
        """How many trials that takes."""
        count = self.entrants(search)
        return sum(halving.stage_sizes(count)) if self.search == "halving" else count


@dataclass(frozen=True)
class Attempt:
    setting: Setting
    trial: Trial
    result: TrialResult
    is_cut_short: bool = False
    """It only screened its setting, and cannot be chosen."""

    def validation(self, model: Model = "personal") -> float | None:
        checkpoint = self.result.checkpoints.get(model)
        return checkpoint.validation if checkpoint else None

    @property
    def resolved(self) -> Setting:
        """The tuned values with the algorithm's other fields."""
        return {**self.setting, **plain_settings(self.trial.algorithm)}


@dataclass(frozen=True)
class Tuned:
    search: Search
    protocol: Protocol
    attempts: list[Attempt]

    def ranked(self, model: Model = "personal") -> list[Attempt]:
        """Best first, without the diverged. The earlier attempt wins a tie."""
        whole = [attempt for attempt in self.attempts if not attempt.is_cut_short]
        return _ranked(whole, model, self.protocol)

    def edges(self, chosen: Setting) -> list[str]:
        """Tuned numbers whose best value may lie beyond those tried. Zero is a natural end."""
        found = []
        for name in ("lr", *self.search.options):
            tried = {attempt.setting[name] for attempt in self.attempts}
            is_numeric = all(type(value) in (int, float) for value in tried)
            if (
                is_numeric
                and len(tried) > (1 if name == "lr" else 2)
                and chosen[name] in (min(tried), max(tried))
            ):
                found += [name] if chosen[name] else []
        return found


def merit(score: float | None, protocol: Protocol) -> float:
    return -math.inf if score is None else protocol.sign * score


def _ranked(attempts: list[Attempt], model: Model, protocol: Protocol) -> list[Attempt]:
    usable = [attempt for attempt in attempts if model in attempt.result.checkpoints]
    return sorted(usable, key=lambda attempt: -merit(attempt.validation(model), protocol))


def attempt(
    search: Search, problem: Problem, setting: Setting, protocol: Protocol
) -> Plan[Attempt]:
    trial = search.trial(problem, setting, best_round=protocol.best_round)
    if protocol.match != "rounds" and not search.is_baseline:
        rounds = yield from _matched_rounds(trial, search, protocol)
        trial = search.trial(problem, {**setting, "rounds": rounds}, best_round=protocol.best_round)
    (result,) = yield [trial]
    return Attempt(setting, trial, result)


def _matched_rounds(trial: Trial, search: Search, protocol: Protocol) -> Plan[int]:
    """The rounds that cost what FedAvg's do, judged by a short run of both on the same clients."""
    rounds: int = trial.settings["rounds"]
    short = {"rounds": min(rounds, _PROBE_ROUNDS), "evaluate_every": None, "switch": None}
    # Cost does not depend on the rate, and at this one nothing diverges before it is counted.
    own = replace(trial, settings={**trial.settings, **short, "lr": 1e-6}, curve_rules=None)
    plain = replace(own, algorithm=FedAvg(), settings={**search.settings, **short, "lr": 1e-6})
    column = "gradient_evaluations" if protocol.match == "gradients" else "bytes_sent"
    cost, yardstick = (float(r.by_round[column].sum()) for r in (yield [own, plain]))
    return max(1, int(rounds * yardstick / cost)) if cost else rounds


def tune(search: Search, problem: Problem, protocol: Protocol) -> Plan[Tuned]:
    tuned = Tuned(search, protocol, [])

    def try_all(settings: list[Setting]) -> Plan[None]:
        tried = yield from together(lambda each: attempt(search, problem, each, protocol), settings)
        tuned.attempts.extend(tried)

    if protocol.search == "grid":
        grid = {"lr": search.rates, **search.options}
        yield from try_all(
            [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        )
    elif protocol.search == "halving":
        finalists, reserves = yield from _screen(tuned, problem)
        yield from try_all(finalists)
        while reserves and not tuned.ranked():  # A short run can hide a divergence.
            yield from try_all([reserves.pop(0)])
    else:
        first = {name: values[0] for name, values in search.options.items()}
        yield from try_all([{"lr": rate, **first} for rate in search.rates])
        alternatives = _alternatives(search)
        while len(tuned.attempts) < protocol.budget(search) and (ranking := tuned.ranked()):
            change = next(alternatives, None) or _rate_between(tuned, ranking[0])
            if change is None:
                break
            yield from try_all([{**ranking[0].setting, **change}])
    # A baseline that has not converged would make federation look good.
    if search.is_baseline and protocol.best_round and (ranking := tuned.ranked()):
        longest = ranking[0]
        for _ in range(_MOST_DOUBLINGS):
            if not is_still_improving(longest.result, protocol):
                break
            yield from try_all(
                [{**longest.setting, "rounds": 2 * longest.trial.settings["rounds"]}]
            )
            longest = tuned.attempts[-1]
    return tuned


def _screen(tuned: Tuned, problem: Problem) -> Plan[tuple[list[Setting], list[Setting]]]:
    """The settings that survive the short stages, and the others from best to worst."""
    search, protocol = tuned.search, tuned.protocol
    alive = halving.entrants(search, _alternatives(search), protocol.entrants(search))
    reserves: list[Setting] = []
    for divisor in halving.SHORT_STAGES:
        if (kept := halving.survivors(len(alive))) == len(alive):
            break
        short = {"rounds": -(-search.settings["rounds"] // divisor)}
        if "switch" in search.settings:
            short["switch"] = None
        runs = yield from together(
            lambda each: attempt(search, problem, each, protocol),
            [{**each, **short} for each in alive],
        )
        tuned.attempts.extend(replace(run, is_cut_short=True) for run in runs)
        # The verdict also asks for the best global model, so that one's setting stays in.
        personal, global_ = (_ranked(runs, model, protocol) for model in ("personal", "global"))
        setting_of = {id(run): setting for run, setting in zip(runs, alive, strict=True)}
        order = dict.fromkeys(map(id, [*personal[:1], *global_[:1], *personal]))
        ranking = [setting_of[run] for run in order]
        alive, reserves = ranking[:kept], ranking[kept:] + reserves
    return alive, reserves


def _alternatives(search: Search) -> Iterator[Setting]:
    """One change at a time: the user's values first, then the algorithm's, each taking turns."""
    for names in (search.listed, [name for name in search.options if name not in search.listed]):
        changes = [[{name: value} for value in search.options[name][1:]] for name in names]
        yield from (change for turn in zip_longest(*changes) for change in turn if change)


def _rate_between(tuned: Tuned, best: Attempt) -> Setting | None:
    """The rate halfway, on a log scale, across the wider gap beside the best one."""
    rate, rates = best.setting["lr"], {attempt.setting["lr"] for attempt in tuned.attempts}
    lower = max((other for other in rates if other < rate), default=rate)
    higher = min((other for other in rates if other > rate), default=rate)
    neighbour = lower if rate / lower >= higher / rate else higher
    between = float(f"{math.sqrt(rate * neighbour):.2g}")
    return None if between in rates else {"lr": between}


def is_still_improving(result: TrialResult, protocol: Protocol) -> bool:
    """Whether the last third of the run beat all before it, by over half a percent."""
    scores = protocol.sign * result.by_round["personal_validation"]
    scores = scores[~np.isnan(scores)]
    if len(scores) < 3:
        return False
    earlier = scores[: 2 * len(scores) // 3].max()
    return bool(scores.max() - earlier > _STILL_IMPROVING * abs(earlier))
