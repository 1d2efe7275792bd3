"""What runs the trials that the store lacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fedgauge.execution.store import TrialStore
from fedgauge.execution.trial import Trial, TrialResult, run_trial
from fedgauge.training.checkpoint import Checkpointer

CHECKPOINT_SECONDS = 30.0


class Watcher:
    """Told how a study is getting on. This one ignores it."""

    def expect(self, trials: int) -> None:
        """About this many more trials will be asked for."""

    def working_on(self, label: str, done: float) -> None:
        """`done` is the finished part of the current trial, summed if several are stacked."""

    def finished_trial(self) -> None: ...

    def note(self, message: str) -> None: ...


class Executor(ABC):
    slots: int
    """How many trials can run at once."""

    @abstractmethod
    def run(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, TrialResult]]:
        """In the order in which they finish. Each is stored before it is yielded."""

    @abstractmethod
    def close(self) -> None:
        """Abandon what is running, and release the processes."""


def run_resumable(trial: Trial, checkpointer: Checkpointer, **options: Any) -> TrialResult:
    result = run_trial(trial, _checkpointer=checkpointer, **options)
    return replace(result, seconds=result.seconds + checkpointer.earlier_seconds)


def run_and_store(
    trial: Trial,
    key: str,
    store: TrialStore | None,
    every: float,
    report: Callable[[str], None],
    **options: Any,
) -> TrialResult:
    """From the trial's checkpoint if it has one, saving another `every` so many seconds."""
    if store is None:
        return run_trial(trial, **options)
    save = partial(store.put_checkpoint, key)
    checkpointer = Checkpointer(save, every, store.get_checkpoint(key, report))
    result = run_resumable(trial, checkpointer, **options)
    store.put(key, result)
    return result
