"""Repeatable use of the global generators, which users' modules and algorithms draw from."""

# ruff: noqa: NPY002

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

_CPU = torch.device("cpu")
_LOCK = threading.RLock()
"""All threads share the generators, so they take turns at them."""
_BLOCKS = threading.local()

States = list[tuple[Callable[[Any], object], Any]]
"""For each generator, how to set its state, and a state."""


def _states(device: torch.device, everywhere: bool) -> States:
    states: States = [(torch.set_rng_state, torch.get_rng_state())]
    if device.type == "cuda":
        set_state = partial(torch.cuda.set_rng_state, device=device)
        states.append((set_state, torch.cuda.get_rng_state(device)))
    if everywhere:
        of_numpy: Any = np.random.get_state(legacy=False)
        if "key" in (words := of_numpy["state"]):
            words["key"] = words["key"].tolist()  # NumPy sets it from a list 20 times as fast.
        states += [(np.random.set_state, of_numpy), (random.setstate, random.getstate())]
    return states


def _restore(states: States) -> None:
    for set_state, state in states:
        set_state(state)


@contextmanager
def seeded(key: int, device: torch.device = _CPU, *, everywhere: bool = False) -> Iterator[None]:
    """Seed PyTorch for the block, or NumPy and `random` too, then give the caller's state back."""
    with _LOCK:
        outer, enclosing = _states(device, everywhere), getattr(_BLOCKS, "open", ())
        _BLOCKS.open = (*enclosing, (device, outer))
        try:
            torch.default_generator.manual_seed(key)
            if device.type == "cuda":
                with torch.cuda.device(device):
                    torch.cuda.manual_seed(key)
            if everywhere:
                np.random.seed(key % 2**32)
                random.seed(key)
            yield
        finally:
            _BLOCKS.open = enclosing
            _restore(outer)


def draws(work: Callable[[], object], device: torch.device) -> bool:
    """Whether it draws from any of the global generators."""

    def next_after(work: Callable[[], object]) -> list[float]:
        with seeded(0, device, everywhere=True):
            work()
            of_torch = [torch.rand((), device=each).item() for each in (_CPU, device)]
            return [*of_torch, np.random.random(), random.random()]

    return next_after(work) != next_after(lambda: None)


@contextmanager
def generators_lent() -> Iterator[None]:
    """For a thread that waits for others from within `seeded` blocks, or none."""
    if not (blocks := getattr(_BLOCKS, "open", ())):
        yield
        return
    device, outer = blocks[0]
    inner = _states(device, everywhere=True)
    _restore(outer)
    _BLOCKS.open = ()
    for _ in blocks:
        _LOCK.release()
    try:
        yield
    finally:
        for _ in blocks:
            _LOCK.acquire()
        _BLOCKS.open = blocks
        _restore(inner)
