"""Runs trials on a Ray cluster. Only this process touches the result folder."""

import logging
import os
import socket
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from threadpoolctl import threadpool_limits

from fedgauge._words import counted
from fedgauge.data import Federation
from fedgauge.errors import FedgaugeError
from fedgauge.execution import store as stores
from fedgauge.execution.identity import BUILD
from fedgauge.execution.store import TrialStore
from fedgauge.execution.transport import opened, parcel, remembered
from fedgauge.execution.trial import Trial
from fedgauge.execution.watcher import Watcher
from fedgauge.learners import NetworkLearner
from fedgauge.learners.learner import Outcome
from fedgauge.sites.sites import Sites
from fedgauge.training.checkpoint import Checkpointer
from fedgauge.training.checkpoint_format import Packed
from fedgauge.training.loop import Runtime

_RETRIES = 5
"""Of a task whose process or node died."""


class RayBackend:
    """A long trial runs as a series of tasks, each of which brings a checkpoint home."""

    def __init__(
        self, store: TrialStore | None, watcher: Watcher, threads: int | None, address: str
    ) -> None:
        try:
            import ray
        except ImportError as error:
            raise FedgaugeError("Ray is not installed; pip install 'fedgauge[ray]'") from error
        self._store, self._watcher, self._threads = store, watcher, threads
        self._data: WeakKeyDictionary[Sites, Any] = WeakKeyDictionary()
        self._ray: Any = ray
        self._task = ray.remote(num_cpus=1, max_retries=_RETRIES)(_advance)
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            self._connect(address)
        cores = self._count("CPU")
        watcher.note(f"Using a Ray cluster with {counted(cores, 'core')}.")
        self.slots = threads or max(1, cores)

    def _connect(self, address: str) -> None:
        quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        if address != "auto":
            _check_reachable(address)
        try:
            self._ray.init(address, **quiet)
        except (ConnectionError, RuntimeError, ValueError, ImportError) as error:
            if address != "auto" or not isinstance(error, ConnectionError):
                raise FedgaugeError(f"cannot use Ray at {address!r}: {error}") from error
            self._watcher.note("No Ray cluster is running, so one is started on this machine.")
            self._ray.init("local", num_cpus=self._threads, include_dashboard=False, **quiet)

    def _count(self, resource: str) -> int:
        return int(self._ray.cluster_resources().get(resource, 0))

    def run(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, Outcome]]:
        store, waiting = self._store, deque(trials)
        running: dict[Any, Trial] = {}
        # Asking for more than fits keeps cores busy, and lets a cluster that can grow do so.
        at_once = self._threads or 2 * max(self.slots, self._count("CPU"))
        try:
            while waiting or running:
                while waiting and len(running) < at_once:
                    trial = waiting.popleft()
                    saved = store.get_checkpoint(trial.key, self._watcher.note) if store else None
                    running[self._submit(trial, saved)] = trial
                (ready,), _ = self._ray.wait(list(running))
                trial = running.pop(ready)
                outcome = self._fetch(ready, trial)
                self._watcher.working_on(trial.label, 0)
                if isinstance(outcome, Packed):
                    if store:
                        store.put_checkpoint(trial.key, outcome)
                    running[self._submit(trial, outcome)] = trial
                    continue
                if store:
                    store.put(trial.key, outcome)
                yield trial, outcome
        finally:
            for abandoned in running if self._ray.is_initialized() else ():
                self._ray.cancel(abandoned, force=True)

    def _submit(self, trial: Trial, saved: Packed | None) -> Any:
        try:
            sent = parcel(trial)
        except Exception as error:  # The user's objects can raise anything when pickled.
            raise FedgaugeError(
                f"{trial.label} cannot be sent to Ray: {error}. Keep open files and locks out of "
                "models, algorithms and losses, or run without Ray"
            ) from error
        if trial.sites not in self._data:
            self._data[trial.sites] = self._ray.put(trial.sites.gathered())
        task, learner = self._task, trial.learner
        if isinstance(learner, NetworkLearner) and str(learner.settings.device).startswith("cuda"):
            if not self._count("GPU"):
                raise FedgaugeError('device is "cuda", but the Ray cluster has no GPU')
            task = task.options(num_gpus=1)
        data, every = self._data[trial.sites], stores.CHECKPOINT_SECONDS
        return task.remote(BUILD, sent, data, saved, every)

    def _fetch(self, ready: Any, trial: Trial) -> Outcome | Packed:
        try:
            outcome: Outcome | Packed = self._ray.get(ready)
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            if isinstance(cause, FedgaugeError):
                raise cause from None
            reason = f"{type(cause).__name__}: {cause}".strip().splitlines()[-1]
            raise FedgaugeError(
                f"{trial.label} failed on the Ray cluster ({reason}). Every node needs fedgauge "
                "and the packages that your code imports. Finished trials are kept"
            ) from error
        return outcome

    def close(self) -> None:
        self._data.clear()
        if self._owns_connection:
            self._ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise FedgaugeError(f"Ray's address must be 'auto' or HOST:PORT, not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise FedgaugeError(
            f"no Ray cluster answers at {address} ({error}); start one with 'ray start --head'"
        ) from error


class _PausedError(Exception):
    """Carries a checkpoint out of the round loop."""


def _advance(
    build: str, sent: bytes, federation: Federation, saved: Packed | None, every: float
) -> Outcome | Packed:
    """On a node: train until the trial ends or a checkpoint is due."""

    def pause(checkpoint: Packed) -> None:
        raise _PausedError(checkpoint)

    if build != BUILD:
        raise FedgaugeError(
            f"the Ray node {socket.gethostname()} has fedgauge {BUILD}, but this machine has "
            f"{build}; install the same one everywhere"
        )
    sites = remembered(federation.fingerprint, federation)
    assert sites is not None
    with opened(sent, sites) as trial, threadpool_limits(1):
        try:
            return trial.run(Runtime(threads=1, checkpointer=Checkpointer(pause, every, saved)))
        except _PausedError as paused:
            checkpoint: Packed = paused.args[0]
            return checkpoint
