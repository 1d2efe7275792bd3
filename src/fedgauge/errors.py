"""The errors that fedgauge raises on purpose, and the checks that word them."""

import math
import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real


class FedgaugeError(ValueError):
    """Bad input. The message names the cause and the fix; commands print it and exit with 2."""


class FedgaugeWarning(UserWarning):
    """Input that works, but probably not as its author meant."""


def warn(message: str) -> None:
    """A `FedgaugeWarning` that points at the user's own line, however deep the call."""
    level, frame, inside = 2, sys._getframe(1), ("fedgauge.", "torch.", "contextlib")
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(inside):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, FedgaugeWarning, stacklevel=level)


def unknown(kind: str, given: object, known: Iterable[str]) -> FedgaugeError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = list(known)
    by_lower_case = {name.lower(): name for name in names}
    if nearest := get_close_matches(str(given).lower(), by_lower_case, n=1):
        meant = by_lower_case[nearest[0]]
        return FedgaugeError(f"unknown {kind} {given!r}; did you mean {meant!r}?")
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return FedgaugeError(f"unknown {kind} {given!r}; choose from: {listed or '(none)'}")


def check_choice(kind: str, given: object, known: Iterable[str]) -> None:
    names = list(known)
    if given not in names:
        raise unknown(kind, given, names)


def check_count(name: str, value: object, *, at_least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < at_least:
        raise FedgaugeError(f"{name} must be a whole number of at least {at_least}, not {value!r}")


def check_number(
    name: str,
    value: object,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> None:
    """Refuse anything but a finite number within the given bounds."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if (
        math.isfinite(number)
        and (above is None or number > above)
        and (at_least is None or number >= at_least)
        and (below is None or number < below)
        and (at_most is None or number <= at_most)
    ):
        return
    bounds = {"above": above, "at least": at_least, "below": below, "at most": at_most}
    wanted = " and ".join(f"{word} {at:g}" for word, at in bounds.items() if at is not None)
    raise FedgaugeError(f"{name} must be a number{' ' if wanted else ''}{wanted}, not {value!r}")
