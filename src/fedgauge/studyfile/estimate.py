"""What a study would take, judged by a few rounds of each algorithm."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from fedgauge.execution.footprint import data_bytes, peak_memory, points_at_once, processes_for
from fedgauge.execution.identity import digest
from fedgauge.execution.local import START_UP_SECONDS
from fedgauge.execution.plan import carry_out
from fedgauge.execution.store import TrialStore
from fedgauge.execution.trial import Trial, TrialResult
from fedgauge.selection import halving
from fedgauge.selection.search import Search
from fedgauge.selection.selection import curve_interval
from fedgauge.studyfile.execute import Prepared

_MOST_ROUNDS_TIMED = 8
_SECONDS_TIMED = 0.2
# What cannot be timed before there are results, as measured on one AMD EPYC core.
_STATISTICS_SECONDS = 0.6
_REPORT_SECONDS = 2.0
_STORING_SECONDS = 0.003


@dataclass(frozen=True)
class Estimate:
    points: int
    trials: int
    finished_trials: int
    """Those found in the result folder. Trials that depend on unfinished ones are not sought."""
    processes: int
    seconds: float
    """Of the whole command, from start-up to the report."""
    memory_bytes: int | None


class _StopError(Exception):
    """Ends a run or a plan that was started only to look at it."""


@dataclass(frozen=True)
class _Pace:
    start: float
    round: float
    evaluation: float
    state_bytes: int

    def seconds(self, rounds: float, evaluate_every: float) -> float:
        evaluations = max(1, math.ceil(rounds / evaluate_every))
        return self.start + rounds * self.round + evaluations * self.evaluation + _STORING_SECONDS


@dataclass(frozen=True)
class _Work:
    seconds: float
    in_sequence: float
    """What it would still take with any number of processes."""


class Estimator:
    """Takes one point at a time, so that their data need not be in memory together."""

    def __init__(self, store: TrialStore | None, cores: int) -> None:
        self._store, self._processes = store, cores
        self._paces: dict[str, _Pace] = {}
        self._points = self._trials = self._finished = self._largest_data = 0
        self._searches = 1
        self._seconds = self._in_sequence = self._final_models = self._own_seconds = 0.0

    def add(self, prepared: Prepared, *, saves_models: bool) -> None:
        began = time.process_time()
        finished = min(self._count_finished(prepared), prepared.trials)
        timed = [(search, *self._time(search, prepared)) for search in prepared.searches]
        searches = [_tuning_and_repeats(*each, prepared) for each in timed]
        # Which algorithm wins is not known yet, so the average one stands in.
        rivals = [each[1:] for each in timed if each[0].role == "federated"] or [timed[0][1:]]
        closing = [_closing_runs(*each, prepared) for each in rivals]
        to_do = 1 - finished / prepared.trials
        self._seconds += to_do * sum(work.seconds for work in searches)
        self._seconds += to_do * fmean(work.seconds for work in closing)
        self._in_sequence += to_do * max(work.in_sequence for work in searches)
        self._in_sequence += to_do * fmean(work.in_sequence for work in closing)
        self._final_models = saves_models * fmean(_final_models(*each) for each in rivals)
        self._points += 1
        self._searches = len(searches)
        self._trials += prepared.trials
        self._finished += finished
        self._largest_data = max(self._largest_data, data_bytes(prepared.problems[0].federation))
        self._own_seconds += time.process_time() - began

    def total(self) -> Estimate:
        processes, base = self._processes, peak_memory()
        state = max(pace.state_bytes for pace in self._paces.values())
        memory = base and processes * (base + state + self._largest_data)
        # This process has imported, loaded and rehearsed just as the real one will.
        start_up = time.process_time() - self._own_seconds
        ending = self._points * _STATISTICS_SECONDS + _REPORT_SECONDS
        ending += self._final_models if self._points == 1 else 0
        seconds = round(start_up + self._training_seconds() + ending, 1)
        return Estimate(self._points, self._trials, self._finished, processes, seconds, memory)

    def _training_seconds(self) -> float:
        """Work in sequence, and the wait for workers to start, leave the other processes idle."""
        together = min(self._points, points_at_once(self._processes, self._searches))
        alone = min(self._seconds, self._in_sequence / together + START_UP_SECONDS)
        return alone + (self._seconds - alone) / self._processes

    def _time(self, search: Search, prepared: Prepared) -> tuple[Trial, _Pace]:
        problem = prepared.problems[0]
        trial = search.trial(problem, {"lr": min(search.rates)}, best_round=True)
        self._processes = processes_for(trial, self._processes)
        # Points whose data differs only in its values cost the same.
        sizes = [split.sizes for split in problem.federation.parts.values()]
        shapes = [tuple(weights.shape) for weights in problem.model.parameters()]
        likeness = digest([trial.algorithm, trial.settings, sizes, shapes])
        if likeness not in self._paces:
            self._paces[likeness] = _measure(trial)
        return trial, self._paces[likeness]

    def _count_finished(self, prepared: Prepared) -> int:
        """Follows the plan for as long as the store can answer it."""
        store, asked, lacking = self._store, 0, 0
        if store is None:
            return 0

        def look_up(trials: Sequence[Trial]) -> list[TrialResult]:
            nonlocal asked, lacking
            found = [r for trial in trials if (r := store.get(trial.key, lambda note: None))]
            asked, lacking = asked + len(trials), len(trials) - len(found)
            if lacking:
                raise _StopError
            return found

        with suppress(_StopError):
            carry_out(prepared.plan(), look_up)
        return asked - lacking if lacking else prepared.trials


def _tuning_and_repeats(search: Search, trial: Trial, pace: _Pace, prepared: Prepared) -> _Work:
    protocol, repeats = prepared.protocol, len(prepared.problems) - 1
    runs: float = protocol.budget(search)
    stages: float = 1
    if protocol.search == "stepwise":
        stages += max(0, runs - len(search.rates))
    elif protocol.search == "halving":
        *short, full = halving.stage_sizes(protocol.entrants(search))
        runs = full + sum(n / by for n, by in zip(short, halving.SHORT_STAGES, strict=False))
        stages += sum(1 / by for by in halving.SHORT_STAGES[: len(short)])
    # Training alone runs twice as long while it still improves: up to three times, here once.
    longer = 2 if search.is_baseline and protocol.best_round else 0
    each = pace.seconds(trial.settings["rounds"], trial.settings["evaluate_every"])
    return _Work(each * (runs + longer + repeats), each * (stages + longer + bool(repeats)))


def _closing_runs(trial: Trial, pace: _Pace, prepared: Prepared) -> _Work:
    """The switch curve, and the best global model's repeats, which half the time are stored."""
    rounds, repeats = trial.settings["rounds"], len(prepared.problems) - 1
    has_curve = trial.curve_rules is not None
    curve = 0 if has_curve else pace.seconds(rounds, curve_interval(trial))
    repeat = pace.seconds(rounds, trial.settings["evaluate_every"]) / 2
    return _Work(curve + repeat * repeats, curve + repeat * bool(repeats))


def _final_models(trial: Trial, pace: _Pace) -> float:
    """One or two runs, to the chosen round, with validation and test rows to train on as well."""
    rows = sum(len(split.y) for split in trial.federation.parts.values())
    rounds = trial.settings["rounds"] * rows / len(trial.federation.train.y)
    return 1.5 * pace.seconds(rounds, math.inf)


def _measure(trial: Trial) -> _Pace:
    times = [time.perf_counter()]

    def on_round(done: int) -> None:
        times.append(time.perf_counter())
        if done == _MOST_ROUNDS_TIMED or (done > 1 and times[-1] - times[1] > _SECONDS_TIMED):
            raise _StopError

    options = {"threads": 1, "switch": None, "evaluate_every": None}
    with suppress(_StopError):
        trial.train(on_round=on_round, **options)
    first, *later = np.diff(times).tolist()
    each = float(np.median(later or first))
    start = max(0.0, first - each)
    trial.train(rounds=0, **options)  # The first evaluation loads code that later ones reuse.
    began = time.perf_counter()
    run = trial.train(rounds=0, **options)
    whole = time.perf_counter() - began
    start = min(start, whole)
    state = sum(values.nbytes for values in run._progress.store.initial.values())
    return _Pace(start, each, whole - start, state * len(trial.federation.clients))
