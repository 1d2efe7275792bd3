"""A claim names the range in which a quantity lies. Its interval decides whether it does."""

import math
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

from fedgauge.data.split import Array
from fedgauge.reproduction.estimates import Estimate, estimate

Verdict = Literal["reproduced", "not reproduced", "inconclusive", "not measured"]
Unit = Literal["points", "%", "rounds", "times", "norm", "count"]
Range = tuple[float, float]
Measured = Mapping[str, Estimate | Array]
"""Quantities, by the words that name them."""

TOLERANCE = 1.0
"""Points of accuracy within which two scores count as alike."""

MORE: Range = (0, math.inf)
ALIKE: Range = (-TOLERANCE, TOLERANCE)
NO_MORE: Range = (-math.inf, TOLERANCE)
NO_LESS: Range = (-TOLERANCE, math.inf)
LONGER: Range = (1, math.inf)

_UNITS = {
    "points": ("+.1f", ""),
    "%": (".1f", "%"),
    "rounds": (".0f", " rounds"),
    "times": (".2f", " times"),
    "norm": ("+.1f", " in squared norm"),
    "count": ("+.0f", ""),
}


def about(value: float) -> Range:
    """Within a factor of two."""
    return value / 2, value * 2


def decide(found: Estimate, claimed: Range) -> Verdict:
    low, high = claimed
    if math.isnan(found.value):
        return "not measured"
    if (low < found.low or math.isinf(low)) and (found.high < high or math.isinf(high)):
        return "reproduced"
    return "not reproduced" if found.high < low or high < found.low else "inconclusive"


def number(value: float, unit: Unit = "points") -> str:
    if math.isnan(value):
        return "n/a"
    # Near 0, one decimal would hide on which side an interval ends.
    form = "+.2f" if unit == "points" and abs(value) < 0.05 else _UNITS[unit][0]
    return format(value, form).replace("-", "−").replace("inf", "∞")


def described(found: Estimate | Array, unit: Unit = "points") -> str:
    found = estimate(found)
    if math.isnan(found.value):
        return "n/a"
    value = number(found.value, unit) + _UNITS[unit][1]
    if found.low == found.high:
        return value
    return f"{value} ({number(found.low, unit)} to {number(found.high, unit)})"


def _range_text(claimed: Range) -> str:
    low, high = (f"{end:g}".replace("-", "−") for end in claimed)
    if math.isinf(claimed[1]):
        return f"over {low}"
    return f"under {high}" if math.isinf(claimed[0]) else f"{low} to {high}"


class Check(BaseModel):
    what: str
    claimed: str
    measured: str
    verdict: Verdict


class Claim(BaseModel):
    says: str
    checks: list[Check]

    @property
    def verdict(self) -> Verdict:
        """It stands only if all its parts do, and falls with any one."""
        verdicts = {check.verdict for check in self.checks} or {"not measured"}
        if len(verdicts) == 1:
            return verdicts.pop()
        return "not reproduced" if "not reproduced" in verdicts else "inconclusive"


def claim(says: str, claimed: Range | list[Range], found: Measured, unit: Unit = "points") -> Claim:
    """That each quantity lies in the claimed range, or in its own of a list of them."""
    ranges = claimed if isinstance(claimed, list) else [claimed] * len(found)
    checks = []
    for (what, each), within in zip(found.items(), ranges, strict=True):
        verdict, text = decide(estimate(each), within), described(each, unit)
        checks.append(Check(what=what, claimed=_range_text(within), measured=text, verdict=verdict))
    return Claim(says=says, checks=checks)
