"""Counts and users' names, worded alike in every message, figure and page."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def printable(text: str) -> str:
    """Control characters would steer a terminal and break an SVG file."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def shortened(name: str, length: int = 20) -> str:
    """Keeps both ends, since names often differ only in a final number."""
    if len(name) > length:
        name = f"{name[: length - 7]}…{name[-6:]}"
    return printable(name)
