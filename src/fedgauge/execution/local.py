"""Runs trials on this machine: in this process, joined by workers once the work is worth them."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from threadpoolctl import ThreadpoolController

from fedgauge.engines.engine import Engine
from fedgauge.engines.threads import torch_threads
from fedgauge.execution.footprint import allowed_cores, is_large_table, processes_for
from fedgauge.execution.identity import BUILD
from fedgauge.execution.stack import TrialStack, divide
from fedgauge.execution.store import TrialStore, run_and_store
from fedgauge.execution.transport import loaded_build, parcel, run_parcel
from fedgauge.execution.trial import Trial
from fedgauge.execution.watcher import Watcher
from fedgauge.execution.workers import start_up_seconds, start_workers
from fedgauge.learners.learner import Outcome
from fedgauge.training.loop import Runtime

_FEW_CORES = 4
_GLANCE_SECONDS = 0.3
"""Of training, before its pace is trusted."""
_BRIEF_SECONDS = 0.2
"""Trials this short are queued two for each worker, which would else idle while one is sent."""


class LocalBackend:
    def __init__(self, store: TrialStore | None, watcher: Watcher, threads: int | None) -> None:
        self._store, self._watcher = store, watcher
        self.slots = threads or allowed_cores()
        self._waiting: SimpleQueue[Trial | None] = SimpleQueue()
        self._returned: SimpleQueue[tuple[Trial, Outcome | BaseException]] = SimpleQueue()
        self._workers: Any = None
        self._feeders: list[threading.Thread] = []
        self._seconds = self._trials_done = 0.0
        self._start_up = start_up_seconds()
        self._has_explained = False
        self._libraries = ThreadpoolController()

    def run(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, Outcome]]:
        groups, alone = divide(trials)
        for group in groups:
            yield from self._run_stacked(group)
        if alone:
            yield from self._run_apart(alone)

    @contextmanager
    def _one_thread(self) -> Iterator[None]:
        with torch_threads(1), self._libraries.limit(limits=1):
            yield

    def _run_stacked(self, trials: list[Trial]) -> Iterator[tuple[Trial, Outcome]]:
        """A trial that fails is tried alone once the others are stored: it may have lacked room."""
        failed = []
        stack = TrialStack(trials, self._store, self._watcher)
        with self._one_thread(), closing(stack.run()) as outcomes:
            for trial, outcome in outcomes:
                if isinstance(outcome, Outcome):
                    yield trial, outcome
                else:
                    failed.append((trial, _first_line(outcome)))
        for trial, reason in failed:
            yield trial, self._run_here(trial, is_alone=True)
            self._watcher.note(
                f"{trial.label} failed among stacked trials ({reason}), so it ran alone."
            )

    def _run_apart(self, trials: list[Trial]) -> Iterator[tuple[Trial, Outcome]]:
        # Learners without rounds may first have to import a library, which must not come last.
        first, *others = sorted(trials, key=lambda trial: trial.learner.round_budget is not None)
        for trial in others:
            self._waiting.put(trial)
        yield first, self._run_here(first, is_alone=not others)
        for _ in others:
            trial, returned = self._next()
            # If a worker's failure is the trial's own fault, it is raised here with its traceback.
            yield trial, returned if isinstance(returned, Outcome) else self._run_here(trial)
            if isinstance(returned, BaseException) and not self._has_explained:
                self._has_explained = True
                self._watcher.note(
                    f"A worker process could not run {trial.label} ({_first_line(returned)}), so "
                    "such trials run in the main process. Results are the same."
                )

    def _next(self) -> tuple[Trial, Outcome | BaseException | None]:
        """What a worker has returned, or else a trial for this process."""
        while True:
            with suppress(Empty):
                if self._returned.empty() and (trial := self._waiting.get_nowait()):
                    return trial, None
            with suppress(Empty):
                return self._returned.get(timeout=1)  # A timeout lets Ctrl-C in on Windows.

    def _run_here(self, trial: Trial, *, is_alone: bool = False) -> Outcome:
        started = time.perf_counter()

        def on_round(rounds: int) -> None:
            done = rounds / (trial.learner.round_budget or rounds)
            self._watcher.working_on(trial.label, done)
            seconds = self._seconds + time.perf_counter() - started
            self._recruit(trial, seconds, seconds / (self._trials_done + done))

        threads = self.slots if is_alone or not self._workers else 1
        runtime = Runtime(threads, on_round, adapt_engine=_repeatable)
        with self._one_thread():
            outcome = run_and_store(trial, trial.key, self._store, self._watcher.note, runtime)
        self._seconds += time.perf_counter() - started
        self._trials_done += 1
        return outcome

    def _recruit(self, trial: Trial, spent: float, each: float) -> None:
        """Start workers if much is waiting, or if many short stages have added up to much."""
        if self._workers or self.slots == 1 or not (waiting := self._waiting.qsize()):
            return
        # Workers would each copy its rows, and a few threads can share its long rounds instead.
        if self.slots <= _FEW_CORES and is_large_table(trial):
            return
        foreseen = waiting * each if spent > _GLANCE_SECONDS else 0
        if spent < self._start_up and foreseen < 2 * self._start_up:
            return
        self.slots = processes_for(trial, self.slots)
        try:
            self._workers = start_workers(self.slots - 1) if self.slots > 1 else None
        except (OSError, NotImplementedError) as error:  # The system has no semaphores.
            self._watcher.note(f"A worker process could not start: {error}")
            self.slots = 1
        for _ in range((self.slots - 1) * (2 if each < _BRIEF_SECONDS else 1)):
            self._feeders.append(
                threading.Thread(None, self._feed, args=[self._workers], daemon=True)
            )
            self._feeders[-1].start()

    def _feed(self, workers: Any) -> None:
        """A thread for each worker, so that none idles while this process trains."""
        try:
            if workers.submit(loaded_build).result() != BUILD:
                raise RuntimeError("fedgauge's files have changed since this process started")
        except Exception as error:  # It has taken no trial, so the others do them all.
            if self._workers:
                self._watcher.note(f"A worker process could not start: {error}")
            return
        while (trial := self._waiting.get()) is not None:
            try:
                job = (run_parcel, parcel(trial), trial.key, self._store, trial.sites.fingerprint)
                found = workers.submit(*job, None).result()  # Data goes only where it is lacking.
                outcome, notes = found or workers.submit(*job, trial.sites.gathered()).result()
            except BaseException as error:  # The user's code can raise anything, or exit.
                self._returned.put((trial, error))
                if isinstance(error, BrokenExecutor) or not self._workers:
                    return
            else:
                for note in notes:
                    self._watcher.note(note)
                self._returned.put((trial, outcome))

    def close(self) -> None:
        workers, self._workers = self._workers, None
        if workers:
            for _ in self._feeders:
                self._waiting.put(None)
            workers.shutdown(kill_workers=True)
            while self._feeders:
                self._feeders.pop().join(timeout=1)


def _repeatable(engine: Engine) -> Engine:
    """PyTorch's sums depend on the number of threads. Only the fused engine's do not."""
    if engine.name != "fused":
        engine.threads = 1
    return engine


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
