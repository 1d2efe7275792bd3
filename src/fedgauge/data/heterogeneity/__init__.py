"""Measures how the clients of a federation differ, without training on them."""

import textwrap
from dataclasses import asdict, dataclass
from typing import Any, Literal

from fedgauge.data.federation import Federation
from fedgauge.errors import FedgaugeError, check_count

Status = Literal["found", "not found", "not identifiable"]
Scenario = Literal["iid", "A", "B.1", "B.2", "C"]
__all__ = ["Diagnosis", "inspect"]


@dataclass(frozen=True)
class Measure:
    """One kind of heterogeneity. "found" means a p-value of at most 0.05."""

    status: Status
    effect: float | None
    """From 0 to 1. None, like the p-value, when the data cannot tell."""
    p_value: float | None
    sentence: str


@dataclass(frozen=True, repr=False)
class Diagnosis:
    scenario: Scenario | None
    """None when the data cannot tell whether the clients agree."""
    summary: str
    label_skew: Measure
    input_shift: Measure
    base_rates: Measure
    """The label skew that remains among rows with near inputs."""
    disagreement: Measure
    overlap: float | None
    """The share of a client's rows that lie near another client's, averaged over clients."""
    clients_measured: int
    rows_measured: int
    notes: tuple[str, ...]

    @property
    def measures(self) -> dict[str, Measure]:
        """The measures, by the names that reports show."""
        return {
            "Label skew": self.label_skew,
            "Input shift": self.input_shift,
            "Base rates": self.base_rates,
            "Disagreement": self.disagreement,
        }

    @property
    def sentences(self) -> tuple[str, ...]:
        return (self.summary, *(one.sentence for one in self.measures.values()), *self.notes)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`."""
        return {**asdict(self), "notes": list(self.notes)}

    def __repr__(self) -> str:
        lines = [self.summary]
        for name, one in self.measures.items():
            status: str = one.status
            if one.effect is not None:
                status += f", effect {one.effect:.3f}, p = {one.p_value:g}"
            lines.append(f"{name} ({status}): {one.sentence}")
        lines += self.notes
        return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)


def inspect(federation: Federation, *, seed: int = 0) -> Diagnosis:
    """Test for label skew, input shift and disagreement in p(y|x), and name the scenario.

    Only training rows are read, and a random 4,000 of them at most. Where rows share a group or a
    moment, one of each is read. No model is trained.

    Args:
        federation: The clients to compare.
        seed: Decides the sample and the resampling.

    Returns:
        A `Diagnosis`. Printing it gives the findings in plain words.
    """
    if not isinstance(federation, Federation):
        raise FedgaugeError(f"inspect takes a Federation, not {type(federation).__name__}")
    check_count("seed", seed, at_least=0)
    # SciPy is slow to load, which `import fedgauge.data` should not pay.
    from fedgauge.data.heterogeneity.diagnose import diagnose

    return diagnose(federation, seed)
