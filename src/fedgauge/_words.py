"""Counts and users' names, worded alike in every message, figure and page."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """Control characters would steer a terminal and break an SVG file."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def shortened(name: str, length: int = 20) -> str:
    """Keeps both ends, since names often differ only in a final number."""
    if len(name) > length:
        name = f"{name[: length - 7]}…{name[-6:]}"
    return printable(name)
