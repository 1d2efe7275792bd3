"""Reads the labels that a partition is given."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedgauge.errors import FedgaugeError, check_count
from fedgauge.partition.result import Indices


def one_per_row(values: Any, what: str = "labels") -> NDArray[Any]:
    """`values` as a flat array of numbers or text, with nothing missing."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise FedgaugeError(f"{what} must hold one value a row: {error}") from error
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise FedgaugeError(f"{what} must hold one value a row, but have shape {array.shape}")
    if array.dtype == object:
        import pandas as pd

        missing = pd.isna(array)
        array = np.array(array.tolist())
    else:
        missing = ~np.isfinite(array) if array.dtype.kind == "f" else np.zeros(0, dtype=bool)
    if missing.any():
        raise FedgaugeError(f"{what} have a missing or infinite value in row {missing.argmax()}")
    return array


def count_rows(labels: Any, clients: int, min_size: int) -> int:
    """The number of labels, of whatever kind. It must be enough for all clients."""
    try:
        rows = len(labels)
    except TypeError:
        raise FedgaugeError(f"labels must hold one value a row, not {labels!r}") from None
    check_count("clients", clients)
    check_count("min_size", min_size)
    if not rows:
        raise FedgaugeError("there are no rows to partition")
    if clients * min_size > rows:
        limits = {"min_size": rows // clients, "clients": rows // min_size}
        fix = " or ".join(f"{name} to {most:,}" for name, most in limits.items() if most)
        raise FedgaugeError(
            f"{clients:,} clients with min_size {min_size:,} need {clients * min_size:,} rows, "
            f"but there are {rows:,}; lower {fix or 'both'}"
        )
    return rows


def number_classes(labels: ArrayLike, clients: int, min_size: int) -> Indices:
    """Each row's position among the sorted classes that occur."""
    array = one_per_row(labels)
    if array.dtype.kind == "f" and len(fractions := array[array % 1 != 0]):
        raise FedgaugeError(
            f"this partition needs classes, but the labels are real numbers such as "
            f"{fractions[0]:g}; group them with fedgauge.partition.bin_targets(labels, bins=10)"
        )
    count_rows(array, clients, min_size)
    return np.unique(array, return_inverse=True)[1].astype(np.int64)


def bin_targets(targets: ArrayLike, *, bins: int = 10) -> Indices:
    """Turn real-valued `targets` into labels from 0 to `bins` - 1, which a partition can deal by.

    The bins are quantiles, so they hold about as many rows each. Equal values share a bin.
    """
    check_count("bins", bins, at_least=2)
    values = one_per_row(targets, "targets")
    if values.dtype.kind not in "iuf":
        raise FedgaugeError(f"only numeric targets can be binned, not {values.dtype}")
    if bins > len(values):
        raise FedgaugeError(f"bins is {bins:,}, but there are only {len(values):,} rows")
    edges = np.quantile(values, np.arange(1, bins) / bins)
    return np.searchsorted(edges, values).astype(np.int64)
