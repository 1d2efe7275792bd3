"""What would decide a verdict that is too close, and how the gain changes with a client's size.

The rows meant are those of further clients like these. Those keep the gain and shrink its interval
as 1/√rows, but for luck that all clients share. More rows at the same clients also help each alone,
and so shrink the gain as well.
"""

import math
from decimal import ROUND_CEILING, Context, Decimal
from typing import Any

from scipy import special

from fedgauge.scoring.gains import CONFIDENCE
from fedgauge.scoring.predictions import Repeats
from fedgauge.verdict.assessment import Assessment, gain_figures

POWER = 0.8
"""The chance of a decision that the rows are to give, if the true gain is the measured one."""
MOST_GROWTH = 20
"""Beyond so many times the data, the figure would be neither realistic nor more than noise."""
_DECISIVE = float(1 + special.ndtri(POWER) / special.ndtri((1 + CONFIDENCE) / 2))
"""How many half widths from the bar a true gain must lie, for that chance."""
_GROWTH_OTHERWISE, _MOSTLY = 4, 0.7
_LADDER = (1, 1.5, 2, 3, 4, 5, 7, 10)


def outlook(assessment: Assessment) -> dict[str, Any] | None:
    if (gain := assessment.federation_gain) is None:
        return None
    design, bar = assessment.comparison.design, assessment.min_gain
    found: dict[str, Any] = dict.fromkeys(("status", "more_clients", "more_rows", "would_show"))
    if assessment.verdict != "too_close":
        found["status"] = "decided"
    elif design.has_untested_folds:
        found["status"] = "untested_folds"
    # If all clients are scored on the same rows, further clients add no test row.
    elif gain.interval is None or design.federation.test.is_shared:
        found["status"] = "unknown"
    elif gain.shared_margin > _MOSTLY * (gain.interval[1] - gain.mean):
        found["status"] = "more_periods"
    else:
        growth = growth_to_decide(gain.mean, gain.interval, bar, gain.shared_margin)
        found |= {"status": "within_reach", "would_show": gain.mean}
        if growth > MOST_GROWTH:
            growth, half = _GROWTH_OTHERWISE, gain.interval[1] - gain.mean
            later = (gain.shared_margin**2 + (half**2 - gain.shared_margin**2) / growth) ** 0.5
            found |= {"status": "out_of_reach", "would_show": bar + _DECISIVE * later}
        clients = len(design.federation.clients)
        rows = sum(len(split.y) for split in design.federation.parts.values())
        more = _coarse((growth - 1) * clients)
        found |= {"more_clients": more, "more_rows": int(float(f"{more * rows / clients:.2g}"))}
    above = _just_above(gain.interval[1]) if gain.interval else None
    return found | {"train_alone_above": above, "by_size": _by_size(assessment)}


def growth_to_decide(
    gain: float, interval: tuple[float, float], min_gain: float, shared_margin: float = 0.0
) -> float:
    """By what factor the number of clients must grow."""
    room = ((gain - min_gain) / _DECISIVE) ** 2 - shared_margin**2
    shrinking = ((interval[1] - interval[0]) / 2) ** 2 - shared_margin**2
    return shrinking / room if room > 0 else math.inf


def _coarse(count: float) -> int:
    unit: int = 10 ** math.floor(math.log10(max(count, 1)))
    nearest: float = min(_LADDER, key=lambda step: abs(math.log(step * unit / count)))
    return math.ceil(unit * nearest)


def _just_above(value: float) -> float:
    """To two digits, so that it can be typed as `--min-gain`."""
    if value < 0:
        return 0.0
    return float(Context(2, ROUND_CEILING).plus(Decimal(max(value, 1e-9) * (1 + 1e-9))))


def _by_size(assessment: Assessment) -> list[dict[str, Any]]:
    def entry(share: float, rows: float, federated: Repeats, alone: Repeats) -> dict[str, Any]:
        return {
            "share": share,
            "rows_per_client": rows,
            "score": assessment.score(federated),
            "alone": assessment.score(alone),
            **gain_figures(assessment.gain(federated, alone)),
        }

    comparison = assessment.comparison
    if not assessment.smaller or (cuts := comparison.design.cuts) is None:
        return []
    rows = cuts.refit_rows / len(comparison.federation.clients)
    return [
        *(entry(s.share, s.rows_per_client, s.federated, s.alone) for s in assessment.smaller),
        entry(1.0, rows, comparison.federated_test, assessment.alone),
    ]
