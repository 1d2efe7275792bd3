"""Runs trials on this machine: in this process, joined by workers once the work is worth them."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any

from threadpoolctl import ThreadpoolController

from fedgauge.engines.threads import torch_threads
from fedgauge.execution import executor, stackable
from fedgauge.execution.executor import Executor, Watcher, run_and_store
from fedgauge.execution.footprint import allowed_cores, processes_for
from fedgauge.execution.origins import BUILD
from fedgauge.execution.stack import TrialStack
from fedgauge.execution.store import TrialStore
from fedgauge.execution.transport import parcel
from fedgauge.execution.trial import Trial, TrialResult
from fedgauge.execution.worker import Worker

START_UP_SECONDS = 3.0
"""About what a worker takes to import PyTorch. Meanwhile, this process trains on."""
_GLANCE_SECONDS = 0.3
"""Of training, before its pace is trusted."""


@dataclass(frozen=True)
class _Returned:
    trial: Trial
    result: TrialResult | None
    notes: Sequence[str] = ()
    failure: str = ""


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _same_engine(trial: Trial, other: Trial | None) -> bool:
    if other is None or trial.model is not other.model or trial.federation is not other.federation:
        return False
    return all(trial.settings.get(k) == other.settings.get(k) for k in ("engine", "device", "loss"))


class LocalExecutor(Executor):
    def __init__(self, store: TrialStore | None, watcher: Watcher, threads: int | None) -> None:
        self._store, self._watcher = store, watcher
        self.slots = threads or allowed_cores()
        self._waiting: SimpleQueue[Trial | None] = SimpleQueue()
        self._returned: SimpleQueue[_Returned] = SimpleQueue()
        self._workers: list[Worker] = []
        self._seconds = self._trials_done = 0.0
        self._last_fused: Trial | None = None
        self._has_explained = False

    @cached_property
    def _libraries(self) -> Any:
        return ThreadpoolController()

    def run(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, TrialResult]]:
        groups, alone = stackable.divide(trials)
        for group in groups:
            yield from self._run_stacked(group)
        if alone:
            yield from self._run_apart(alone)

    @contextmanager
    def _one_thread(self) -> Iterator[None]:
        with torch_threads(1), self._libraries.limit(limits=1):
            yield

    def _run_stacked(self, trials: list[Trial]) -> Iterator[tuple[Trial, TrialResult]]:
        """A trial that fails is tried alone once the others are stored: it may have lacked room."""
        failed = []
        stack = TrialStack(trials, self._store, self._watcher)
        with self._one_thread(), closing(stack.run()) as outcomes:
            for trial, outcome in outcomes:
                if isinstance(outcome, TrialResult):
                    yield trial, outcome
                else:
                    failed.append((trial, _first_line(outcome)))
        for trial, reason in failed:
            result = self._run_here(trial, is_alone=True)
            self._watcher.note(
                f"{trial.label} failed among stacked trials ({reason}), so it ran alone."
            )
            yield trial, result

    def _run_apart(self, trials: list[Trial]) -> Iterator[tuple[Trial, TrialResult]]:
        first, *others = trials
        for trial in others:
            self._waiting.put(trial)
        yield first, self._run_here(first, is_alone=not others)
        for _ in others:
            trial, returned = self._next()
            if returned is None:
                yield trial, self._run_here(trial, is_alone=False)
                continue
            for note in returned.notes:
                self._watcher.note(note)
            yield trial, returned.result or self._take_back(returned)

    def _next(self) -> tuple[Trial, _Returned | None]:
        """A worker's outcome, or else a trial for this process."""
        while True:
            with suppress(Empty):
                if self._returned.empty() and (trial := self._waiting.get_nowait()):
                    return trial, None
            with suppress(Empty):
                returned = self._returned.get(timeout=1)  # A timeout lets Ctrl-C in on Windows.
                return returned.trial, returned

    def _take_back(self, failed: _Returned) -> TrialResult:
        """If the fault is the trial's own, it is raised here, with its traceback."""
        result = self._run_here(failed.trial, is_alone=False)
        if not self._has_explained:
            self._watcher.note(
                f"A worker process could not run {failed.trial.label} ({failed.failure}), so "
                "such trials run in the main process. Results are the same."
            )
        self._has_explained = True
        return result

    def _run_here(self, trial: Trial, *, is_alone: bool) -> TrialResult:
        started = time.perf_counter()

        def on_round(rounds: int) -> None:
            done = rounds / trial.settings["rounds"]
            self._watcher.working_on(trial.label, done)
            seconds = self._seconds + time.perf_counter() - started
            self._recruit(trial, seconds, seconds / (self._trials_done + done))

        # PyTorch's sums depend on the number of threads. Only the fused engine's do not.
        has_spare_cores = is_alone or not self._workers
        threads = self.slots if has_spare_cores and _same_engine(trial, self._last_fused) else 1
        store, every, note = self._store, executor.CHECKPOINT_SECONDS, self._watcher.note
        with self._one_thread():
            result = run_and_store(
                trial, trial.key, store, every, note, threads=threads, on_round=on_round
            )
        if result.engine == "fused":
            self._last_fused = trial
        self._seconds += time.perf_counter() - started
        self._trials_done += 1
        return result

    def _recruit(self, trial: Trial, spent: float, each: float) -> None:
        """Start workers if much is waiting, or if many short stages have added up to much."""
        waiting = self._waiting.qsize()
        if len(self._workers) >= min(self.slots - 1, waiting):
            return
        foreseen = waiting * each if spent > _GLANCE_SECONDS else 0
        if spent < START_UP_SECONDS and foreseen < 2 * START_UP_SECONDS:
            return
        self.slots = processes_for(trial, self.slots)
        while len(self._workers) < min(self.slots - 1, waiting):
            try:
                self._workers.append(Worker())
            except (OSError, AssertionError, NotImplementedError) as error:
                # No semaphores, no more processes, or this is itself a daemonic worker.
                self._watcher.note(f"A worker process could not start: {error}")
                self.slots = len(self._workers) + 1
                return
            arguments = (self._workers[-1], self._waiting, self._returned)
            threading.Thread(target=self._feed, args=arguments, daemon=True).start()

    def _feed(
        self, worker: Worker, waiting: SimpleQueue[Trial | None], returned: SimpleQueue[_Returned]
    ) -> None:
        """A thread for each worker, so that none idles while this process trains."""
        try:
            worker.wait_until_ready(BUILD)
        except Exception as error:  # It has taken no trial, so the others do them all.
            if waiting is self._waiting:
                self._watcher.note(f"A worker process could not start: {error}")
            return
        while (trial := waiting.get()) is not None:
            try:
                outcome = worker.run(trial, parcel(trial), self._store, executor.CHECKPOINT_SECONDS)
            except BaseException as error:  # The user's code can raise anything, or exit.
                returned.put(_Returned(trial, None, failure=_first_line(error)))
                if isinstance(error, BrokenExecutor) or waiting is not self._waiting:
                    return
            else:
                returned.put(_Returned(trial, *outcome))

    def close(self) -> None:
        waiting, workers = self._waiting, self._workers
        self._waiting, self._returned, self._workers = SimpleQueue(), SimpleQueue(), []
        for worker in workers:
            waiting.put(None)
            worker.stop()
