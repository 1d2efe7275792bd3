"""Recognizes the rows that models were fitted on, from a short hash of each.

New rows can equal old ones, as when all inputs are categories. So only rows that occur once count
as evidence, and only if more of them come back than chance explains.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from fedgauge import _random
from fedgauge.data import Federation
from fedgauge.data.split import Array, Indices
from fedgauge.data.tables.encoding.new_rows import NewRows
from fedgauge.data.tables.encoding.preprocessing import OneHot, Preprocessing

_STEPS = 2**16
"""To a standard deviation: so coarse that rows saved in single precision mostly still match."""
_FALSE_ALARMS = 1e-5
_FEWEST_COUNTS = 5
"""So many different numbers of repeats do not come back by chance, nor by a balanced design."""


@dataclass(frozen=True)
class FittedRows:
    hashes: Array
    """Of each row's client and inputs, sorted so that they keep no order."""
    chances: Array
    """For each of the preprocessing's clients: that a new row equals one that occurs once."""
    files: Array
    """The start of each source file's checksum."""

    @classmethod
    def of(cls, federation: Federation) -> "FittedRows | None":
        """Its training rows, if they are a table's."""
        if federation.origin.preprocessing is None:
            return None
        fitted, train = Preprocessing.from_json(federation.origin.preprocessing), federation.train
        owners, clients = train.owners, federation.client_keys[train.owners]
        size, total = train.sizes[owners], len(owners)
        inputs, if_independent = np.zeros(total, dtype=np.uint64), size.astype(np.float64)
        for stored in _columns(fitted, train.x, train.levels):
            inputs = _random.mix(inputs, column := stored[train.listed])
            # Values that never repeat, such as measurements, are rarer than their share says.
            repeating = np.mean(_counts(column) > 1) + 1 / total
            if_independent *= repeating * _counts(_random.mix(clients, column)) / size
        rows = _random.mix(clients, inputs)
        counts = _counts(rows)
        if_like_others = size * (_counts(inputs) - counts) / np.maximum(total - size, 1)
        by_row = np.maximum(if_independent, if_like_others).clip(max=1) * (counts == 1)
        # Good and Turing: a row of a pair is one that would have matched a single row.
        pairs = np.sum(counts == 2) / 2
        floor = 2 * (pairs + 3 * np.sqrt(pairs)) / total + total / 2**32
        chances = np.bincount(owners, by_row + (counts == 2), len(train)) / train.sizes.clip(1)
        by_client = dict(zip(train.clients, chances.clip(floor).clip(max=1), strict=True))
        in_order = np.array([by_client.get(name, 1.0) for name in fitted.clients])
        return cls(np.sort(_short(rows)), in_order, _files(federation.origin.checksums))

    def count_among(self, rows: NewRows, fitted: Preprocessing) -> int:
        """How many of these were fitted on; 0 if chance could explain those that match."""
        inputs = np.zeros(len(rows.x), dtype=np.uint64)
        for column in _columns(fitted, rows.x, rows.levels):
            inputs = _random.mix(inputs, column)
        given = _short(_random.mix(_client_keys(rows.clients), inputs))
        known, counts = np.unique(self.hashes, return_counts=True)
        places = np.searchsorted(known, given).clip(max=len(known) - 1)
        again = np.bincount(places[known[places] == given], minlength=len(known))

        by_client = dict(zip(fitted.clients, self.chances.tolist(), strict=False))
        chance = np.mean([by_client.get(name or "", len(known) / 2**32) for name in rows.clients])
        singles = np.count_nonzero(again[counts == 1])
        is_unlikely = singles > 0 and bdtrc(singles - 1, len(given), chance) < _FALSE_ALARMS
        as_often = again == counts
        is_whole = as_often.mean() > 0.9 and len(np.unique(counts[as_often])) >= _FEWEST_COUNTS
        is_same_file = np.isin(_files(rows.origin.checksums), self.files).any()
        return int(again.sum()) if is_unlikely or is_whole or is_same_file else 0


def _columns(fitted: Preprocessing, x: Array, levels: Indices | None) -> Iterator[_random.Keys]:
    """Each of the table's columns as a hash of its inputs, which no spelling changes."""
    inputs, codes = iter(x.T), iter(() if levels is None else levels.T)
    for encoder in fitted.encoders:
        parts = [next(inputs) for _ in encoder.input_names]
        if isinstance(encoder, OneHot) and encoder.levels and levels is not None:
            parts = [next(codes)]
        column = np.zeros(len(x), dtype=np.uint64)
        for part in parts:
            column = _random.mix(column, np.rint(part * _STEPS).astype(np.int64).view(np.uint64))
        yield column


def _client_keys(clients: Sequence[str | None]) -> _random.Keys:
    keys = {name: _random.key("client", name or "") for name in set(clients)}
    return np.array([keys[name] for name in clients], dtype=np.uint64)


def _counts(keys: _random.Keys) -> Indices:
    """How often each occurs."""
    codes: Indices = pd.factorize(keys)[0]
    return np.bincount(codes)[codes]


def _short(keys: _random.Keys) -> Array:
    return keys.astype(np.int32)


def _files(checksums: Mapping[str, str]) -> Array:
    return np.array([int(each[:15], 16) for each in checksums.values()], dtype=np.int64)
