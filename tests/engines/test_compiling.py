"""Numba's cache, and the machine's memory."""

import importlib
import os
import sys

import pytest
import torch
from numba.core.caching import CacheImpl

from fedgauge.engines.allocation import total_memory
from fedgauge.engines.cpu import compiling

SOURCE = """
from fedgauge.engines.cpu.compiling import entry_point

@entry_point
def answer():
    return 42
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a compiled function anew, as another process would."""
    (tmp_path / "compiled.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)

    def anew():
        answer = importlib.import_module("compiled").answer
        assert answer() == 42
        del sys.modules["compiled"]
        return answer.stats

    return anew


def test_the_cache_is_used_until_a_helper_changes(load, monkeypatch):
    assert [bool(load().cache_hits) for _ in range(2)] == [False, True]
    monkeypatch.setattr(compiling, "_SOURCES_HASH", b"edited")
    assert not load().cache_hits
    assert {"vectors.py", "passes.py", "optimizer.py"} <= {p.name for p in compiling._SOURCES}


def test_it_compiles_where_no_folder_can_hold_a_cache(load, monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert load().cache_path is None


def test_the_memory_is_known_without_posix(monkeypatch):
    known = total_memory(torch.device("cpu"))
    monkeypatch.delattr(os, "sysconf", raising=False)
    assert 2**26 < total_memory.__wrapped__(torch.device("cpu")) == known < 2**50


def test_closures_of_one_function_get_symbols_of_their_own():
    """Else kernels cached by two processes may link the short band in place of the tall one."""
    from fedgauge.engines.cpu.layers import product

    assert product._tall_band.py_func.__qualname__ != product._short_band.py_func.__qualname__
