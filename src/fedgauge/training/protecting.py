"""Puts a run's clients under its privacy settings."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fedgauge.algorithms import Separate
from fedgauge.data.split import Indices
from fedgauge.engines.batches import Examples
from fedgauge.engines.choose import engine_for_units
from fedgauge.privacy.by_client import ProtectedClients
from fedgauge.privacy.by_row import ProtectedRows
from fedgauge.privacy.refusals import check_protectable
from fedgauge.settings import Settings
from fedgauge.sites.trainees import Trainees
from fedgauge.switch import AtRound
from fedgauge.training.participation import Sampler, Turn


@dataclass(frozen=True)
class _Silent(Trainees):
    def epsilon(self, rounds: int) -> float:
        return 0.0


def protected(trainees: Trainees, sampler: Sampler, settings: Settings) -> Trainees:
    if (privacy := settings.privacy) is None:
        return trainees
    setup, algorithm = trainees.setup, trainees.algorithm
    parts = setup, algorithm, trainees.evaluator
    if isinstance(algorithm, Separate):
        return _Silent(*parts)
    check_protectable(setup, algorithm, settings, privacy)
    switch = settings.switch
    rounds = min(setup.rounds, switch.round) if isinstance(switch, AtRound) else setup.rounds
    if privacy.unit == "client":
        return ProtectedClients(*parts, privacy, rounds)
    examples = setup.population.train.examples
    engine = engine_for_units(
        setup.engine, settings.engine, Examples(examples.x[:2], examples.y[:2])
    )
    return ProtectedRows(*parts, privacy, rounds, engine, partial(_steps_in, trainees, sampler))


def _steps_in(trainees: Trainees, sampler: Sampler, rounds: int) -> Indices:
    setup, is_sampled = trainees.setup, trainees.algorithm.takes_part == "sampled"
    total = np.zeros(setup.clients, dtype=np.int64)
    for round_ in range(rounds):
        turn = sampler.turn(round_) if is_sampled else Turn(sampler.everyone)
        total[turn.clients] += setup.work.steps_for(setup.sizes, turn.effort)[turn.clients]
    return total
