"""Who trains in each round, and how much. All of it is simulated; nothing sleeps."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedgauge import _random
from fedgauge.data import Federation
from fedgauge.data.split import Array, Indices
from fedgauge.settings import Participation, Privacy, Roster


@dataclass(frozen=True)
class Turn:
    clients: Indices
    effort: Array | None = None
    """For every training client, the part of its steps that it does."""
    dropped: int = 0


class Sampler:
    """Addressed by round and by client name, so all algorithms see the same clients."""

    def __init__(
        self,
        federation: Federation,
        given: float | Participation | Roster,
        seed: int,
        privacy: Privacy | None = None,
    ) -> None:
        self._roster = roster = given if callable(given) else None
        if privacy and roster is not None:
            # The accountant asks about a round again, and must get the same answer.
            self._roster = cache(lambda round_: tuple(roster(round_)))
        self._is_poisson = privacy is not None and privacy.unit == "client"
        if not isinstance(given, Participation):
            given = Participation(1.0 if callable(given) else given)
        self.settings = given
        self._keys, self._position = federation.client_keys, federation.train.position
        self._seed = seed
        self.everyone = np.flatnonzero(federation.train.sizes)
        self.count = max(1, round(given.share * len(self.everyone)))
        """The most clients that a round can have, or if each is sampled alone, the usual number."""
        if isinstance(given.availability, Mapping):
            self._availability = np.ones(len(federation.clients))
            for name, chance in given.availability.items():
                self._availability[self._position(str(name))] = chance
        else:
            self._availability = 1 - (1 - given.availability) * self._uniform("availability")
        self._always_online = bool((self._availability == 1).all())

    def _uniform(self, *purpose: int | str) -> Array:
        return _random.uniform(self._keys, _random.key(self._seed, *purpose))

    def turn(self, round_: int) -> Turn:
        if self._roster is not None:
            named = [self._position(str(name)) for name in self._roster(round_ + 1)]
            return Turn(np.intersect1d(self.everyone, np.array(named, dtype=np.int64)))
        clients = self.everyone
        if not self._always_online:
            clients = clients[(self._uniform("online", round_) < self._availability)[clients]]
        if self._is_poisson:
            clients = clients[self._uniform("sample", round_)[clients] < self.settings.share]
        elif len(clients) > self.count:
            lots = self._uniform("sample", round_)[clients]
            clients = np.sort(clients[np.argpartition(lots, self.count)[: self.count]])
        sampled, effort = len(clients), None
        if self.settings.dropout:
            clients = clients[self._uniform("dropout", round_)[clients] >= self.settings.dropout]
        if self.settings.stragglers:
            effort = np.minimum(self._uniform("straggle", round_) / self.settings.stragglers, 1)
        return Turn(clients, effort, sampled - len(clients))
