"""What all figures share: their look, and the way into a page and into files."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedgauge.report.exports import Files

Figures = dict[str, Figure | None]
"""By file name. None stands for one that has nothing to show."""
Pictures = dict[str, dict[str, bytes]]
"""Those figures drawn, each by its format's suffix."""

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#6B6B6B"
# Lines differ in dash and mark too, for readers and printers without colour.
Dash = str | tuple[int, tuple[int, ...]]
DASHES: tuple[Dash, ...] = ("-", "--", "-.", (0, (6, 1, 1, 1, 1, 1)), (0, (2, 1)), (0, (7, 2)))
MARKERS = "os^DvP"
WIDTH = 4.6
"""Inches. At this width a figure's text is still legible when a phone's screen holds it whole."""
CLIENTS_NAMED = 30
SLANTED: dict[str, Any] = {"rotation": 35, "ha": "right"}
round_ticks = partial(MaxNLocator, steps=[1, 2, 5, 10])

_WIDEST = 12.0
# Without a date, drawing a result again gives the same bytes.
_FORMATS: dict[str, dict[str, Any]] = {
    "svg": {"metadata": {"Date": None, "Creator": None}},
    "png": {"dpi": 200, "pil_kwargs": {"compress_level": 3}},
    "pdf": {"metadata": {"CreationDate": None}},
}
_STYLE: dict[Any, Any] = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "savefig.dpi": 150,
    # The browser then draws the text, in any script that it has a font for.
    "svg.fonttype": "none",
    "svg.hashsalt": "fedgauge",
    # Users' names are text: a pair of dollar signs in one must not start a formula.
    "text.parse_math": False,
}


@contextmanager
def figure_style() -> Iterator[None]:
    """Draw and save figures inside this; it leaves the caller's matplotlib settings alone."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        # A notebook's dark theme, or TeX for all text, must not reach a report.
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # A name in a script that the font lacks shows as boxes in PNG and PDF files only.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def tint(colour: str, whiteness: float) -> Any:
    """Opaque, since translucent marks would add up where they overlap."""
    return tuple(whiteness + (1 - whiteness) * part for part in to_rgb(colour))


def panel_figure(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """`count` panels of that many inches, up to three abreast."""
    columns = min(2 if count == 4 else 3, count, max(1, int(_WIDEST / width)))
    rows = -(-count // columns)
    figure = Figure(figsize=(0.6 + columns * width, 0.4 + rows * height))
    return figure, [figure.add_subplot(rows, columns, 1 + place) for place in range(count)]


def drawn(figures: Mapping[str, Figure | None], formats: Iterable[str] = _FORMATS) -> Pictures:
    return {
        name: {suffix: _encoded(figure, suffix) for suffix in formats if figure}
        for name, figure in figures.items()
    }


def addresses(pictures: Pictures) -> dict[str, str]:
    """For `<img src>`."""
    return {
        name: "data:image/svg+xml;base64," + base64.b64encode(each["svg"]).decode()
        for name, each in pictures.items()
        if each
    }


def figure_files(pictures: Pictures, folder: str) -> Files:
    return {
        f"{folder}/{name}.{suffix}": each.get(suffix)
        for name, each in pictures.items()
        for suffix in ("png", "pdf")
    }


@figure_style()
def load_fonts_and_formats() -> None:
    figure = Figure()
    figure.subplots().set_title("0", weight="bold")
    drawn({"": figure})


def _encoded(figure: Figure, suffix: str) -> bytes:
    """Lays it out once: while a figure has a layout engine, each save draws it twice."""
    if engine := figure.get_layout_engine():
        FigureCanvasAgg(figure)
        engine.execute(figure)
    content = io.BytesIO()
    # Left on, this default would bring the engine back.
    with matplotlib.rc_context({"figure.constrained_layout.use": False}):
        figure.set_layout_engine(None)
        figure.savefig(content, format=suffix, **_FORMATS[suffix])
    return content.getvalue()
