"""How functions are compiled by Numba, and cached."""

import hashlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit

# Without reference counting, threads that share an array do not fight over its counter.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_FASTMATH = {"contract", "reassoc"}  # The other flags would let NaN vanish and hide divergence.

_HERE = Path(__file__).parent
_SOURCES = [*sorted(_HERE.rglob("*.py")), _HERE.parent / "optimizer.py"]
_SOURCES_HASH = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).digest()

_helpers_named: Counter[tuple[str, str]] = Counter()


def helper(function: Callable[..., Any], forceinline: bool = False) -> Any:
    """For functions that only compiled code calls. Make them on import, so in a fixed order."""
    # Numba tells closures of one name apart by a counter that differs between processes, so a
    # kernel cached by one process could be linked to the wrong closure from another.
    name = function.__module__, function.__qualname__
    function.__qualname__ += f"_{_helpers_named[name]}"
    _helpers_named[name] += 1
    return njit(no_cpython_wrapper=True, forceinline=forceinline, fastmath=_FASTMATH, **_OPTIONS)(
        function
    )


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is tiny, or takes records of arrays, which a call copies field by field."""
    return helper(function, forceinline=True)


def allocating(function: Callable[..., Any]) -> Any:
    """An entry point that makes arrays of its own."""
    return entry_point(function, _nrt=True)


def entry_point(function: Callable[..., Any], **options: bool) -> Any:
    """For functions that Python calls. Where no folder can hold a cache, each process compiles."""
    compiled = njit(fastmath=_FASTMATH, **_OPTIONS | options)(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
        # Numba watches only the function's own file, but helpers and constants are compiled in.
        index = compiled._cache._cache_file
        index._source_stamp = index._source_stamp, _SOURCES_HASH
    return compiled
