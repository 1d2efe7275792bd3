"""Reads sources whose columns are already typed: DataFrames and Parquet files."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fedgauge.data.tables import limits
from fedgauge.data.tables.reading.sheet import File, Sheet
from fedgauge.data.tables.reading.text import TEXT, Cells, clean, cleaned
from fedgauge.errors import FedgaugeError


def read_parquet(data: bytes, file: File) -> Sheet:
    try:
        stored = pq.ParquetFile(io.BytesIO(data))
        limits.check_shape(file.name, stored.metadata.num_rows, stored.metadata.num_columns)
        # Without the mapper, whole numbers with gaps become floats, which rounds long ids.
        whole = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
        frame = stored.read().to_pandas(types_mapper=whole.get)
    except (pa.ArrowException, OSError) as error:
        raise FedgaugeError(
            f"{file.name} is not a readable Parquet file ({error}); export it again"
        ) from error
    return read_frame(frame, file)


def read_frame(frame: Any, file: File) -> Sheet:
    """Rows are numbered from 1. Named levels of the index count as columns."""
    limits.check_shape(file.name, *frame.shape)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    named = [(name, frame.index.get_level_values(name)) for name in levels] + list(frame.items())
    names = [
        " ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name, _ in named
    ]
    columns = [_cells(values) for _, values in named]
    categorical = frozenset(
        clean(name)
        for name, (_, values) in zip(names, named, strict=True)
        if isinstance(values.dtype, pd.CategoricalDtype)
    )
    sheet = Sheet.of(file, names, columns, np.arange(1, len(frame) + 1))
    return replace(sheet, declared_categorical=categorical)


def _cells(values: Any) -> Cells:
    try:
        cells = pa.array(values, from_pandas=True)
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.combine_chunks()
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        if pa.types.is_integer(cells.type):
            return cells
        if pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
            return cells.cast(pa.float64())
        if pa.types.is_duration(cells.type):
            return pa.array(pd.Series(values) / pd.Timedelta(seconds=1), pa.float64())
        if not isinstance(cells.type, pa.BaseExtensionType):
            return cleaned(cells.cast(TEXT))
    except (pa.ArrowException, OverflowError, TypeError):
        pass  # Mixed or unusual objects are read as they print.
    absent = np.asarray(pd.isna(values))
    return cleaned(pa.array([str(value) for value in values], TEXT, mask=absent))
