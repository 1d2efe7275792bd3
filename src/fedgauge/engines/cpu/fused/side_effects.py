"""Takes stock of what a user's forward pass could change, which a trace alone would not show."""

import dis
import pickle
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn

_MODULE_FIELDS = vars(nn.Module()).keys()
_LEFT_OUT = Tensor, nn.Module, ModuleType, type
"""These may be large. A kept tensor matters only if it is used again, which a trace refuses."""


def state_of(layer: nn.Module) -> list[object]:
    """A snapshot of its attributes, and of the outside variables that its forward pass names."""
    values = [value for name, value in vars(layer).items() if name not in _MODULE_FIELDS]
    values.append(type(layer).forward)
    state: list[object] = []
    seen = set()
    while values:
        if isinstance(value := values.pop(), FunctionType):
            if value not in seen and not (value.__module__ or "").startswith("torch."):
                seen.add(value)
                values += _named_by(value, value.__code__, type(layer))
        elif not isinstance(value, _LEFT_OUT):
            state.append(id(value))
            with suppress(Exception):  # The user's objects can raise anything.
                state[-1] = pickle.dumps(value)
    return state


def _named_by(function: FunctionType, code: CodeType, owner: type) -> Iterator[Any]:
    """Its closure's values, the globals that it names, and the methods that it may call."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # An empty cell.
            yield cell.cell_contents
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
            yield function.__globals__.get(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield getattr(owner, step.argval, None)
        elif isinstance(step.argval, CodeType):
            yield from _named_by(function, step.argval, owner)
