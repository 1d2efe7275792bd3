"""The cores and the memory that a study may use, and what it takes."""

import sys

import joblib
import psutil
import torch

from fedgauge.data import Federation
from fedgauge.engines.allocation import total_memory
from fedgauge.engines.threads import default_threads
from fedgauge.execution.trial import Trial
from fedgauge.learners import NetworkLearner
from fedgauge.sites.simulated import SimulatedSites

_USABLE_MEMORY = 0.7
LARGE_TABLE = 50_000
"""Rows."""


def allowed_cores() -> int:
    """Joblib's count also obeys a container's quota."""
    return min(default_threads(), int(joblib.cpu_count()))


def device_of(trial: Trial) -> torch.device:
    if not isinstance(trial.learner, NetworkLearner) or not isinstance(trial.sites, SimulatedSites):
        return torch.device("cpu")
    return trial.sites.device_for(trial.learner.model, trial.learner.settings)


def processes_for(trial: Trial, cores: int) -> int:
    """How many processes like this one, which has been running such trials, fit side by side."""
    if device_of(trial).type != "cpu":
        return 1
    each, total = peak_memory(), total_memory(torch.device("cpu"))
    return max(1, min(cores, int(_USABLE_MEMORY * total / each)))


def is_large_table(trial: Trial) -> bool:
    federation = trial.sites.gathered()
    return federation.origin.preprocessing is not None and federation.rows > LARGE_TABLE


def peak_memory() -> int:
    """Of this process so far, in bytes."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def data_bytes(federation: Federation) -> int:
    own = sum(split.x.nbytes + split.y.nbytes for split in federation.parts.values())
    return own + (data_bytes(federation.unseen) if federation.unseen else 0)
