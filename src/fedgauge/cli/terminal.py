"""How every command prints: text and tables in which users' names stay text."""

import codecs
import io
import sys
import unicodedata
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedgauge._words import printable
from fedgauge.report.text_table import TextTable

_LOOK_ALIKES = {"−": "-", "–": "-", "≈": "~", "∞": "inf", "×": "x", "±": "+-", "…": "..."}


def tolerate_narrow_encodings() -> None:
    """On Windows, output sent to a file has a code page without Greek or most symbols."""

    def spelt(sign: str) -> str:
        name = unicodedata.name(sign, "")
        is_greek = name.startswith("GREEK SMALL LETTER")
        return name.split()[-1].lower() if is_greek else _LOOK_ALIKES.get(sign, ascii(sign)[1:-1])

    def spell_out(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        return "".join(map(spelt, error.object[error.start : error.end])), error.end

    codecs.register_error("fedgauge", spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="fedgauge")


def console(*, stderr: bool = False) -> Console:
    """With markup and emoji codes off, brackets and colons in users' names stay as they are."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(*lines: str, style: str = "") -> None:
    for line in lines:
        console().print(Text(printable(line), style))


def say_path(label: str, path: Path) -> None:
    """On one line, so that it can be copied."""
    console().print(f"\n{label}: {printable(str(path))}", soft_wrap=True)


def show_table(given: TextTable) -> None:
    """Cells fold where the terminal is too narrow, so that nothing is cut off."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for at, heading in enumerate(given.headings):
        is_text = at == 0 or heading in given.text_columns
        table.add_column(
            printable(heading), justify="left" if is_text else "right", overflow="fold"
        )
    for row in given.rows:
        if row.starts_group:
            table.add_section()
        cells = [row.name, *row.cells]
        table.add_row(*map(printable, cells), style="bold" if row.is_chosen else None)
    console().print(table)
    say(*filter(None, [given.caption]), style="dim")
