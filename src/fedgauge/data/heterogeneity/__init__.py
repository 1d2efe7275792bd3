"""Measures how the clients of a federation differ, without training on them."""

from fedgauge.data.federation import Federation
from fedgauge.data.heterogeneity.diagnosis import Diagnosis
from fedgauge.errors import FedgaugeError, check_count

__all__ = ["Diagnosis", "inspect"]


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
    # SciPy and scikit-learn take a second to load, which `import fedgauge.data` should not pay.
    from fedgauge.data.heterogeneity.diagnose import diagnose

    return diagnose(federation, seed)
