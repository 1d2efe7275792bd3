"""Settings as the plain values that summaries and trackers show."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from torch import nn

from fedgauge.algorithms import Algorithm


def field_values(holder: object) -> dict[str, Any]:
    if not is_dataclass(holder):
        return {}
    return {each.name: getattr(holder, each.name) for each in fields(holder)}


def plain_fields(holder: object) -> dict[str, Any]:
    return {name: plain(value) for name, value in field_values(holder).items()}


def plain(value: Any) -> Any:
    """What JSON cannot hold is named instead."""
    value = without_numpy(value)
    if isinstance(value, Algorithm):
        return {"use": value.name, **plain_fields(value)}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, Mapping):
        return {str(name): plain(each) for name, each in value.items()}
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return shown(value)


def shown(value: Any) -> str:
    named = type(value) if isinstance(value, nn.Module) else value
    return getattr(named, "__name__", None) or repr(value)


def without_numpy(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
