"""Makes a `[data]` section from a function of `fedgauge.data`, so that the two cannot drift."""

import inspect
import operator
from collections.abc import Sequence
from functools import reduce
from os import PathLike
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import create_model

from fedgauge import data
from fedgauge.studyfile.section import StudyPath
from fedgauge.studyfile.sources.base import Source

_PYTHON_OBJECTS = ("dataset", "source")
"""Parameters that take objects. A study file names a path in their place."""


def section_for(name: str, base: type[Source], **own: Any) -> type[Source]:
    """The keys of `base`, and the named parameters of the function `name`.

    `own` adds or replaces keys, each as `(type, default)`.
    """
    keys = {
        each.name: (
            _in_a_file(each.annotation),
            ... if each.default is each.empty else each.default,
        )
        for each in inspect.signature(getattr(data, name)).parameters.values()
        if each.kind is not each.VAR_KEYWORD and each.name not in _PYTHON_OBJECTS
    }
    fields: dict[str, Any] = {"source": (Literal[name], name), **keys, **own}
    return create_model(name, __base__=base, **fields)


def _in_a_file(kind: Any) -> Any:
    """Lists are frozen, and paths start at the study file's folder."""
    members = get_args(kind)
    if get_origin(kind) is Sequence:
        return tuple[members[0], ...]  # type: ignore[valid-type]
    if get_origin(kind) not in (Union, UnionType):
        return kind
    if PathLike[str] in members:
        return StudyPath | None if type(None) in members else StudyPath
    return reduce(operator.or_, map(_in_a_file, members))
