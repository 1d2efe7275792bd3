"""Cuts one client's rows into training, validation and test rows with the same label mix."""

import numpy as np

from fedgauge.data.split import Array, Indices
from fedgauge.errors import FedgaugeError, check_number


def check_shares(validation_share: float, test_share: float) -> None:
    check_number("validation_share", validation_share, at_least=0, below=1)
    check_number("test_share", test_share, at_least=0, below=1)
    if validation_share + test_share >= 1:
        raise FedgaugeError(
            f"validation_share {validation_share:g} and test_share {test_share:g} leave no "
            "training rows; together they must be below 1"
        )


def cut_client(
    rows: Indices,
    strata: Array,
    validation_share: float,
    test_share: float,
    rng: np.random.Generator,
) -> tuple[Indices, Indices, Indices]:
    """Training, validation and test rows. A tiny client fills training first, then test."""
    shuffled = rng.permutation(rows)
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    rest, test = _take_evenly(by_stratum, test_share * len(rows), rng)
    train, validation = _take_evenly(rest, validation_share * len(rows), rng)
    return rng.permutation(train), rng.permutation(validation), rng.permutation(test)


def _take_evenly(rows: Indices, wanted: float, rng: np.random.Generator) -> tuple[Indices, Indices]:
    """Systematic sampling: each run of one label gives its share, to within a row."""
    count = min(max(round(wanted), 1), len(rows) - 1) if wanted else 0
    if count < 1:
        return rows, rows[:0]
    taken = (np.arange(count) * len(rows) + rng.integers(len(rows))) // count
    return np.delete(rows, taken), rows[taken]
