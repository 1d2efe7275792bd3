"""Finds the encoding of a text file that a user wrote."""

from charset_normalizer import from_bytes

from fedgauge.errors import FedgaugeError

# The library settles on plausible UTF-8 only if ASCII is a candidate too.
_UTF8 = ["ascii", "utf_8"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
# Among all encodings, a few Western accents are often taken for Central European ones.
_WINDOWS = [f"cp{page}" for page in (1252, 1251, 1253, 1255, 1256, 874, 932, 949, 950)]
_ENCODINGS = [*_UTF8, *_WIDE, *_WINDOWS, "gb18030"]
_MOST_MESS = 2.0
"""High enough to admit tables full of symbols, but neither binary files nor UTF-16 as UTF-8."""


def find_encoding(data: bytes, name: object) -> str:
    """The name of a codec that also removes a byte-order mark."""
    found = from_bytes(data, cp_isolation=_ENCODINGS, threshold=_MOST_MESS)
    # The library ranks by how much like prose a reading looks, but no text is UTF-8 by chance.
    best = min(found, key=lambda match: match.encoding not in _UTF8, default=None)
    if best is None:
        raise FedgaugeError(f"{name} is not text in a known encoding; save it as UTF-8 text")
    return "utf_8_sig" if best.encoding in _UTF8 else best.encoding
