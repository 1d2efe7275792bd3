"""Helper processes that are copies of this one, and so have nothing to import."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import psutil

Item = TypeVar("Item")
Found = TypeVar("Found")

_inherited: list[Any] = []
_despite_threads = partial(warnings.catch_warnings, action="ignore", category=DeprecationWarning)


def can_fork() -> bool:
    """A copy has no other thread, so none may hold a lock. It cannot use a GPU's driver either."""
    torch = sys.modules.get("torch")
    others = [each for each in threading.enumerate() if each is not threading.main_thread()]
    return (
        sys.platform == "linux"
        and all(t.name.startswith("fedgauge_") or t.__module__ == "rich.live" for t in others)
        and not multiprocessing.current_process().daemon
        and not (torch and torch.accelerator.is_available())
    )


def follow(parent_id: int) -> None:
    """Leave Ctrl-C to the parent, and end when that does, even if it is killed."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _begin(parent_id: int, *inherited: Any) -> None:
    follow(parent_id)
    gc.freeze()  # Collecting what was inherited would copy its memory.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads are gone, and would be waited for.
        torch.set_grad_enabled(True)
    # The progress bar's thread may have been writing to the old streams.
    sys.stdout, sys.stderr = (open(n, "w", 1, closefd=False) for n in (1, 2))  # noqa: SIM115
    _inherited[:] = inherited


class Forks(ProcessPoolExecutor):
    def __init__(self, count: int, *inherited: Any) -> None:
        context = multiprocessing.get_context("fork")
        super().__init__(count, context, partial(_begin, os.getpid(), *inherited))
        try:
            with _despite_threads():
                self.submit(int)  # Forks now, and not later from another thread.
        except BaseException:
            self.shutdown()  # Python would wait at its exit for the copies already made.
            raise
        # With the copies' ends open here, the rest of a killed one's message is awaited for ever.
        self._call_queue._reader.close()  # type: ignore[attr-defined]
        self._result_queue._writer.close()  # type: ignore[attr-defined]

    def shutdown(self, wait: bool = True, **_: bool) -> None:
        """Without finishing what runs."""
        for process in list((self._processes or {}).values()):
            process.kill()
            process.join()
        super().shutdown(wait, cancel_futures=True)


def forked_map(function: Callable[[Item], Found], items: Sequence[Item], cores: int) -> list[Found]:
    """Only the results are pickled."""
    if (count := min(cores, len(items))) > 1 and can_fork():
        # The system may lack the memory or the semaphores, or kill a copy.
        with suppress(OSError, RuntimeError), Forks(count, function, items) as forks:
            # After an error `map` cancels the rest, on which Python 3.11's pool then trips.
            futures = [forks.submit(_apply, place) for place in range(len(items))]
            return [future.result() for future in futures]
    return list(map(function, items))


def _apply(place: int) -> Any:
    function, items = _inherited
    return function(items[place])


@contextmanager
def forked_ahead(
    function: Callable[..., Found], prepare: Callable[[], object]
) -> Iterator[Callable[..., Found]]:
    """`function`, whose first call goes to a copy that runs `prepare` in the meantime.

    If that fails, the call is made here. `Forks` cannot serve: its threads bar further forks.
    """
    ours, theirs = multiprocessing.Pipe()

    def serve() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        ours.close()  # So that the wait ends if the parent is killed.
        with suppress(Exception):
            gc.disable()  # It lives for one call.
            prepare()
            theirs.send(function(*theirs.recv()))

    def call(*arguments: Any) -> Any:
        with suppress(OSError, EOFError):
            ours.send(arguments)
            return ours.recv()
        return function(*arguments)

    with ours, ExitStack() as ending:
        with theirs, suppress(OSError), _despite_threads():
            if can_fork():
                (copy := multiprocessing.get_context("fork").Process(target=serve)).start()
                ending.callback(copy.join)
                ending.callback(copy.kill)
        yield call
