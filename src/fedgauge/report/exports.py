"""Figures and tables as files for papers and spreadsheets. Users' names stay text in each."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
import pyarrow as pa
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from pyarrow import compute, csv

from fedgauge._files import write_atomically, writing
from fedgauge.report.grid import Grid, Row
from fedgauge.report.page import embed

# Without a date, drawing a result again gives the same bytes.
_FORMATS: dict[str, dict[str, Any]] = {
    "png": {"dpi": 200, "pil_kwargs": {"compress_level": 3}},
    "pdf": {"metadata": {"CreationDate": None}},
}
_FORMULA_START = r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])"
_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        # At the start of a row, these would be read as arguments of the line break before it.
        **{sign: f"{{{sign}}}" for sign in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def save_figure(figure: Figure, stem: Path) -> str:
    """Save it as PNG and PDF, and return it embedded. Call this inside `figure_style()`."""
    with _laid_out(figure):
        for suffix, options in _FORMATS.items():
            content = io.BytesIO()
            figure.savefig(content, format=suffix, **options)
            write_atomically(stem.with_name(f"{stem.name}.{suffix}"), content.getvalue())
        return embed(figure)


def remove_figure(stem: Path) -> None:
    with writing(stem):
        for suffix in _FORMATS:
            stem.with_name(f"{stem.name}.{suffix}").unlink(missing_ok=True)


@contextmanager
def _laid_out(figure: Figure) -> Iterator[None]:
    """While a figure has any layout engine, even "none", each save draws it twice."""
    if engine := figure.get_layout_engine():
        FigureCanvasAgg(figure)
        engine.execute(figure)
    # Left on, this default would bring the engine back after the first save.
    with matplotlib.rc_context({"figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)
        yield


def write_csv(table: pd.DataFrame, path: Path) -> None:
    write_atomically(path, as_csv(table))


def as_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    exact = pa.Table.from_pandas(table, preserve_index=False)
    names = _guarded(pa.array(exact.column_names, pa.string())).to_pylist()
    content = io.BytesIO()
    csv.write_csv(pa.table([_guarded(column) for column in exact.columns], names=names), content)
    return content.getvalue()


def _guarded(column: Any) -> Any:
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return compute.replace_substring_regex(column, _FORMULA_START, r"'\1", max_replacements=1)
    return column


def write_latex(grid: Grid, path: Path, *, long: bool = False) -> None:
    """A booktabs table to `\\input`. A `long` one breaks across pages."""
    kind, packages = ("longtable", "booktabs,longtable") if long else ("tabular", "booktabs")
    is_text = [heading in grid.text_columns for heading in grid.headings[1:]]
    alignment = "l" + "".join("l" if text else "r" for text in is_text)
    lines = [
        f"% Needs \\usepackage{{{packages}}}",
        f"% {grid.caption}",
        f"\\begin{{{kind}}}{{{alignment}}}",
        r"\toprule",
        " & ".join(map(_latex_heading, grid.headings)) + r" \\",
        r"\midrule" + r"\endhead" * long,
        *(_latex_row(row, is_text) for row in grid.rows),
        r"\bottomrule",
        f"\\end{{{kind}}}",
    ]
    write_atomically(path, "\n".join(lines) + "\n")


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))


def _latex_heading(heading: str) -> str:
    first, _, second = _latex_text(heading).partition(", ")
    return f"\\shortstack[r]{{{first}\\\\{second}}}" if second else first


def _latex_row(row: Row, is_text: list[bool]) -> str:
    name = _latex_text(row.name)
    if row.remark:
        cells = [f"\\multicolumn{{{len(is_text)}}}{{l}}{{{_latex_text(row.remark)}}}"]
    else:
        cells = [
            _latex_text(cell) if text else _latex_text(cell).replace("-", "$-$")
            for cell, text in zip(row.cells, is_text, strict=True)
        ]
    line = " & ".join([f"\\textbf{{{name}}}" if row.is_chosen else name, *cells])
    return "\\midrule\n" * row.starts_group + line + r" \\"
