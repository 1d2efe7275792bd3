"""Chooses a candidate's settings on validation rows, with the same number of trials for all."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise, product, zip_longest
from typing import Any, Literal, cast

import numpy as np

from fedgauge.algorithms import FedAvg
from fedgauge.errors import FedgaugeError
from fedgauge.execution.trial import Plan, Trial, together
from fedgauge.learners import Learner, NetworkLearner
from fedgauge.learners.learner import Outcome, Setting
from fedgauge.scoring.metrics import Scorer
from fedgauge.scoring.predictions import Model
from fedgauge.selection.candidate import Candidate, Options
from fedgauge.settings import Privacy
from fedgauge.sites.sites import Sites

_FACTOR = 3
"""Each stage of halving keeps a third of the settings, and trains them three times as long."""
_EXTRA_TRIALS = 4
_MOST_DOUBLINGS = 3
_MOST_REFINEMENTS = 3
_PROBE_ROUNDS = 10
_MOST_EXTENSIONS = 3
"""Of each option."""
_RETREAT = 10
"""What the rate is divided by while every trial diverges."""
_CEILINGS = {"clusters": 8, "depth": 8, "trees": 540, "lr": 0.5, "inner_lr": 0.5}
"""Further steps multiply the work, or make a model jump about, and then win by luck."""
_STILL_IMPROVING = 0.005


@dataclass(frozen=True, eq=False)
class Attempt:
    """One try of one setting."""

    setting: Setting
    seed: int
    learner: Learner
    outcome: Outcome

    def validation(self, model: Model = "personal") -> float | None:
        scored = self.outcome.models.get(model)
        return scored.validation if scored else None

    def merit(self, model: Model = "personal") -> float:
        """What choices go by; higher is better."""
        scored = self.outcome.models.get(model)
        return -math.inf if scored is None or scored.merit is None else scored.merit

    @property
    def resolved(self) -> Setting:
        """The tuned values with the learner's other settings."""
        return {**self.setting, **self.learner.described()}


@dataclass(frozen=True)
class Protocol:
    """The rules that all candidates share."""

    scorer: Scorer
    search: Literal["stepwise", "grid", "halving"] = "stepwise"
    trials: int | None = None
    best_round: bool = True
    match: Literal["rounds", "gradients", "bytes"] = "rounds"
    """What all get the same amount of."""
    is_smooth: bool = False
    """Whether choices go by a smooth loss, and not by the score."""
    privacy: Privacy | None = None
    """Of all who federate, who may each tune its `clip`."""

    def __post_init__(self) -> None:
        if self.privacy and self.privacy.noise == 0:
            raise FedgaugeError("privacy with noise=0 protects nothing; raise it, or give epsilon")

    @property
    def chooser(self) -> Scorer:
        return self.scorer.choosing_smoothly() if self.is_smooth else self.scorer

    def settings_for(self, candidate: Candidate) -> int:
        """How many are tried at most. Halving tries more, for about the same training."""
        if self.search == "grid" or not candidate.options:
            return math.prod(map(len, candidate.options.values()))
        scale = _FACTOR if self.search == "halving" else 1
        return candidate.trials or self.trials or scale * (len(candidate.openings) + _EXTRA_TRIALS)

    def ranked(self, attempts: Iterable[Attempt], model: Model) -> list[Attempt]:
        """Best first, without the diverged. The earlier attempt wins a tie."""
        usable = [attempt for attempt in attempts if model in attempt.outcome.models]
        return sorted(usable, key=lambda attempt: -attempt.merit(model))

    def is_improving(self, attempt: Attempt, model: Model = "personal") -> bool:
        """Whether the last third of the run beat all before it, by over half a percent."""
        if len(scores := attempt.outcome.merits.get(model, np.zeros(0))) < 3:
            return False
        earlier = scores[: 2 * len(scores) // 3].max()
        return bool(scores.max() - earlier > _STILL_IMPROVING * abs(earlier))


@dataclass(frozen=True)
class Entrant:
    """A candidate in one form, on one set of sites, with one seed."""

    candidate: Candidate
    form: str | None
    sites: Sites
    seed: int
    protocol: Protocol

    def learner(self, setting: Setting) -> Learner:
        return self.candidate.learner(self.form, self.sites.about, self.seed, setting)

    def attempt(self, setting: Setting) -> Plan[Attempt]:
        learner, is_matched = self.learner(setting), self.protocol.match != "rounds"
        if is_matched and isinstance(learner, NetworkLearner) and not self.candidate.is_baseline:
            learner = self.learner({**setting, "rounds": (yield from self._fair_rounds(learner))})
        (outcome,) = yield [self._trial(learner)]
        return Attempt(setting, self.seed, learner, outcome)

    def _trial(self, learner: Learner) -> Trial:
        return Trial(self.candidate.label, self.sites, learner, self.protocol.chooser)

    def _fair_rounds(self, learner: NetworkLearner) -> Plan[int]:
        """As many as cost what FedAvg's do, judged by a short run of both."""
        untuned, rounds = cast(NetworkLearner, self.learner({})), learner.round_budget
        # Cost does not depend on the rate, and at this one nothing diverges before it is counted.
        probes = [
            self._trial(each.changed(lr=1e-6).stopped_at(min(rounds, _PROBE_ROUNDS), "personal"))
            for each in (learner, replace(untuned, algorithm=FedAvg()))
        ]
        name = "gradient_evaluations" if self.protocol.match == "gradients" else "bytes_sent"
        cost, yardstick = (getattr(o.models.get("personal"), name, None) for o in (yield probes))
        return max(1, int(rounds * yardstick / cost)) if cost and yardstick else rounds


@dataclass(eq=False)
class Tuned:
    candidate: Candidate
    form: str | None
    protocol: Protocol
    attempts: list[Attempt] = field(default_factory=list)
    screened: int = 0
    """The first so many attempts were cut short, and cannot be chosen."""

    def ranked(self, model: Model = "personal") -> list[Attempt]:
        return self.protocol.ranked(self.attempts[self.screened :], model)

    def tried(self, name: str) -> list[Any]:
        """With repeats: a user's values may be lists, which no set holds."""
        return [attempt.setting[name] for attempt in self.attempts]

    def edges(self, chosen: Setting) -> list[str]:
        """Tuned numbers whose best value may lie beyond those tried. Zero is a natural end."""
        return [name for name in self.candidate.options if self.neighbour(name, chosen) is not None]

    def neighbour(self, name: str, chosen: Setting) -> float | None:
        """The nearest other value tried, if the chosen one is an end that might be passed."""
        if not all(type(value) in (int, float) for value in self.tried(name)):
            return None
        value, tried, candidate = chosen[name], set(self.tried(name)), self.candidate
        if len(tried) == 1 or value not in {min(tried), max(tried)} - {0}:
            return None
        nearest: float = min(tried - {value}, key=lambda other: abs(other - value))
        is_minor = name != candidate.main_option and len(tried) == 2
        if name not in candidate.extensible:
            return None if is_minor else nearest
        if (is_minor and value == candidate.options[name][0]) or (value, type(value)) == (1, int):
            return None
        # Where the scores have levelled off, a further step would gain still less.
        best, before = (
            max(each.merit() for each in self.attempts if each.setting[name] == at)
            for at in (value, nearest)
        )
        return nearest if best - before > _STILL_IMPROVING * abs(best) else None


def tune(entrant: Entrant) -> Plan[Tuned]:
    candidate, protocol = entrant.candidate, entrant.protocol
    tuned = Tuned(candidate, entrant.form, protocol)

    def try_all(settings: list[Setting]) -> Plan[None]:
        tuned.attempts.extend((yield from together(entrant.attempt, settings)))

    def extend(name: str) -> Plan[None]:
        for _ in range(_MOST_EXTENSIONS if name in candidate.extensible else 0):
            if not (ranking := tuned.ranked()) or not (
                setting := _beyond(tuned, entrant, name, ranking[0].setting)
            ):
                return
            yield from try_all([setting])

    if protocol.search == "grid":
        yield from try_all(list(_grid(candidate.options)))
    elif protocol.search == "halving" and (rounds := entrant.learner({}).round_budget):
        finalists, reserves = yield from _halve(tuned, entrant, rounds)
        yield from try_all(finalists)
        while reserves and not tuned.ranked():  # A short run can hide a divergence.
            yield from try_all([reserves.pop(0)])
    else:
        yield from try_all(candidate.openings)
        for _ in range(_MOST_EXTENSIONS if "lr" in candidate.extensible else 0):
            if not tuned.ranked() and not tuned.attempts[-1].outcome.refusal:
                slower = float(f"{min(tuned.tried('lr')) / _RETREAT:.2g}")
                yield from try_all([{**candidate.openings[0], "lr": slower}])
        yield from extend(candidate.main_option or "")
        most = protocol.settings_for(candidate)
        for change in islice(_alternatives(candidate), max(most - len(candidate.openings), 0)):
            if ranking := tuned.ranked():
                yield from try_all([{**ranking[0].setting, **change}])
        for name in candidate.other_options:
            yield from extend(name)
        while len(tuned.attempts) < most and (ranking := tuned.ranked()):
            if not (finer := _refinement(tuned, ranking[0].setting)):
                break
            yield from try_all([{**ranking[0].setting, **finer}])
    # A baseline that has not converged would make federation look good.
    if candidate.is_baseline and protocol.best_round and (ranking := tuned.ranked()):
        longest = ranking[0]
        for _ in range(_MOST_DOUBLINGS):
            if not (rounds := longest.learner.round_budget) or not protocol.is_improving(longest):
                break
            yield from try_all([{**longest.setting, "rounds": 2 * rounds}])
            longest = tuned.attempts[-1]
    return tuned


def _grid(options: Options) -> Iterator[Setting]:
    return (dict(zip(options, values, strict=True)) for values in product(*options.values()))


def _alternatives(candidate: Candidate) -> Iterator[Setting]:
    """One change at a time: the user's values first, then the learner's, each taking turns."""
    options, listed = candidate.other_options, candidate.listed
    for names in (listed, [name for name in options if name not in listed]):
        changes = [[{name: value} for value in options[name][1:]] for name in names]
        yield from (change for turn in zip_longest(*changes) for change in turn if change)


def _beyond(tuned: Tuned, entrant: Entrant, name: str, best: Setting) -> Setting | None:
    """One more step past the end at which the best value lies, if the learner allows it."""
    if not (nearest := tuned.neighbour(name, best)):
        return None
    step = min(best[name] ** 2 / nearest, _CEILINGS.get(name, math.inf))
    value = max(1, round(step)) if type(best[name]) is int else float(f"{step:.2g}")
    try:
        entrant.learner(setting := {**best, name: value})
    except FedgaugeError:
        return None
    return None if value in tuned.tried(name) else setting


def _refinement(tuned: Tuned, best: Setting) -> Setting | None:
    """The main option, halfway across the wider gap beside its best value."""
    if (name := tuned.candidate.main_option) is None or not _is_scale(tried := tuned.tried(name)):
        return None
    value = best[name]
    lower = max((other for other in tried if other < value), default=value)
    higher = min((other for other in tried if other > value), default=value)
    gap = (lower, value) if value / lower >= higher / value else (value, higher)
    return next(({name: each} for each in _between(*gap)), None)


def _is_scale(values: list[Any]) -> bool:
    """Whether there are values between these, as there are not between names or counts."""
    is_positive = all(type(each) in (int, float) and each > 0 for each in values)
    return is_positive and float in map(type, values)


def _between(low: float, high: float) -> list[float]:
    """Halfway on a log scale, to two digits, if that lies between them."""
    middle = float(f"{math.sqrt(low * high):.2g}")
    return [middle] if low < middle < high else []


def _halve(tuned: Tuned, entrant: Entrant, rounds: int) -> Plan[tuple[list[Setting], ...]]:
    """The settings that survive two short stages, and the others from best to worst.

    This is successive halving (Jamieson and Talwalkar, 2016).
    """
    protocol, learner = tuned.protocol, entrant.learner({})
    alive = _starters(tuned.candidate, protocol.settings_for(tuned.candidate))
    reserves: list[Setting] = []
    # A switch rule that was set for the full length would not fit a short run.
    is_ruled = isinstance(learner, NetworkLearner) and learner.settings.switch
    unruled = {"switch": None} if is_ruled else {}
    for divisor in (_FACTOR**2, _FACTOR):
        # At least two, so that a setting that starts slowly keeps a chance.
        if (kept := max(2, math.ceil(len(alive) / _FACTOR))) >= len(alive):
            break
        short = [{**each, "rounds": math.ceil(rounds / divisor), **unruled} for each in alive]
        runs = yield from together(entrant.attempt, short)
        tuned.attempts += runs
        tuned.screened += len(runs)
        # The verdict also asks for the best global model, so that one's setting stays in.
        personal, global_ = protocol.ranked(runs, "personal"), protocol.ranked(runs, "global")
        order = dict.fromkeys([*personal[:1], *global_[:1], *personal])
        ranking = [alive[runs.index(run)] for run in order]
        alive, reserves = ranking[:kept], ranking[kept:] + reserves
    return alive, reserves


def _starters(candidate: Candidate, count: int) -> list[Setting]:
    """Every rate; each alternative value at each rate; the rest of the grid; finer rates."""
    if (main := candidate.main_option) is None:
        return [{}]
    rates, finer = list(candidate.options[main]), list[float]()
    if _is_scale(rates):
        rates.sort()
        for _ in range(_MOST_REFINEMENTS):
            finer += [new for gap in pairwise(sorted(rates + finer)) for new in _between(*gap)]
    middle_first = sorted(rates, key=lambda rate: abs(rates.index(rate) - (len(rates) - 1) / 2))
    changes = chain(
        candidate.openings,
        ({main: rate, **each} for rate in middle_first for each in _alternatives(candidate)),
        ({main: rate, **each} for each in _grid(candidate.other_options) for rate in middle_first),
        ({main: rate} for rate in finer),
    )
    chosen: list[Setting] = []
    for change in changes:
        if (setting := {**candidate.openings[0], **change}) not in chosen:
            chosen.append(setting)
        if len(chosen) == count:
            break
    return chosen
