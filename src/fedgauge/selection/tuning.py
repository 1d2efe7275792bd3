"""Chooses a candidate's settings on validation rows, with the same number of trials for all."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product, zip_longest

from fedgauge.execution.plan import Plan, together
from fedgauge.learners.learner import Setting
from fedgauge.scoring.predictions import Model
from fedgauge.selection import halving
from fedgauge.selection.attempts import Attempt, Entrant, Protocol
from fedgauge.selection.candidate import Candidate

_MOST_DOUBLINGS = 3


@dataclass(frozen=True)
class Tuned:
    candidate: Candidate
    form: str | None
    protocol: Protocol
    attempts: list[Attempt]

    def ranked(self, model: Model = "personal") -> list[Attempt]:
        return self.protocol.ranked([a for a in self.attempts if not a.is_cut_short], model)

    def edges(self, chosen: Setting) -> list[str]:
        """Tuned numbers whose best value may lie beyond those tried. Zero is a natural end."""
        found = []
        for name in self.candidate.options:
            tried = {attempt.setting[name] for attempt in self.attempts}
            is_numeric = all(type(value) in (int, float) for value in tried)
            is_varied = len(tried) > (1 if name == self.candidate.main_option else 2)
            if (
                is_numeric
                and is_varied
                and chosen[name]
                and chosen[name] in (min(tried), max(tried))
            ):
                found.append(name)
        return found


def tune(entrant: Entrant) -> Plan[Tuned]:
    candidate, protocol = entrant.candidate, entrant.protocol
    tuned = Tuned(candidate, entrant.form, protocol, [])

    def try_all(settings: list[Setting]) -> Plan[None]:
        tuned.attempts.extend((yield from together(entrant.attempt, settings)))

    if protocol.search == "grid":
        grid = product(*candidate.options.values())
        yield from try_all([dict(zip(candidate.options, values, strict=True)) for values in grid])
    elif protocol.search == "halving" and (rounds := entrant.learner({}).round_budget):
        finalists, reserves = yield from _screen(tuned, entrant, rounds)
        yield from try_all(finalists)
        while reserves and not tuned.ranked():  # A short run can hide a divergence.
            yield from try_all([reserves.pop(0)])
    else:
        yield from try_all(candidate.openings)
        alternatives = _alternatives(candidate)
        while len(tuned.attempts) < protocol.settings_for(candidate) and (
            ranking := tuned.ranked()
        ):
            change = next(alternatives, None) or _refinement(tuned, ranking[0])
            if change is None:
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


def _screen(
    tuned: Tuned, entrant: Entrant, rounds: int
) -> Plan[tuple[list[Setting], list[Setting]]]:
    """The settings that survive the short stages, and the others from best to worst."""
    candidate, protocol = tuned.candidate, tuned.protocol
    alive = halving.entrants(candidate, _alternatives(candidate), protocol.settings_for(candidate))
    reserves: list[Setting] = []
    for divisor in halving.SHORT_STAGES:
        if (kept := halving.survivors(len(alive))) == len(alive):
            break
        short = [{**each, "rounds": -(-rounds // divisor)} for each in alive]
        runs = yield from together(entrant.screen, short)
        tuned.attempts.extend(runs)
        # The verdict also asks for the best global model, so that one's setting stays in.
        personal, global_ = protocol.ranked(runs, "personal"), protocol.ranked(runs, "global")
        order = dict.fromkeys([*personal[:1], *global_[:1], *personal])
        ranking = [alive[runs.index(run)] for run in order]
        alive, reserves = ranking[:kept], ranking[kept:] + reserves
    return alive, reserves


def _alternatives(candidate: Candidate) -> Iterator[Setting]:
    """One change at a time: the user's values first, then the learner's, each taking turns."""
    options, listed = candidate.other_options, candidate.listed
    for names in (listed, [name for name in options if name not in listed]):
        changes = [[{name: value} for value in options[name][1:]] for name in names]
        yield from (change for turn in zip_longest(*changes) for change in turn if change)


def _refinement(tuned: Tuned, best: Attempt) -> Setting | None:
    """The main option halfway, on a log scale, across the wider gap beside its best value."""
    if (name := tuned.candidate.main_option) is None:
        return None
    value, tried = best.setting[name], {attempt.setting[name] for attempt in tuned.attempts}
    if not halving.is_scale(tried):
        return None
    lower = max((other for other in tried if other < value), default=value)
    higher = min((other for other in tried if other > value), default=value)
    gap = (lower, value) if value / lower >= higher / value else (value, higher)
    return next(({name: each} for each in halving.between(*gap)), None)
