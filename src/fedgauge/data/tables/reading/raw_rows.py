"""The rows of a text file or worksheet as they stand, before a header is known."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedgauge.data.split import Indices, starts_of
from fedgauge.data.tables import limits
from fedgauge.data.tables.reading.text import TEXT, Cells, clean
from fedgauge.errors import FedgaugeError

# Python's strings take ten times the memory of Arrow's, so few exist at a time.
_ROWS_PER_BLOCK = 500


@dataclass(frozen=True)
class RawRows:
    """Rows of any length, laid end to end, without those that are empty."""

    cells: Cells
    starts: Indices
    lengths: Indices
    extents: Indices
    """Each row's length without the empty cells at its end."""
    lines: Indices
    """The number that an editor or spreadsheet shows beside each row."""

    @classmethod
    def of(cls, name: str, numbered_rows: Iterable[tuple[int, list[str]]]) -> "RawRows":
        remaining = (numbered for numbered in numbered_rows if numbered[1])
        blocks, shapes, total = [], [], 0
        while block := list(islice(remaining, _ROWS_PER_BLOCK)):
            lines, rows = zip(*block, strict=True)
            lengths = np.fromiter(map(len, rows), np.int64)
            total += len(rows)
            limits.check_shape(name, total, int(np.median(lengths)))
            cells = pc.utf8_trim_whitespace(pa.array(rows, pa.large_list(TEXT)).flatten())
            starts = starts_of(lengths)
            positions = np.arange(1, len(cells) + 1) - np.repeat(starts, lengths)
            filled = pc.binary_length(cells).to_numpy() > 0
            blocks.append(cells)
            shapes.append((lengths, np.maximum.reduceat(positions * filled, starts), lines))
        if not any(shape[1].any() for shape in shapes):
            raise FedgaugeError(f"{name} is empty; export it again")
        lengths, extents, numbers = map(np.concatenate, zip(*shapes, strict=True))
        used = extents > 0
        return cls(
            pa.concat_arrays(blocks),
            *(part[used] for part in (starts_of(lengths), lengths, extents, numbers)),
        )

    def __len__(self) -> int:
        return len(self.starts)

    def row(self, index: int) -> list[str]:
        cells = self.cells.slice(self.starts[index], self.extents[index])
        return [clean(cell) for cell in cells.to_pylist()]

    def column(self, position: int, rows: Indices) -> Cells:
        absent = self.extents[rows] <= position
        return self.cells.take(pa.array(self.starts[rows] + position, mask=absent))
