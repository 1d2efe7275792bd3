"""Hashes settings, code and models, so that any change gives a trial a new name.

The user's code is described as it is loaded, with everything that it refers to. Its files would
not do: they may have been edited since the import, and a notebook has none.
"""

import dis
import hashlib
import importlib
import io
import pickle
import sys
import sysconfig
import threading
import uuid
import weakref
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from fedgauge._version import __version__

_PACKAGE = Path(__file__).parents[1]
_TRAINING_CODE = (
    "algorithms data engines learners models privacy remote scoring sites switch training"
)
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_PLAIN = (str, bytes, int, float, bool, tuple, type(None))
_HOLDERS: tuple[tuple[Any, tuple[str, ...]], ...] = (
    (property, ("fget", "fset")),
    (cached_property, ("func",)),
    ((staticmethod, classmethod, type(cache(int))), ("__wrapped__",)),
    ((io.TextIOWrapper, type(threading.Lock()), type(threading.RLock())), ()),
)
"""Types that pickle refuses or merely names, with the attributes that count."""
_BOOKKEEPING = frozenset(
    """__annotate_func__ __annotations__ __annotations_cache__ __builtins__ __cached__
    __dataclass_fields__ __dataclass_params__ __dict__ __doc__ __file__ __firstlineno__ __loader__
    __module__ __name__ __orig_bases__ __package__ __parameters__ __path__ __repr__ __slotnames__
    __spec__ __warningregistry__ __weakref__ _abc_impl""".split()  # noqa: SIM905
)


def _hash(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()


def _hash_training_code() -> str:
    files = [file for layer in _TRAINING_CODE.split() for file in (_PACKAGE / layer).rglob("*.py")]
    files += [_PACKAGE / "_random.py", _PACKAGE / "settings.py"]
    return _hash(b"".join(map(Path.read_bytes, sorted(files))).replace(b"\r\n", b"\n"))[:12]


# A checkout changes without changing its version. It is read now, as it is being imported.
BUILD = f"{__version__}+{_hash_training_code()}"
ENVIRONMENT = (BUILD, str(torch.__version__), np.__version__, sys.version_info[:2])


def _location(package: str) -> Path | None:
    module = sys.modules.get(package)
    places = [*getattr(module, "__path__", ()), getattr(module, "__file__", None)]
    return Path(places[0]) if places[0] else None


def is_own(module: str | None) -> bool:
    """Whether it is a script, a notebook or a source tree, which may change from run to run."""
    package = (module or "__main__").partition(".")[0]
    if package in ("builtins", "fedgauge", "numpy", "torch", "__main__"):
        return package == "__main__"
    if (place := _location(package)) is None:
        return package not in sys.stdlib_module_names
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
    return not is_installed and not place.is_relative_to(_STANDARD_LIBRARY)


@cache
def _release_of(package: str) -> str:
    """Changes when an installed package does, even if it is reinstalled as the same version."""
    place = _location(package)
    if place is None or package in ("fedgauge", "numpy", "torch", *sys.stdlib_module_names):
        return ""
    files = sorted(place.rglob("*.py")) if place.is_dir() else [place]
    stamps = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    return _hash(repr(stamps).encode())


def digest(value: Any) -> str:
    described = io.BytesIO()
    try:
        _Describer(described).dump([ENVIRONMENT, value])
    except Exception:  # The user's objects can raise anything when asked for their state.
        # What cannot be seen into might have changed, so it matches nothing.
        described.write(uuid.uuid4().bytes)
    return _hash(described.getbuffer())[:24]


class _Describer(pickle.Pickler):
    """Pickle walks an object's whole state. What it would name, or write unsteadily, is replaced.

    The result is only hashed, and never loaded.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # Else equal strings would differ by whether they are the same object.
        # Holding the objects keeps their ids from being used again.
        self._seen: dict[int, tuple[int, Any]] = {}

    def persistent_id(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return None
        if type(value) in (set, frozenset):
            return "set", *sorted(map(digest, value))
        if isinstance(value, type) and not is_own(value.__module__):
            return _library_name(value.__module__, value.__qualname__)
        # This ends cycles, and tells tied weights from equal ones.
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return None if (parts := _parts(value)) is None else (type(value), *parts)


def _library_name(module: str, name: str) -> tuple[str, str, str]:
    return module, name, _release_of(module.partition(".")[0])


def _parts(value: Any) -> tuple[Any, ...] | None:
    """What, besides its type, makes this object what it is. None leaves it to pickle."""
    if isinstance(value, torch.Tensor):
        data = value.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8)
        return value.requires_grad, str(value.dtype), tuple(value.shape), _hash(data.numpy())
    if isinstance(value, nn.Module):
        # Hooks are keyed by a global counter, which says nothing about the model.
        return tuple(
            (name, tuple(item.values()) if "_hooks" in name and isinstance(item, dict) else item)
            for name, item in vars(value).items()
            if not (isinstance(item, dict | set) and not item)
        )
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, CodeType):
        arguments = value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames
        return value.co_code, value.co_exceptiontable, value.co_names, value.co_consts, arguments
    if isinstance(value, type):
        return value.__qualname__, value.__bases__, _members(value)
    if isinstance(value, ModuleType):
        return _members(value) if is_own(value.__name__) else _library_name(value.__name__, "")
    for kind, names in _HOLDERS:
        if isinstance(value, kind):
            return tuple(getattr(value, name) for name in names)
    if isinstance(value, MappingProxyType):
        return tuple(value.items())
    return (value(),) if isinstance(value, weakref.ref) else None


def _members(namespace: Any) -> tuple[Any, ...]:
    return tuple(item for item in vars(namespace).items() if item[0] not in _BOOKKEEPING)


def _function_parts(function: FunctionType) -> tuple[Any, ...]:
    code, scope = function.__code__, function.__globals__
    captured = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # A cell that has no value yet.
            captured.append(cell.cell_contents)
    given = (function.__defaults__, function.__kwdefaults__, tuple(captured))
    # Not `__module__`, which a decorator copies from the function that it wraps.
    if not is_own(home := scope.get("__name__")):
        name = _library_name(home or "", code.co_qualname)
        is_importable = getattr(sys.modules.get(home or ""), code.co_qualname, None) is function
        return name if is_importable else (name, code.co_firstlineno, given)
    names, imports = _references(code)
    used = tuple((name, scope[name]) for name in names if name in scope)
    modules = []
    for module in imports:
        with suppress(ImportError, TypeError):
            modules.append(importlib.import_module(module, scope.get("__package__")))
    return code, given, _members(function), used, tuple(modules)


@cache
def _references(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The global names that this code reads, and the modules that it imports as it runs."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    imports = []
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            module = "." * level.argval + step.argval
            prefix = module + "." * bool(step.argval)
            imports += [*(prefix + member for member in members.argval or ()), module]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            names += _references(inner)[0]
            imports += _references(inner)[1]
    return tuple(sorted(set(names))), tuple(imports)
