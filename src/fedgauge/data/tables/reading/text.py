"""Cleans the text of cells and names, and says when two spellings are the same."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fedgauge.data.split import Array

Cells = Any
"""An Arrow array, with null for an empty cell."""

TEXT = pa.large_string()

MISSING = (
    *("?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
# Among words these are values like any other: a severity of "none", a test result of "-".
MISSING_AMONG_NUMBERS = (
    *(*MISSING, "-", "--", "–", "—", "none", "missing", "unknown"),
    *(".", *(f".{letter}" for letter in "_abcdefghijklmnopqrstuvwxyz")),  # SAS and Stata
    *("0000-00-00", "0000-00-00 00:00:00"),  # MySQL
)

# NFKC would do this too, but would also turn 10² into 102.
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\u00ad\u200b\u200e\u200f\ufeff]")


def clean(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text)).translate(_PLAIN)
    return " ".join(text.split())


def name_key(name: str) -> str:
    return clean(name).casefold()


def label_key(label: str, match_case: bool) -> str:
    """Equal for spellings of one cleaned label: `Yes`, `yes` and `yes.`."""
    if label.endswith(".") and label[-2:-1].isalpha():
        label = label[:-1]
    return label if match_case else label.casefold()


def natural_order(text: str) -> tuple[list[str | tuple[int, str]], str]:
    """A sort key under which `site 2` comes before `Site 10`."""
    pieces = re.split(r"([0-9]+)", text.casefold())
    return [
        (len(digits := piece.lstrip("0")), digits) if position % 2 else piece
        for position, piece in enumerate(pieces)
    ], text


def is_text(cells: Cells) -> bool:
    return bool(cells.type == TEXT)


def as_text(cells: Cells) -> Cells:
    if not pa.types.is_floating(cells.type):
        return cells.cast(TEXT)
    distinct = cells.dictionary_encode()
    return pa.array(map(number_text, distinct.dictionary.to_pylist()), TEXT).take(distinct.indices)


def number_text(number: float) -> str:
    return repr(number + 0.0).removesuffix(".0")


def flags(mask: Cells) -> Array:
    found: Array = mask.fill_null(False).to_numpy(zero_copy_only=False)
    return found


def matches(cells: Cells, pattern: str) -> Array:
    return flags(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def emptied(cells: Cells, where: Array) -> Cells:
    return pc.if_else(where, pa.scalar(None, cells.type), cells) if where.any() else cells


def cleaned(cells: Cells) -> Cells:
    """`clean` for a column. Python sees only the distinct cells that need it."""
    cells = pc.ascii_trim_whitespace(cells)
    cells = emptied(cells, flags(pc.equal(pc.binary_length(cells), 0)))
    untidy = flags(pc.or_(pc.invert(pc.ascii_is_printable(cells)), pc.match_substring(cells, "  ")))
    if not untidy.any():
        return cells
    distinct = cells.filter(untidy).dictionary_encode()
    tidy = pa.array([clean(cell) or None for cell in distinct.dictionary.to_pylist()], TEXT)
    return pc.replace_with_mask(cells, pa.array(untidy), tidy.take(distinct.indices))


def without(cells: Cells, markers: Iterable[str]) -> Cells:
    """The column with these markers of a missing value, in any letter case, made empty."""
    known = pa.array([clean(marker).lower() for marker in markers], TEXT)
    return emptied(cells, flags(pc.is_in(pc.utf8_lower(cells), known)))
