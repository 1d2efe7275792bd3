"""What a study would take: its plan is followed with made-up outcomes, and a few rounds timed."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from fedgauge.execution.footprint import data_bytes, peak_memory, processes_for
from fedgauge.execution.store import TrialStore
from fedgauge.execution.trial import Trial, carry_out
from fedgauge.execution.workers import start_up_seconds
from fedgauge.learners import NetworkLearner
from fedgauge.learners.learner import ModelScore, Outcome
from fedgauge.learners.network import StoppedError
from fedgauge.scoring.predictions import MODELS
from fedgauge.selection.procedure import Procedure
from fedgauge.training.loop import Runtime

_MOST_ROUNDS_TIMED = 8
_SECONDS_TIMED = 0.2
# What cannot be timed before there are results, as measured on one AMD EPYC core.
_STATISTICS_SECONDS = 0.6
_REPORT_SECONDS = 2.0
_FINAL_RUNS = 2


@dataclass(frozen=True)
class Estimate:
    points: int
    trials: int
    finished_trials: int
    """Those found in the result folder."""
    processes: int
    seconds: float
    """Of the whole command, from start-up to the report."""
    memory_bytes: int


@dataclass(frozen=True)
class _Pace:
    evaluation: float
    """Of a run without any round, which sets up and evaluates once."""
    round: float = 0.0
    state_bytes: int = 0


class Estimator:
    """Takes one point at a time, so that their data need not be in memory together."""

    def __init__(self, store: TrialStore, cores: int) -> None:
        self._store, self._processes = store, cores
        self._paces: dict[str, _Pace] = {}
        self._seconds: dict[str, float | None] = {}
        """Of each distinct trial; None if it is finished."""
        self._points = self._largest_data = 0
        self._closing = self._own_seconds = 0.0

    def add(self, procedure: Procedure, *, saves_models: bool) -> None:
        began = time.process_time()
        carry_out(procedure.plan(), lambda trials: [self._outcome(trial) for trial in trials])
        self._points += 1
        self._largest_data = max(self._largest_data, data_bytes(procedure.design.federation))
        typical = float(np.mean([each or 0 for each in self._seconds.values()]))
        self._closing += _STATISTICS_SECONDS + saves_models * _FINAL_RUNS * typical
        self._own_seconds += time.process_time() - began

    def total(self) -> Estimate:
        waiting = [each for each in self._seconds.values() if each is not None]
        alone = min(sum(waiting), 2 * start_up_seconds() + max(waiting, default=0))
        training = alone + (sum(waiting) - alone) / self._processes
        # This process has imported, loaded and rehearsed just as the real one will.
        start_up = time.process_time() - self._own_seconds
        state = max((pace.state_bytes for pace in self._paces.values()), default=0)
        return Estimate(
            points=self._points,
            trials=len(self._seconds),
            finished_trials=len(self._seconds) - len(waiting),
            processes=self._processes,
            seconds=round(start_up + training + self._closing + _REPORT_SECONDS, 1),
            memory_bytes=self._processes * (peak_memory() + state + self._largest_data),
        )

    def _outcome(self, trial: Trial) -> Outcome:
        if stored := self._store.get(trial.key, lambda note: None):
            self._seconds[trial.key] = None
            return stored
        self._processes = processes_for(trial, self._processes)
        self._seconds[trial.key] = self._foresee(trial)
        learner = trial.learner
        scored = ModelScore(learner.round_budget or 1, None, None, 0.0, None, 0.0)
        if not isinstance(learner, NetworkLearner):
            return Outcome(dict.fromkeys(MODELS, scored))
        models = MODELS if learner.algorithm.has_global_model else MODELS[1:]
        curve = None if learner.curve_rules is None else {"rounds": [0, 1]}
        return Outcome(dict.fromkeys(models, scored), switch_curve=curve)

    def _foresee(self, trial: Trial) -> float:
        learner, about = trial.learner, trial.sites.about
        # Points whose data differs only in its values cost the same.
        likeness: list[object] = [trial.label, about.input_shape, about.training_rows.tobytes()]
        rounds, evaluations = 0, 1
        if isinstance(learner, NetworkLearner):
            own, rounds = learner.settings, learner.round_budget
            evaluations = math.ceil(rounds / own.evaluate_every) if own.evaluate_every else 1
            likeness += [learner.model, own.local_epochs, own.local_steps, own.batch_size]
            likeness += [own.participation, own.personalization, own.engine]
        if (key := repr(likeness)) not in self._paces:
            self._paces[key] = _measure(trial)
        return rounds * self._paces[key].round + evaluations * self._paces[key].evaluation


def _measure(trial: Trial) -> _Pace:
    if not isinstance(learner := trial.learner, NetworkLearner):
        return _Pace(trial.run(Runtime(threads=1)).seconds)
    times = [time.perf_counter()]

    def on_round(done: int) -> None:
        times.append(time.perf_counter())
        if done == _MOST_ROUNDS_TIMED or (done > 1 and times[-1] - times[1] > _SECONDS_TIMED):
            raise StoppedError

    plain = learner.changed(switch=None, evaluate_every=None)
    with suppress(StoppedError):
        plain.fit_under(trial.sites, Runtime(1, on_round))
    first, *later = np.diff(times).tolist()
    for _ in range(2):  # The first evaluation loads code that later ones reuse.
        began = time.perf_counter()
        run = plain.changed(rounds=0).fit_under(trial.sites, Runtime(1)).run
    state = run._progress.store.bytes_per_client * len(trial.sites.about.clients)
    return _Pace(time.perf_counter() - began, float(np.median(later or first)), state)
