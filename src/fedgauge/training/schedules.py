"""Learning-rate schedules. The rate is constant within a round."""

import math
from dataclasses import dataclass

from fedgauge.errors import check_choice
from fedgauge.settings import Schedule

SCHEDULES: dict[str, Schedule] = {
    "constant": lambda done, rounds: 1.0,
    "linear": lambda done, rounds: 1 - done / rounds,
    "cosine": lambda done, rounds: (1 + math.cos(math.pi * done / rounds)) / 2,
    "inverse_sqrt": lambda done, rounds: 1 / math.sqrt(1 + done),
}


def resolve_schedule(schedule: str | Schedule) -> Schedule:
    if callable(schedule):
        return schedule
    check_choice("lr_schedule", schedule, SCHEDULES)
    return SCHEDULES[schedule]


@dataclass(frozen=True)
class CutShort:
    """The beginning of a longer run's schedule, rather than all of it compressed."""

    schedule: str | Schedule
    rounds: int

    def __call__(self, done: int, rounds: int) -> float:
        return resolve_schedule(self.schedule)(done, self.rounds)
