"""Stacks trials that could share an engine.

They take turns, each in its ordinary loop, and the engine calls that they wait on are joined.
"""

import copy
import os
from collections import deque
from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import cast

import torch
from torch import Tensor, nn

from fedgauge.engines.allocation import total_memory
from fedgauge.engines.engine import Engine
from fedgauge.engines.torch.batched import BatchedEngine
from fedgauge.engines.torch.merging import DeferringEngine, Merger
from fedgauge.errors import FedgaugeError
from fedgauge.execution.footprint import device_of
from fedgauge.execution.identity import digest
from fedgauge.execution.store import TrialStore, run_and_store
from fedgauge.execution.trial import Trial
from fedgauge.execution.turns import Turns
from fedgauge.execution.watcher import Watcher
from fedgauge.learners import NetworkLearner
from fedgauge.learners.learner import Outcome
from fedgauge.training.loop import Runtime

LIMIT_VARIABLE = "FEDGAUGE_STACKED_TRIALS"
_LIMIT_ON_A_GPU = 32
_ROWS_PER_CLIENT = 8
"""Its state, and the weights, gradients, anchors and moments of a step."""
_SHARE_OF_MEMORY = 0.25


def divide(trials: Sequence[Trial]) -> tuple[list[list[Trial]], list[Trial]]:
    """Groups with the same data, architecture and loss, and the trials that run alone."""
    architecture = cache(_architecture)
    groups: dict[Hashable, list[Trial]] = {}
    for trial in trials:
        key: Hashable = trial
        if isinstance(learner := trial.learner, NetworkLearner) and most_at_once(trial) > 1:
            own = learner.settings
            objective = digest([type(learner), own.loss, own.class_weights, own.ignore_label])
            weights = (
                digest([learner.model, own.frozen]) if own.frozen else architecture(learner.model)
            )
            where = own.engine, device_of(trial), bool(own.augment or own.autocast)
            key = trial.sites.fingerprint, weights, objective, where
        groups.setdefault(key, []).append(trial)
    alone = [group[0] for group in groups.values() if len(group) == 1]
    return [group for group in groups.values() if len(group) > 1], alone


def most_at_once(trial: Trial) -> int:
    if not isinstance(learner := trial.learner, NetworkLearner) or learner.settings.privacy:
        return 1
    device, engine = device_of(trial), learner.settings.engine
    on_gpu = device.type == "cuda"
    given = os.environ.get(LIMIT_VARIABLE) or str(_LIMIT_ON_A_GPU if on_gpu else 1)
    if not given.isdecimal() or (limit := int(given)) < 1:
        raise FedgaugeError(f"{LIMIT_VARIABLE} must be a whole number of at least 1, not {given!r}")
    if limit == 1 or not (engine == "batched" or (on_gpu and engine == "auto")):
        return 1
    clients = len(trial.sites.about.clients) + len(trial.sites.about.unseen)
    weights = sum(p.nbytes for p in learner.model.parameters() if p.requires_grad)
    each = max(1, _ROWS_PER_CLIENT * clients * weights)
    return max(1, min(limit, int(_SHARE_OF_MEMORY * total_memory(device) / each)))


def _architecture(model: nn.Module) -> str:
    """All of a model but its trainable values. Frozen ones count, as rows do not carry them."""
    blank = copy.deepcopy(model)
    with torch.no_grad():
        for parameter in blank.parameters():
            if parameter.requires_grad:
                parameter.zero_()
    return digest(blank)


class TrialStack:
    """`trials` are one group from `divide`. As one ends, the next takes its place."""

    def __init__(self, trials: Sequence[Trial], store: TrialStore | None, watcher: Watcher) -> None:
        self._store, self._watcher = store, watcher
        self._waiting, self._most = deque(trials), most_at_once(trials[0])
        # Equal data must also be the same tensors, for calls to be joined.
        self._sites, self._device = trials[0].sites, device_of(trials[0])
        self._running: dict[Trial, Turns] = {}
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
        if not isinstance(turns.ending, Outcome | Exception):
            raise turns.ending
        yield trial, turns.ending

    def _same_stream(self) -> AbstractContextManager[object]:
        """A new thread would start on the first GPU's default stream, whatever the caller chose."""
        if self._device.type != "cuda":
            return nullcontext()
        return torch.cuda.stream(torch.cuda.current_stream(self._device))

    def _train(self, trial: Trial, stream: AbstractContextManager[object], turns: Turns) -> Outcome:
        learner = cast(NetworkLearner, trial.learner)

        def on_round(rounds: int) -> None:
            turns.stop_if_abandoned()
            self._done[trial] = rounds / learner.round_budget
            labels = {each.label for each in self._running}
            label = trial.label if len(labels) == 1 else f"{len(self._running)} trials"
            self._watcher.working_on(label, sum(self._done.values()))

        def deferring(engine: Engine) -> Engine:
            # On a GPU, stacked dropout masks would depend on the other trials.
            if not isinstance(engine, BatchedEngine) or engine.network.traits.is_random:
                return engine
            self._merger = self._merger or Merger(engine)
            return DeferringEngine(engine, turns.ask)

        # Trials share their algorithm, and a user's own may keep notes on itself.
        copied = replace(learner, algorithm=copy.deepcopy(learner.algorithm))
        own = replace(trial, sites=self._sites, learner=copied)
        runtime = Runtime(1, on_round, adapt_engine=deferring)
        with stream:
            return run_and_store(own, trial.key, self._store, self._watcher.note, runtime)
