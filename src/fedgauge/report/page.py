"""Self-contained HTML pages: escaped text and embedded figures, nothing fetched."""

import json
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedgauge._version import __version__
from fedgauge._words import counted, printable
from fedgauge.report.figures import Pictures, addresses


def _without_control_characters(value: Any) -> Any:
    """Markup is a subclass of `str`, and is the templates' own."""
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value


_TEMPLATES = Environment(
    loader=PackageLoader("fedgauge.report"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_without_control_characters,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["plain_json"] = partial(json.dumps, ensure_ascii=False)
_TEMPLATES.globals.update(version=__version__, counted=counted)


def compile_templates() -> None:
    for name in _TEMPLATES.list_templates(["html", "css"]):
        _TEMPLATES.get_template(name)


def render(template: str, pictures: Pictures, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values, figures=addresses(pictures))
