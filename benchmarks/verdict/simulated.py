"""Simulated client tables, from which a large fresh sample can be drawn."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.signal import lfilter

SHAPES = {
    "linear": lambda x, weights: (x * weights).sum(axis=1),
    "wavy": lambda x, weights: (2**0.5 * np.sin(2 * x) * weights).sum(axis=1),
    "folded": lambda x, weights: (
        1.65 * (np.abs((x * weights).sum(axis=1)) - 0.8 * np.linalg.norm(weights, axis=1))
    ),
}
"""On standard normal inputs, each has about mean 0 and the weights' norm as its deviation."""


@dataclass(frozen=True)
class World:
    """Independent rows. Each client's weights mix a common direction with one of its own.

    The rule gives the log-odds of a label or, for RMSE, a number to which unit noise is added.
    """

    sizes: tuple[int, ...]
    features: int
    similarity: float
    """The correlation between two clients' weights."""
    signal: float
    """The standard deviation of the rule."""
    seed: int
    _: KW_ONLY
    metric: str = "accuracy"
    shape: str = "linear"
    is_opposed: bool = False
    """Every second client's weights change sign."""
    level: float = 0.0
    level_spread: float = 0.0
    input_spread: float = 0.3

    roles = ()
    """The further options of `compare` that the table has a column for, named alike."""

    @property
    def sites(self):
        return [f"site {i}" for i in range(len(self.sizes))]

    def table(self, sizes=None, draw=0):
        rng, owner = self._rng(draw), self._owners(sizes)
        return self._rows(rng, owner, rng.normal(size=(len(owner), self.features)))

    def fresh(self, rows, trained):
        """What awaits models that learnt from `trained[site]` rows of each site."""
        return self.table([rows // len(self.sizes)] * len(self.sizes), draw=1)

    def _rng(self, draw):
        return np.random.default_rng([self.seed, 1, draw])

    def _owners(self, sizes):
        return np.repeat(np.arange(len(self.sizes)), self.sizes if sizes is None else sizes)

    def _rows(self, rng, owner, centred_inputs, hidden_effect=0.0):
        weights, means, levels = (each[owner] for each in self._rules())
        x = means + centred_inputs
        rule = SHAPES[self.shape](x, weights) + levels + hidden_effect
        if self.metric == "rmse":
            label = rule + rng.normal(size=len(x))
        else:
            label = np.where(rule + rng.logistic(size=len(x)) > 0, "yes", "no")
        frame = pd.DataFrame(x, columns=[f"x{i}" for i in range(self.features)])
        return frame.assign(site=np.array(self.sites)[owner], label=label)

    def _rules(self):
        rng, clients = np.random.default_rng([self.seed, 0]), len(self.sizes)
        common, own = rng.normal(size=self.features), rng.normal(size=(clients, self.features))
        weights = self.similarity**0.5 * common + (1 - self.similarity) ** 0.5 * own
        weights *= self.signal / np.linalg.norm(weights, axis=1, keepdims=True)
        weights[1::2] *= -1 if self.is_opposed else 1
        means = self.input_spread * rng.normal(size=(clients, self.features))
        return weights, means, self.level + self.level_spread * rng.normal(size=clients)


@dataclass(frozen=True, kw_only=True)
class People(World):
    """A person's visits have like inputs, by which a model could recall the person's own effect."""

    visits: int = 5
    person_spread: float = 1.5

    roles = ("group",)

    def table(self, sizes=None, draw=0):
        rng, owner = self._rng(draw), self._owners(sizes)
        person = np.cumsum(_places(owner) % self.visits == 0) - 1
        traits = rng.normal(size=(person[-1] + 1, self.features))[person]
        inputs = 0.9**0.5 * traits + 0.1**0.5 * rng.normal(size=traits.shape)
        effects = self.person_spread * rng.normal(size=person[-1] + 1)
        rows = self._rows(rng, owner, inputs, effects[person])
        return rows.assign(group=[f"person {draw}-{i}" for i in person])

    def fresh(self, rows, trained):
        """One visit each gives the same expected score with less noise."""
        return World.fresh(replace(self, visits=1), rows, trained)


@dataclass(frozen=True, kw_only=True)
class History(World):
    """Each site's inputs and a hidden effect follow AR(1) processes, and its level may drift."""

    memory: float = 0.8
    drift: float = 0.0
    """The standard deviation of the sites' change in level over their history."""
    horizon: float = 0.15
    """How far ahead models are used, as a share of the history: as far as a fold tests them."""

    roles = ("time",)

    def table(self, sizes=None, draw=0):
        rng, owner = self._rng(draw), self._owners(sizes)
        return self._at(rng, owner, _places(owner), np.concatenate(self._paths(rng, sizes)))

    def fresh(self, rows, trained):
        """Many continuations of `table()`, each from where the site's training rows end."""
        rng, pieces = self._rng(1), []
        for owner, (site, path) in enumerate(
            zip(self.sites, self._paths(self._rng(0)), strict=True)
        ):
            steps, known = round(self.horizon * len(path)), trained[site]
            starts = np.tile(path[known - 1], (rows // len(self.sizes) // steps, 1))
            states = self._walk(rng, starts, steps).reshape(-1, path.shape[1])
            times = np.tile(known + np.arange(steps), len(starts))
            pieces.append(self._at(rng, np.full(len(times), owner), times, states))
        return pd.concat(pieces, ignore_index=True)

    def _paths(self, rng, sizes=None):
        return [
            self._walk(rng, rng.normal(size=(1, 1 + self.features)), size)[0]
            for size in (self.sizes if sizes is None else sizes)
        ]

    def _walk(self, rng, starts, steps):
        """`[starts, steps, values]`, of unit variance in the long run."""
        shocks = (1 - self.memory**2) ** 0.5 * rng.normal(
            size=(len(starts), steps, starts.shape[1])
        )
        shocks[:, 0] += self.memory * starts
        return lfilter([1], [1, -self.memory], shocks, axis=1)

    def _at(self, rng, owner, times, states):
        trends = self.drift * np.random.default_rng([self.seed, 2]).normal(size=len(self.sizes))
        effect = states[:, 0] + (trends / self.sizes)[owner] * times
        return self._rows(rng, owner, states[:, 1:], effect).assign(time=times)


@dataclass(frozen=True)
class Presplit(World):
    """Each site's rows come marked 60/20/20."""

    roles = ("split",)

    def table(self, sizes=None, draw=0):
        parts = np.array(["train", "train", "train", "validation", "test"])
        return super().table(sizes, draw).assign(split=parts[_places(self._owners(sizes)) % 5])


def _places(owner):
    """Each row's position within its site."""
    return np.arange(len(owner)) - np.searchsorted(owner, owner)


def _sizes(rng, clients, rows):
    shares = rng.lognormal(sigma=0.4, size=clients)
    return tuple(2 + rng.multinomial(rows - 2 * clients, shares / shares.sum()))


def _kind(clients, rows, features, similarity, signal, of=World, **traits):
    """A pair is a range to draw from."""

    def make(rng):
        def drawn(value):
            if not isinstance(value, tuple):
                return value
            return int(rng.integers(*value)) if isinstance(value[0], int) else rng.uniform(*value)

        sizes = _sizes(rng, drawn(clients), drawn(rows))
        rule = [drawn(each) for each in (features, similarity, signal)]
        return of(sizes, *rule, seed=int(rng.integers(2**31)), **traits)

    return make


_number = partial(_kind, metric="rmse")
_rare = partial(_kind, metric="log_loss", level=-3.5)
_RELATED = (0.8, 1.0)

# The last kind of each family has something to gain. The others are meant to have nothing.
FAMILIES = {
    "linear rules": {
        "4 unrelated clients": _kind(4, (400, 1200), 5, 0.0, 2.0),
        "4 like clients, ample rows": _kind(4, 1600, 3, 1.0, 2.0),
        "12 unrelated clients": _kind(12, 900, 6, 0.0, 2.0),
        "8 related clients": _kind(8, 400, 10, _RELATED, 2.0),
    },
    "tiny clients": {
        "tiny unrelated clients": _kind(30, 300, 6, 0.0, 2.0),
        "tiny clients, no signal": _kind(30, 240, 4, 0.0, 0.0),
        "tiny related clients": _kind(30, 300, 6, _RELATED, 2.0),
    },
    "non-linear rules": {
        "unrelated waves": _kind(4, 800, 4, 0.0, 2.5, shape="wavy"),
        "unrelated folds": _kind(3, 750, 5, 0.0, 2.5, shape="folded"),
        "opposed waves": _kind(2, 600, 3, 1.0, 2.5, shape="wavy", is_opposed=True),
        "related folds": _kind(8, 640, 4, 1.0, 2.5, shape="folded"),
    },
    "regression": {
        "unrelated slopes": _number(6, 480, 5, 0.0, 1.0, level_spread=1.0),
        "opposed slopes": _number(2, 300, 4, 1.0, 1.0, is_opposed=True),
        "unrelated curves": _number(4, 600, 4, 0.0, 1.0, shape="wavy"),
        "related slopes": _number(10, 400, 8, _RELATED, 1.0, level_spread=1.0),
    },
    "rare outcomes": {
        "rare, unrelated": _rare(4, 1000, 5, 0.0, 1.5),
        "rare, opposed": _rare(2, 800, 3, 1.0, 1.5, is_opposed=True),
        "rare, unrelated, by accuracy": _rare(4, 1000, 5, 0.0, 1.5, metric="accuracy"),
        "rare, related": _rare(8, 1000, 5, _RELATED, 1.5),
    },
    "noise, sites far apart": {
        "noise, levels apart": _number(8, 400, 8, 0.0, 0.0, level_spread=5.0),
        "noise, both apart": _number(8, 400, 8, 0.0, 0.0, level_spread=5.0, input_spread=3.0),
        "noisy labels, both apart": _kind(8, 400, 8, 0.0, 0.0, level_spread=2.0, input_spread=3.0),
        # Sites of one level gain by sharing their mean.
        "noise, inputs apart": _number(16, 240, 8, 0.0, 0.0, input_spread=3.0),
    },
    "groups": {
        "people, unrelated": _kind(4, 800, 4, 0.0, 2.0, People),
        "people, no signal": _kind(4, 600, 4, 0.0, 0.0, People, level_spread=1.0),
        "people, unrelated slopes": _number(4, 800, 4, 0.0, 1.5, People, level_spread=2.0),
        "people, related": _kind(8, 720, 8, _RELATED, 2.0, People),
    },
    "time": {
        "autocorrelated, unrelated": _kind(6, 900, 4, 0.0, 2.0, History),
        "autocorrelated, no signal": _number(6, 600, 4, 0.0, 0.0, History, level_spread=3.0),
        "drifting, unrelated": _number(6, 900, 4, 0.0, 1.5, History, memory=0.5, drift=2.0),
        "autocorrelated, related": _kind(10, 700, 8, _RELATED, 2.0, History),
    },
    "fixed split": {
        "split, unrelated": _kind(6, 900, 5, 0.0, 2.0, Presplit),
        "split, opposed": _kind(2, 600, 4, 1.0, 2.0, Presplit, is_opposed=True),
        "split, unrelated slopes": _number(6, 600, 5, 0.0, 1.0, Presplit, level_spread=1.0),
        "split, related": _kind(12, 720, 12, _RELATED, 2.0, Presplit),
    },
    "power": {
        "related clients": _kind((18, 33), 2000, (25, 46), (0.9, 1.0), (2.0, 3.0)),
    },
}
KINDS = {name: kind for kinds in FAMILIES.values() for name, kind in kinds.items()}


def world(kind, seed):
    # By name, so that adding a kind changes no other kind's tables.
    return KINDS[kind](np.random.default_rng([seed, *kind.encode()]))
