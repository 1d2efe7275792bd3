"""The settings and the schedule of successive halving (Jamieson and Talwalkar, 2016)."""

import math
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, pairwise, product
from typing import Any

from fedgauge.learners.learner import Setting
from fedgauge.selection.candidate import Candidate

FACTOR = 3
"""Each stage keeps a third of the settings, and trains them three times as long."""
SHORT_STAGES = (FACTOR**2, FACTOR)
"""What the rounds are divided by, before the last stage trains for all of them."""
_MOST_REFINEMENTS = 3


def survivors(entrants: int) -> int:
    """At least two, so that a setting that starts slowly keeps a chance."""
    return min(entrants, max(2, math.ceil(entrants / FACTOR)))


def stage_sizes(entrants: int) -> list[int]:
    sizes = [entrants]
    for _ in SHORT_STAGES:
        if survivors(sizes[-1]) < sizes[-1]:
            sizes.append(survivors(sizes[-1]))
    return sizes


def entrants(candidate: Candidate, alternatives: Iterable[Setting], count: int) -> list[Setting]:
    """Every rate; each alternative value at each rate; the rest of the grid; finer rates."""
    main, others = candidate.main_option, candidate.other_options
    if main is None:
        return [{}]
    first = {name: values[0] for name, values in others.items()}
    rates = list(candidate.options[main])
    if is_refinable := is_scale(rates):
        rates.sort()
    middle_first = sorted(rates, key=lambda rate: abs(rates.index(rate) - (len(rates) - 1) / 2))
    grid = (dict(zip(first, values, strict=True)) for values in product(*others.values()))
    pairs = chain(
        ((rate, first) for rate in candidate.options[main]),
        product(middle_first, alternatives),
        ((rate, change) for change in grid for rate in middle_first),
        ((rate, first) for rate in _finer(rates if is_refinable else [])),
    )
    chosen: list[Setting] = []
    for rate, change in pairs:
        if (setting := {main: rate, **first, **change}) not in chosen:
            chosen.append(setting)
        if len(chosen) == count:
            break
    return chosen


def _finer(rates: list[float]) -> Iterator[float]:
    for _ in range(_MOST_REFINEMENTS):
        new = [rate for gap in pairwise(rates) for rate in between(*gap)]
        yield from new
        rates = sorted({*rates, *new})


def is_scale(values: Collection[Any]) -> bool:
    """Whether there are values between these, as there are not between names or counts."""
    is_positive = all(type(each) in (int, float) and each > 0 for each in values)
    return is_positive and float in map(type, values)


def between(low: float, high: float) -> list[float]:
    """Halfway on a log scale, to two digits, if that lies between them."""
    middle = float(f"{math.sqrt(low * high):.2g}")
    return [middle] if low < middle < high else []
