"""The progress bar of the commands that train."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from fedgauge._words import printable
from fedgauge.cli.terminal import console
from fedgauge.execution.watcher import Watcher


class _Bar(Watcher):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = progress.add_task("", total=None)
        self._expected = self._finished = 0

    def expect(self, trials: int) -> None:
        self._expected += trials

    def working_on(self, label: str, done: float) -> None:
        total = max(self._expected, self._finished + 1) if self._expected else None
        self._progress.update(
            self._task, description=printable(label), completed=self._finished + done, total=total
        )

    def finished_trial(self) -> None:
        self._finished += 1

    def note(self, message: str) -> None:
        self._progress.console.print(printable(message), soft_wrap=True)


@contextmanager
def progress_bar() -> Iterator[Watcher]:
    """On standard error, and only if that is a terminal."""
    errors = console(stderr=True)
    label = TextColumn("{task.description:<16}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns,
        console=errors,
        transient=True,
        disable=not errors.is_terminal,
        refresh_per_second=4,
    ) as progress:
        bar = _Bar(progress)
        try:
            yield bar
        except KeyboardInterrupt:
            bar.note("Interrupted. Finished trials are kept; repeat the command to resume.")
            raise
