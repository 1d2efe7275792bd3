"""Procedures that ask for trials in stages, and leave running them to someone else.

A plan yields the trials it needs next and is sent their results. Plans joined with `together`
yield their stages as one list, so a runner sees everything that could run at once.
"""

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from fedgauge.execution.trial import Trial, TrialResult

T = TypeVar("T")
Item = TypeVar("Item")
Plan = Generator[list[Trial], list[TrialResult], T]


def together(step: Callable[[Item], Plan[T]], items: Iterable[Item]) -> Plan[list[T]]:
    """The plan `step(item)` for each item, side by side.

    It takes a function rather than ready plans. A plan starts late, so one made in a loop would
    see the last value of the loop's variables.
    """
    started = [step(item) for item in items]
    returned: dict[int, T] = {}
    waiting: dict[int, list[Trial]] = {}

    def resume(number: int, results: list[TrialResult] | None) -> None:
        plan = started[number]
        try:
            waiting[number] = next(plan) if results is None else plan.send(results)
        except StopIteration as stop:
            returned[number] = stop.value

    for number in range(len(started)):
        resume(number, None)
    while waiting:
        stage = list(waiting.items())
        waiting.clear()
        results = iter((yield [trial for _, trials in stage for trial in trials]))
        for number, trials in stage:
            resume(number, [next(results) for _ in trials])
    return [returned[number] for number in range(len(started))]


def observed(plan: Plan[T], see: Callable[[Trial, TrialResult], None]) -> Plan[T]:
    """The same plan, showing `see` each result on its way back."""
    try:
        trials = next(plan)
        while True:
            results = yield trials
            for trial, result in zip(trials, results, strict=True):
                see(trial, result)
            trials = plan.send(results)
    except StopIteration as stop:
        outcome: T = stop.value
        return outcome


def carry_out(plan: Plan[T], run: Callable[[list[Trial]], list[TrialResult]]) -> T:
    try:
        trials = next(plan)
        while True:
            trials = plan.send(run(trials))
    except StopIteration as stop:
        result: T = stop.value
        return result
