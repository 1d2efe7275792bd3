"""Lets an ordinary function pause in mid-call to ask a question, as a generator does."""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any


class _Abandoned(BaseException):
    """Not an Exception, so that the user's code does not catch it."""


class Turns:
    """`work` has a thread, but runs only while its owner waits in `resume`.

    So nothing runs at once, and the order of events is the owner's alone to decide.
    """

    def __init__(self, work: "Callable[[Turns], Any]") -> None:
        self.question: Any = None
        """What it waits for; None before its first turn and after its last."""
        self.ending: Any = None
        """What `work` returned or raised."""
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._pauses: SimpleQueue[None] = SimpleQueue()
        self._is_abandoned = False
        self._thread = threading.Thread(
            target=copy_context().run, args=(self._run, work), name="fedgauge-trial", daemon=True
        )
        self._thread.start()

    def resume(self, answer: Any = None) -> None:
        """Run it until it asks again or ends. An exception is raised where it asked."""
        self.question = None
        self._answers.put(answer)
        while True:
            with suppress(Empty):
                return self._pauses.get(timeout=1)  # A timeout lets Ctrl-C in on Windows.

    def abandon(self) -> None:
        """Unwind it from its next `ask` or `stop_if_abandoned`, and wait for that."""
        self._is_abandoned = True
        self._answers.put(None)
        self._thread.join()

    def ask(self, question: Any) -> Any:
        """For `work` to call."""
        self.stop_if_abandoned()
        self.question = question
        self._pauses.put(None)
        return self._wait()

    def stop_if_abandoned(self) -> None:
        if self._is_abandoned:
            raise _Abandoned

    def _wait(self) -> Any:
        answer = self._answers.get()
        self.stop_if_abandoned()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _run(self, work: "Callable[[Turns], Any]") -> None:
        try:
            self._wait()
            self.ending = work(self)
        except BaseException as error:  # The owner decides what it means.
            self.ending = error
        finally:
            self._pauses.put(None)
