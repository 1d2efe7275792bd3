"""Helper processes that each run one trial at a time, on one thread."""

import os
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

from fedgauge._forking import Forks, can_fork, follow

_ONE_THREAD = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "BLIS", "NUMEXPR")
} | {"VECLIB_MAXIMUM_THREADS": "1"}


def start_up_seconds() -> float:
    """About what a worker costs. A fresh interpreter has to import PyTorch."""
    return 0.15 if can_fork() else 3.0


def start_workers(count: int) -> Any:
    """Loky starts fresh interpreters and, unlike multiprocessing, does not rerun the script."""
    if can_fork():
        return Forks(count)
    return ProcessPoolExecutor(count, initializer=follow, initargs=(os.getpid(),), env=_ONE_THREAD)
