"""Saves a run between two rounds, and continues it as if it had never stopped."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from fedgauge.algorithms.core import Shared
from fedgauge.switch.rule import Rule, Situation, Watch
from fedgauge.training.checkpoint_format import Packed, pack, unpack
from fedgauge.training.history import History
from fedgauge.training.rounds import Progress

_LARGEST_STATE = 2**30
"""Bytes. A checkpoint passes through memory, which larger client state was meant to spare."""
_TRAINING_PER_SAVE = 20
"""Training goes on at least this many times as long as the last save took."""
_COUNTERS = [each.name for each in fields(Progress) if each.name not in ("server", "store")]


@dataclass
class Checkpointer:
    save: Callable[[Packed], None]
    every: float
    """Seconds."""
    resume_from: Packed | None = None
    earlier_seconds: float = 0.0
    """What the run had taken before it was resumed."""
    _started: float = field(default_factory=time.monotonic)
    _due: float = 0.0

    def restore(self, start: Progress, history: History, watch: Watch) -> tuple[Progress, Progress]:
        """The latest progress and the rule's best. `history` and `watch` are changed in place."""
        self._due = time.monotonic() + self.every
        if self.resume_from is None:
            return start, start
        state = unpack(self.resume_from, start.server.model.device)
        self.resume_from, self.earlier_seconds = None, state["seconds"]
        history.records, history.best = state["history"]
        vars(watch).update(state["watch"])
        best = state["best"] and _restored(start.snapshot(), state["best"])
        progress = _restored(start, state["progress"])
        return progress, best or progress

    def after_round(
        self, progress: Progress, best: Progress, history: History, watch: Watch
    ) -> None:
        now = time.monotonic()
        if now < self._due or _state_bytes(progress) > _LARGEST_STATE:
            return
        state = {
            "seconds": self.earlier_seconds + now - self._started,
            "progress": _described(progress),
            "best": None if best is progress else _described(best),
            "history": (history.records, history.best),
            "watch": {k: v for k, v in vars(watch).items() if not isinstance(v, Rule | Situation)},
        }
        self.save(pack(state))
        saved = time.monotonic()
        self._due = saved + max(self.every, _TRAINING_PER_SAVE * (saved - now))


def _state_bytes(progress: Progress) -> int:
    return progress.store.bytes_per_client * int(np.count_nonzero(progress.store.rounds_trained))


def _described(progress: Progress) -> dict[str, Any]:
    store = progress.store
    trained = np.flatnonzero(store.rounds_trained)
    return {
        "counters": {name: getattr(progress, name) for name in _COUNTERS},
        "server": progress.server.tensors,
        "rounds_trained": store.rounds_trained,
        "clients": {name: store.read(name, trained) for name in store.initial if len(trained)},
    }


def _restored(start: Progress, state: dict[str, Any]) -> Progress:
    start.store.rounds_trained[:] = state["rounds_trained"]
    for name, values in state["clients"].items():
        start.store.write(name, np.flatnonzero(state["rounds_trained"]), values)
    return replace(start, server=Shared(**state["server"]), **state["counters"])
