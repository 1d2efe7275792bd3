"""Chooses a candidate's settings on validation rows, with the same number of trials for all."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise, product, zip_longest
from typing import Any

from fedgauge.execution.plan import Plan, together
from fedgauge.learners.learner import Setting
from fedgauge.learners.network import NetworkLearner
from fedgauge.scoring.predictions import Model
from fedgauge.selection.attempts import HALVING_FACTOR, Attempt, Entrant, Protocol
from fedgauge.selection.candidate import Candidate, Options

_MOST_DOUBLINGS = 3
_MOST_REFINEMENTS = 3


@dataclass
class Tuned:
    candidate: Candidate
    form: str | None
    protocol: Protocol
    attempts: list[Attempt] = field(default_factory=list)
    screened: int = 0
    """The first so many attempts were cut short, and cannot be chosen."""

    def ranked(self, model: Model = "personal") -> list[Attempt]:
        return self.protocol.ranked(self.attempts[self.screened :], model)

    def tried(self, name: str) -> set[Any]:
        return {attempt.setting[name] for attempt in self.attempts}

    def edges(self, chosen: Setting) -> list[str]:
        """Tuned numbers whose best value may lie beyond those tried. Zero is a natural end."""
        return [
            name
            for name in self.candidate.options
            if len(tried := self.tried(name)) > (1 if name == self.candidate.main_option else 2)
            and all(type(value) in (int, float) for value in tried)
            and chosen[name] in {min(tried), max(tried)} - {0}
        ]


def tune(entrant: Entrant) -> Plan[Tuned]:
    candidate, protocol = entrant.candidate, entrant.protocol
    tuned = Tuned(candidate, entrant.form, protocol)

    def try_all(settings: list[Setting]) -> Plan[None]:
        tuned.attempts.extend((yield from together(entrant.attempt, settings)))

    if protocol.search == "grid":
        yield from try_all(list(_grid(candidate.options)))
    elif protocol.search == "halving" and (rounds := entrant.learner({}).round_budget):
        finalists, reserves = yield from _halve(tuned, entrant, rounds)
        yield from try_all(finalists)
        while reserves and not tuned.ranked():  # A short run can hide a divergence.
            yield from try_all([reserves.pop(0)])
    else:
        yield from try_all(candidate.openings)
        alternatives, most = _alternatives(candidate), protocol.settings_for(candidate)
        while len(tuned.attempts) < most and (ranking := tuned.ranked()):
            if not (change := next(alternatives, None) or _refinement(tuned, ranking[0].setting)):
                break
            yield from try_all([{**ranking[0].setting, **change}])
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


def _refinement(tuned: Tuned, best: Setting) -> Setting | None:
    """The main option, halfway across the wider gap beside its best value."""
    if (name := tuned.candidate.main_option) is None or not _is_scale(tried := tuned.tried(name)):
        return None
    value = best[name]
    lower = max((other for other in tried if other < value), default=value)
    higher = min((other for other in tried if other > value), default=value)
    gap = (lower, value) if value / lower >= higher / value else (value, higher)
    return next(({name: each} for each in _between(*gap)), None)


def _is_scale(values: set[Any]) -> bool:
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
    for divisor in (HALVING_FACTOR**2, HALVING_FACTOR):
        # At least two, so that a setting that starts slowly keeps a chance.
        if (kept := max(2, math.ceil(len(alive) / HALVING_FACTOR))) >= len(alive):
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
    rates, finer = list(candidate.options[main]), []
    if _is_scale(set(rates)):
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
