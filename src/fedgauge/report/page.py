"""Self-contained HTML pages: escaped text and embedded figures, nothing fetched."""

import base64
import io
import json
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from fedgauge._files import write_atomically
from fedgauge._version import __version__
from fedgauge.report.inspection.names import printable

_TEMPLATES = Environment(
    loader=PackageLoader("fedgauge.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["printable"] = printable
_TEMPLATES.filters["plain_json"] = partial(json.dumps, ensure_ascii=False)


def embed(figure: Figure) -> str:
    """The figure as an address for `<img src>`. Call it inside `figure_style()`."""
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(version=__version__, **values)


def write_page(path: Path, page: str) -> None:
    # A file name that is not valid Unicode may be among the page's words.
    write_atomically(path, page.encode(errors="replace"))
