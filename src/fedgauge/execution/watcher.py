"""How a running comparison tells of its progress."""


class Watcher:
    """This one ignores it."""

    def expect(self, trials: int) -> None:
        """About this many more trials will be asked for."""

    def working_on(self, label: str, done: float) -> None:
        """`done` is the finished part of the current trial, summed if several are stacked."""

    def finished_trial(self) -> None: ...

    def note(self, message: str) -> None: ...
