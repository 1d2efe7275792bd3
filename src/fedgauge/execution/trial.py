"""Trials, and plans, which ask for trials in stages and leave running them to someone else.

A plan yields the trials it needs next and is sent their outcomes. Plans joined with `together`
yield their stages as one list, so a runner sees everything that could run at once.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar, cast

from fedgauge.execution.identity import digest
from fedgauge.learners import Learner
from fedgauge.learners.learner import Outcome
from fedgauge.scoring.metrics import Scorer
from fedgauge.sites.sites import Sites
from fedgauge.training.loop import Runtime


@dataclass(frozen=True, eq=False)
class Trial:
    """One learner, to be fitted to one set of sites and scored."""

    label: str
    sites: Sites
    learner: Learner
    scorer: Scorer

    @cached_property
    def key(self) -> str:
        """Equal for trials that must have the same outcome."""
        return digest([self.sites.fingerprint, self.learner, self.scorer])

    def run(self, runtime: Runtime) -> Outcome:
        started = time.perf_counter()
        fitted = self.learner.fit_under(self.sites, replace(runtime, chooser=self.scorer))
        outcome = fitted.outcome(self.sites, self.scorer)
        earlier = runtime.checkpointer.earlier_seconds if runtime.checkpointer else 0
        return replace(outcome, seconds=earlier + time.perf_counter() - started)


T = TypeVar("T")
Item = TypeVar("Item")
Plan = Generator[list[Trial], list[Outcome], T]


def together(
    step: Callable[[Item], Plan[T]], items: Iterable[Item], at_once: float = math.inf
) -> Plan[list[T]]:
    """The plan `step(item)` for each item, side by side.

    It takes a function rather than ready plans. A plan starts late, so one made in a loop would
    see the last value of the loop's variables.
    """
    unstarted = deque(enumerate(items))
    waiting: deque[tuple[int, Plan[T], list[Trial]]] = deque()
    returned: dict[int, T] = {}

    def resume(number: int, plan: Plan[T], outcomes: list[Outcome] | None) -> None:
        try:
            waiting.append((number, plan, next(plan) if outcomes is None else plan.send(outcomes)))
        except StopIteration as stop:
            returned[number] = stop.value

    while unstarted or waiting:
        if unstarted and len(waiting) < at_once:
            number, item = unstarted.popleft()
            resume(number, step(item), None)
            continue
        outcomes = iter((yield [trial for _, _, trials in waiting for trial in trials]))
        for _ in range(len(waiting)):
            number, plan, trials = waiting.popleft()
            resume(number, plan, [next(outcomes) for _ in trials])
    return [returned[number] for number in sorted(returned)]


def carry_out(plan: Plan[T], run: Callable[[list[Trial]], list[Outcome]]) -> T:
    try:
        trials = next(plan)
        while True:
            trials = plan.send(run(trials))
    except StopIteration as stop:
        return cast(T, stop.value)
