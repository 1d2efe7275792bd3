"""A helper process that runs one trial at a time, on one thread.

The process imports this file before anything heavy, so that it obeys its parent from the start.
"""

import os
import signal
import threading
import time
from typing import TYPE_CHECKING

from joblib.externals.loky import ProcessPoolExecutor

if TYPE_CHECKING:
    from fedgauge.data import Federation
    from fedgauge.execution.store import TrialStore
    from fedgauge.execution.trial import Trial, TrialResult

_ONE_THREAD = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "BLIS", "NUMEXPR")
} | {"VECLIB_MAXIMUM_THREADS": "1"}


class Worker:
    """Loky starts a fresh interpreter and, unlike multiprocessing, does not rerun the script."""

    def __init__(self) -> None:
        self._process = ProcessPoolExecutor(
            1, initializer=_follow, initargs=(os.getpid(),), env=_ONE_THREAD
        )
        self._started = self._process.submit(_warm_up)

    def wait_until_ready(self, build: str) -> None:
        if self._started.result() != build:
            raise RuntimeError("fedgauge's files have changed since this process started")

    def run(
        self, trial: "Trial", sent: bytes, store: "TrialStore | None", every: float
    ) -> tuple["TrialResult", list[str]]:
        """The result, and notes for the user. The data is sent only if the process lacks it."""
        job = (sent, trial.key, store, every, trial.federation.fingerprint)
        outcome: tuple[TrialResult, list[str]] = (
            self._process.submit(_run, *job, None).result()
            or self._process.submit(_run, *job, trial.federation).result()
        )
        return outcome

    def stop(self) -> None:
        self._process.shutdown(kill_workers=True)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when that does, even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent or os.name != "posix":
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _warm_up() -> str:
    import pandas  # noqa: F401

    from fedgauge.execution import executor, origins, transport  # noqa: F401

    return origins.BUILD


def _run(
    sent: bytes,
    key: str,
    store: "TrialStore | None",
    every: float,
    fingerprint: str,
    federation: "Federation | None",
) -> tuple["TrialResult", list[str]] | None:
    from fedgauge.execution.executor import run_and_store
    from fedgauge.execution.transport import opened, remembered

    if (federation := remembered(fingerprint, federation)) is None:
        return None
    notes: list[str] = []
    with opened(sent, federation) as trial:
        return run_and_store(trial, key, store, every, notes.append, threads=1), notes
