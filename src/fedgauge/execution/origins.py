"""Tells the user's own code from installed libraries, and names the versions of those."""

import hashlib
import sys
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np
import torch

from fedgauge._version import __version__

_PACKAGE = Path(__file__).parents[1]
_TRAINING_CODE = "algorithms engines learners models scoring sites switch training"
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def _hash_training_code() -> str:
    files = [file for layer in _TRAINING_CODE.split() for file in (_PACKAGE / layer).rglob("*.py")]
    total = hashlib.sha256()
    for file in sorted([*files, _PACKAGE / "_random.py", _PACKAGE / "settings.py"]):
        total.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return total.hexdigest()[:12]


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
def release_of(package: str) -> str:
    """Changes when an installed package does, even if it is reinstalled as the same version."""
    place = _location(package)
    if place is None or package in ("fedgauge", "numpy", "torch", *sys.stdlib_module_names):
        return ""
    files = sorted(place.rglob("*.py")) if place.is_dir() else [place]
    stamps = [(file.name, (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()
