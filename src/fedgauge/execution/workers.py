"""Helper processes that each run one trial at a time, on one thread.

They import this file before anything heavy, so that they obey their parent from the start.
"""

import os
import signal
import threading
import time
from contextlib import suppress
from typing import Any

import psutil
from joblib.externals.loky import ProcessPoolExecutor

_ONE_THREAD = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "BLIS", "NUMEXPR")
} | {"VECLIB_MAXIMUM_THREADS": "1"}


def start_workers(count: int) -> Any:
    """Loky starts fresh interpreters and, unlike multiprocessing, does not rerun the script."""
    return ProcessPoolExecutor(count, initializer=_follow, initargs=(os.getpid(),), env=_ONE_THREAD)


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
