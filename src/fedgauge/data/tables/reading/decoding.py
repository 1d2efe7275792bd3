"""Finds the encoding of a text file."""

import codecs
import re

from charset_normalizer import from_bytes

from fedgauge.data.tables.findings import Findings, quoted
from fedgauge.errors import FedgaugeError

# UTF-32's mark begins like UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SAMPLE_BYTES = 200_000
_WINDOWS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "cp949", "cp950", "gb18030"]


def find_encoding(data: bytes, name: str, given: str | None, findings: Findings) -> str:
    """An encoding in which all of `data` decodes."""
    marked = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None)
    encoding = marked or given or _unmarked_utf16(data) or "utf-8"
    try:
        data.decode(encoding)
    except LookupError:
        raise FedgaugeError(f"unknown encoding {given!r}; try 'utf-8' or 'cp1252'") from None
    except UnicodeDecodeError as error:
        guess = _legacy_encoding(data) if encoding == "utf-8" and not given else None
        if guess is None:
            row = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
            raise FedgaugeError(
                f"row {row} of {name} is not {encoding} text; save the file as UTF-8, "
                "or set encoding"
            ) from None
        nearby = data[max(error.start - 30, 0) : error.start + 30].decode(guess, errors="ignore")
        example = next((word for word in re.split(r"[,;\t\r\n]", nearby) if not word.isascii()), "")
        findings.notes.append(
            f"{name} is not UTF-8 and was read as {guess}; "
            f"if {quoted(example)} looks wrong, set encoding"
        )
        return guess
    return encoding


def _unmarked_utf16(data: bytes) -> str | None:
    start = data[:2000]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if abs(even - odd) < len(start) / 6 or not start:
        return None
    return "utf-16-be" if even > odd else "utf-16-le"


def _legacy_encoding(data: bytes) -> str | None:
    lines = data.splitlines()
    sample = b"\n".join(line for line in lines if not line.isascii())[:_SAMPLE_BYTES]
    are_utf8 = [_decodes(line, "utf-8") for line in sample.splitlines()]
    if sum(are_utf8) * 4 > len(are_utf8):
        return None  # Partly UTF-8: any one encoding would spell a name in two ways.
    # Detectors often misjudge a few accents, which stand alone among ASCII letters.
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{3,}", sample)))
    if in_runs * 4 < _high_bytes(sample):
        candidates = ["cp1252", "latin-1"]
    else:
        whole_lines = sample.rpartition(b"\n")[0] or sample
        candidates = [match.encoding for match in from_bytes(whole_lines, cp_isolation=_WINDOWS)]
    return next((encoding for encoding in candidates if _decodes(data, encoding)), None)


def _high_bytes(data: bytes) -> int:
    return len(data.translate(None, bytes(range(128))))


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
