"""Trains each setting and seed once, scoring every round, and keeps the scores in a cache."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import fedgauge as fg
from fedgauge.algorithms.core.fine_tune import Shortened
from fedgauge.scoring.metrics import METRICS, mean_score
from fedgauge.scoring.predictions import MODELS
from fedgauge.sites.lengths import SHARES
from fedgauge.switch.replay import Recording
from fedgauge.switch.rule import Situation
from fedgauge.training.history import History
from fedgauge.training.switch_curve import recording_of

FINE_TUNING = (1, 4)
"""The lengths at which per-client fine-tuning is measured, in rounds' worth of steps."""


class HalvingHistory(History):
    """Scores the even and the odd test rows apart, before the predictions are dropped."""

    scorer = METRICS["classification"]["accuracy"]

    def __init__(self, population):
        super().__init__(population)
        self.halves = []

    def add(self, record):
        super().add(record)
        given = record.evaluation.predictions["personal", "test"]
        side = np.arange(len(given.targets)) % 2
        halves = [self.scorer.per_client(given.rows(side == half)) for half in (0, 1)]
        self.halves.append([mean_score(scores) for scores in halves])


def curve(setting, seed: int, path: Path) -> dict:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part.npz")
        np.savez_compressed(unfinished, **_measure(setting, seed))
        unfinished.replace(path)
    with np.load(path) as stored:
        return dict(stored)


def as_recording(stored: dict) -> Recording:
    rounds = stored["rounds"]
    costs = {model: stored[f"{model}_costs"] for model in MODELS}
    situation = Situation(
        int(rounds[-1]), "accuracy", 1, stored["clients"], float(stored["round_cost"]), costs
    )
    validation = {model: stored[f"{model}_validation"] for model in MODELS}
    return Recording(situation, rounds, stored["training_costs"], validation)


def _measure(setting, seed: int) -> dict:
    with mock.patch("fedgauge.training.loop.History", HalvingHistory):
        run = setting.train(seed, evaluate_every=1)
    recording = recording_of(run)
    situation = recording.situation
    return {
        "rounds": recording.rounds,
        "training_costs": recording.training_costs,
        "clients": situation.clients,
        "round_cost": situation.round_cost,
        **{f"{model}_costs": situation.probe_costs[model] for model in MODELS},
        **{f"{model}_validation": recording.validation[model] for model in MODELS},
        "test_halves": np.array(run._history.halves),
        "validation_rows": run._evaluator.setup.federation.validation.sizes,
        "fine_tuning": np.array([_fine_tuning(run, length) for length in FINE_TUNING]),
    }


def _fine_tuning(run: fg.Run, length: int) -> list:
    """Clients' validation and test scores at each common share, and last with their own choice."""
    evaluator, progress = run._evaluator, run._progress
    epochs = length * evaluator.setup.work.epochs
    ways = [Shortened(epochs=epochs, shares=np.array(share)) for share in SHARES]
    scores = []
    with evaluator.setup.engine.running(), torch.no_grad():
        for way in [*ways, fg.FineTune(epochs=epochs, per_client=True)]:
            seen = replace(evaluator, personalization=way).evaluate(progress.server, progress.store)
            scores.append([seen.scores["personal", part] for part in ("validation", "test")])
    return scores
