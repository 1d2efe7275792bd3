"""Runs trials in turns, each in its ordinary loop, and joins the engine calls that they wait on."""

import copy
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from fedgauge.engines.engine import Engine
from fedgauge.engines.torch.batched import BatchedEngine
from fedgauge.engines.torch.merging import Call, DeferringEngine, Merger
from fedgauge.execution.footprint import device_of
from fedgauge.execution.stackable import most_at_once
from fedgauge.execution.store import TrialStore, run_and_store
from fedgauge.execution.trial import Trial
from fedgauge.execution.turns import Turns
from fedgauge.execution.watcher import Watcher
from fedgauge.learners import NetworkLearner
from fedgauge.learners.outcome import Outcome
from fedgauge.training.loop import Runtime

_Running = Turns[Call, Tensor, Outcome]


class TrialStack:
    """`trials` are one group from `stackable.divide`. As one ends, the next takes its place."""

    def __init__(self, trials: Sequence[Trial], store: TrialStore | None, watcher: Watcher) -> None:
        self._store, self._watcher = store, watcher
        self._waiting, self._most = deque(trials), most_at_once(trials[0])
        # Equal data must also be the same tensors, for calls to be joined.
        self._sites, self._device = trials[0].sites, device_of(trials[0])
        self._running: dict[Trial, _Running] = {}
        self._done: dict[Trial, float] = {}
        self._merger: Merger | None = None

    def run(self) -> Generator[tuple[Trial, Outcome | Exception], None, None]:
        """Each trial as it ends, with its stored result or its error."""
        try:
            while self._waiting or self._running:
                while self._waiting and len(self._running) < self._most:
                    trial = self._waiting.popleft()
                    self._running[trial] = Turns(partial(self._train, trial, self._same_stream()))
                    yield from self._give_turn(trial, None)
                calls = {t: turns.question for t, turns in self._running.items() if turns.question}
                answers = self._merger.run(list(calls.values())) if self._merger else []
                for trial, answer in zip(calls, answers, strict=True):
                    yield from self._give_turn(trial, answer)
        finally:
            # The one that may still be running goes first, so that none runs beside it.
            for turns in sorted(self._running.values(), key=lambda each: bool(each.question)):
                turns.abandon()

    def _give_turn(
        self, trial: Trial, answer: Tensor | Exception | None
    ) -> Iterator[tuple[Trial, Outcome | Exception]]:
        turns = self._running[trial]
        turns.resume(answer)
        if turns.question:
            return
        del self._running[trial]
        self._done.pop(trial, None)
        outcome = turns.result or turns.error
        if not isinstance(outcome, Outcome | Exception):
            raise outcome or AssertionError("a trial ended without an outcome")
        yield trial, outcome

    def _same_stream(self) -> AbstractContextManager[object]:
        """A new thread would start on the first GPU's default stream, whatever the caller chose."""
        if self._device.type != "cuda":
            return nullcontext()
        return torch.cuda.stream(torch.cuda.current_stream(self._device))

    def _train(
        self, trial: Trial, stream: AbstractContextManager[object], turns: _Running
    ) -> Outcome:
        learner = trial.learner
        assert isinstance(learner, NetworkLearner)

        def on_round(rounds: int) -> None:
            turns.stop_if_abandoned()
            self._done[trial] = rounds / learner.round_budget
            labels = {each.label for each in self._running}
            label = trial.label if len(labels) == 1 else f"{len(self._running)} trials"
            self._watcher.working_on(label, sum(self._done.values()))

        def deferring(engine: Engine) -> Engine:
            # Stacked dropout masks would depend on the other trials.
            if not isinstance(engine, BatchedEngine) or engine.network.traits.is_random:
                return engine
            self._merger = self._merger or Merger(engine)
            return DeferringEngine(engine, turns.ask)

        # Trials share their algorithm, and a user's own may keep notes on itself.
        copied = replace(learner, algorithm=copy.deepcopy(learner.algorithm))
        own, runtime = (
            replace(trial, sites=self._sites, learner=copied),
            Runtime(1, on_round, None, deferring),
        )
        with stream:
            return run_and_store(own, trial.key, self._store, self._watcher.note, runtime)
