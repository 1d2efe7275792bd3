"""Carries trials to other processes. Only this pickles; nothing stored does."""

import pickle
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from types import ModuleType
from weakref import WeakValueDictionary

import cloudpickle
import torch
from torch import nn

from fedgauge.data import Federation
from fedgauge.errors import FedgaugeWarning
from fedgauge.execution.footprint import data_bytes
from fedgauge.execution.identity import BUILD, digest, is_own
from fedgauge.execution.store import TrialStore, run_and_store
from fedgauge.execution.trial import Trial
from fedgauge.learners import NetworkLearner
from fedgauge.learners.learner import Outcome
from fedgauge.sites.simulated import SimulatedSites, is_worth_keeping
from fedgauge.sites.sites import Sites
from fedgauge.training.loop import Runtime

_REGISTRY_LOCK = threading.Lock()
_DATA_KEPT = 2**29
"""Bytes of the federations last used that a receiver holds on to, besides the current one."""
_kept: dict[str, Sites] = {}
_models: WeakValueDictionary[str, nn.Module] = WeakValueDictionary()
"""Those that the kept sites have checked, which they know again only as the same object."""


def parcel(trial: Trial) -> bytes:
    """Everything but the data. The user's code goes along, since no one else could import it."""
    parts = trial.label, trial.learner, trial.scorer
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


def remembered(fingerprint: str, offered: Federation | None) -> Sites | None:
    """The copy that this process has already turned into tensors, or else the one offered."""
    sites = _kept.pop(fingerprint, None) or (SimulatedSites(offered) if offered else None)
    if sites is not None:
        while sum(data_bytes(each.gathered()) for each in _kept.values()) > _DATA_KEPT:
            del _kept[next(iter(_kept))]
        _kept[fingerprint] = sites
    return sites


@contextmanager
def opened(sent: bytes, sites: Sites) -> Iterator[Trial]:
    """The trial, under the sender's numerical settings."""
    (label, learner, scorer), (dtype, precision) = pickle.loads(sent)
    if isinstance(learner, NetworkLearner) and is_worth_keeping(learner.model):
        learner = replace(learner, model=_models.setdefault(digest(learner.model), learner.model))
    torch.set_default_dtype(dtype)
    torch.set_float32_matmul_precision(precision)
    with warnings.catch_warnings():
        # The sender has seen these when it rehearsed the trial.
        warnings.simplefilter("ignore", FedgaugeWarning)
        yield Trial(label, sites, learner, scorer)


def loaded_build() -> str:
    """In a worker, answering this imports all that a trial needs."""
    return BUILD


def run_parcel(
    sent: bytes, key: str, store: TrialStore | None, fingerprint: str, offered: Federation | None
) -> tuple[Outcome, list[str]] | None:
    """In a worker: the outcome and notes for the user, or None if it lacks the data."""
    if (sites := remembered(fingerprint, offered)) is None:
        return None
    notes: list[str] = []
    with opened(sent, sites) as trial:
        return run_and_store(trial, key, store, notes.append, Runtime(threads=1)), notes
