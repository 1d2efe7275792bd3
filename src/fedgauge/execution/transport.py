"""Carries trials to other processes. Only this pickles; nothing stored does."""

import pickle
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import lru_cache
from types import ModuleType

import cloudpickle
import torch

from fedgauge.data import Federation
from fedgauge.errors import FedgaugeWarning
from fedgauge.execution.footprint import data_bytes
from fedgauge.execution.origins import is_own
from fedgauge.execution.trial import Trial

_REGISTRY_LOCK = threading.Lock()
_DATA_KEPT = 2**29
"""Bytes of the federations last used that a receiver holds on to, besides the current one."""
_federations: dict[str, Federation] = {}


def parcel(trial: Trial) -> bytes:
    """Everything but the data. The user's code goes along, since no one else could import it."""
    parts = {f.name: getattr(trial, f.name) for f in fields(trial) if f.name != "federation"}
    numerics = torch.get_default_dtype(), torch.get_float32_matmul_precision()
    with _REGISTRY_LOCK:
        registered = cloudpickle.list_registry_pickle_by_value()
        own = [
            module
            for module in _own_modules(len(sys.modules))
            if module.__name__ not in registered and sys.modules.get(module.__name__) is module
        ]
        try:
            for module in own:
                cloudpickle.register_pickle_by_value(module)
            return bytes(cloudpickle.dumps((parts, numerics)))
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)


@lru_cache(maxsize=1)
def _own_modules(loaded: int) -> list[ModuleType]:
    """Cached by the number of modules `loaded`, so that the thousands are seldom looked over."""
    modules = sys.modules.copy()
    packages = set(filter(is_own, {name.partition(".")[0] for name in modules} - {"__main__"}))
    return [
        module
        for name, module in modules.items()
        if name.partition(".")[0] in packages
        and isinstance(module, ModuleType)
        and module.__name__ == name
    ]


def remembered(fingerprint: str, offered: Federation | None) -> Federation | None:
    """The copy that this process has already turned into tensors, or else the one offered."""
    federation = _federations.pop(fingerprint, offered)
    if federation is not None:
        while sum(map(data_bytes, _federations.values())) > _DATA_KEPT:
            del _federations[next(iter(_federations))]
        _federations[fingerprint] = federation
    return federation


@contextmanager
def opened(sent: bytes, federation: Federation) -> Iterator[Trial]:
    """The trial, under the sender's numerical settings."""
    parts, (dtype, precision) = pickle.loads(sent)
    torch.set_default_dtype(dtype)
    torch.set_float32_matmul_precision(precision)
    with warnings.catch_warnings():
        # The sender has seen these when it rehearsed the trial.
        warnings.simplefilter("ignore", FedgaugeWarning)
        yield Trial(federation=federation, **parts)
