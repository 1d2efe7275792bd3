"""Imports the user's own code that a study file names."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from types import ModuleType
from typing import Any

from fedgauge import _random
from fedgauge.errors import FedgaugeError, unknown


def import_object(reference: str, folder: Path) -> Any:
    """The object that `package.module:name` or `file.py:name` names.

    Files and modules are looked for in `folder` first, then among the installed packages.
    """
    place, _, name = (text.strip() for text in reference.rpartition(":"))
    is_file = place.endswith(".py")
    if not _is_dotted(name) or not (is_file or _is_dotted(place)):
        raise FedgaugeError(f"{reference!r} must look like 'package.module:name' or 'file.py:name'")
    folder = folder.resolve()
    beside = folder / f"{place}.py"
    try:
        if is_file:
            found: Any = _import_file((folder / Path(place).expanduser()).resolve())
        elif "." not in place and beside.is_file():
            found = _import_file(beside)
        else:
            with _importing_from(folder):
                found = importlib.import_module(place)
    except FedgaugeError:
        raise
    except Exception as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if not is_file and missing and f"{place}.".startswith(f"{missing}."):
            raise FedgaugeError(
                f"cannot find module {missing!r}; install it or put it in {folder}"
            ) from error
        raise FedgaugeError(f"importing {place} raised {type(error).__name__}: {error}") from error
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            public = (known for known in dir(found) if not known.startswith("_"))
            raise FedgaugeError(f"in {place}: {unknown('name', attribute, public)}")
        found = getattr(found, attribute)
    return found


def call_factory(reference: str, folder: Path, arguments: Mapping[str, Any], **offered: Any) -> Any:
    """What the named function returns. Of `offered`, it gets those that it has parameters for."""
    if not callable(factory := import_object(reference, folder)):
        raise FedgaugeError(f"{reference} must be a function, not {type(factory).__name__}")
    try:
        wanted = {name: offered[name] for name in offered if name in signature(factory).parameters}
        return factory(**{**wanted, **arguments})
    except FedgaugeError:
        raise
    except Exception as error:  # The user's factory can raise anything.
        raise FedgaugeError(f"{reference} raised {type(error).__name__}: {error}") from error


def _is_dotted(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Only for a while: a user's `random.py` must not shadow later imports."""
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _import_file(path: Path) -> ModuleType:
    # Named by path, so that two studies' `model.py` do not stand in for each other.
    name = f"_fedgauge_user_{_random.key(str(path)):x}"
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise FedgaugeError(
            f"cannot find {path}; a relative path starts at the study file's folder"
        )
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with _importing_from(path.parent):
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
