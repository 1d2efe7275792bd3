"""Helper processes that each run one trial at a time, on one thread.

They import this file before anything heavy, so that they obey their parent from the start.
"""

import os
import signal
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import psutil
from joblib.externals.loky import ProcessPoolExecutor

if TYPE_CHECKING:
    from fedgauge.data import Federation
    from fedgauge.execution.store import TrialStore
    from fedgauge.execution.trial import Trial
    from fedgauge.learners.learner import Outcome

_ONE_THREAD = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "BLIS", "NUMEXPR")
} | {"VECLIB_MAXIMUM_THREADS": "1"}


class Workers:
    """Loky starts fresh interpreters and, unlike multiprocessing, does not rerun the script."""

    def __init__(self, count: int) -> None:
        self._pool = ProcessPoolExecutor(
            count, initializer=_follow, initargs=(os.getpid(),), env=_ONE_THREAD
        )

    def wait_for_one(self, build: str) -> None:
        if self._pool.submit(_warm_up).result() != build:
            raise RuntimeError("fedgauge's files have changed since this process started")

    def run(
        self, trial: "Trial", sent: bytes, store: "TrialStore | None"
    ) -> tuple["Outcome", list[str]]:
        """The outcome, and notes for the user. The data is sent only if a process lacks it."""
        job = (sent, trial.key, store, trial.sites.fingerprint)
        returned: tuple[Outcome, list[str]] = (
            self._pool.submit(_run, *job, None).result()
            or self._pool.submit(_run, *job, trial.sites.gathered()).result()
        )
        return returned

    def stop(self) -> None:
        self._pool.shutdown(kill_workers=True)


def _follow(parent_id: int) -> None:
    """Leave Ctrl-C to the parent, and end when that does, even if it is killed."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _warm_up() -> str:
    from fedgauge.execution import identity, store, transport  # noqa: F401

    return identity.BUILD


def _run(
    sent: bytes,
    key: str,
    store: "TrialStore | None",
    fingerprint: str,
    federation: "Federation | None",
) -> tuple["Outcome", list[str]] | None:
    from fedgauge.execution.store import run_and_store
    from fedgauge.execution.transport import opened, remembered
    from fedgauge.training.loop import Runtime

    if (sites := remembered(fingerprint, federation)) is None:
        return None
    notes: list[str] = []
    with opened(sent, sites) as trial:
        return run_and_store(trial, key, store, notes.append, Runtime(threads=1)), notes
