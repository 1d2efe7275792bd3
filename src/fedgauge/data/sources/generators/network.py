"""The random networks that label the teacher data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fedgauge import _random
from fedgauge.data.split import Array, Indices
from fedgauge.errors import FedgaugeError

PROBE_POINTS = 500
# Fixed, so that no setting of the inputs changes which teacher a seed finds.
PROBE_VARIANCE = 15.0
MAX_CANDIDATES = 2_000
_FITTING_POINTS = 10_000


@dataclass(frozen=True)
class Network:
    """A ReLU network whose top output picks one of `classes`. A layer's last row is its bias."""

    layers: tuple[Array, ...]
    classes: Indices

    @classmethod
    def draw(cls, widths: Sequence[int], rng: np.random.Generator) -> "Network":
        layers = tuple(rng.standard_normal((a + 1, b)) for a, b in pairwise(widths))
        return cls(layers, np.arange(widths[-1]))

    def label(self, x: Array) -> Indices:
        for layer in self.layers[:-1]:
            x = np.maximum(x @ layer[:-1] + layer[-1], 0)
        last = self.layers[-1]
        labels: Indices = self.classes[(x @ last[:-1] + last[-1]).argmax(axis=1)]
        return labels

    def personal(self, similarity: float, rng: np.random.Generator) -> "Network":
        """κ_i = α κ + (1 − α) κ̃_i, with κ̃_i standard normal and α the similarity."""
        layers = tuple(
            similarity * layer + (1 - similarity) * rng.standard_normal(layer.shape)
            for layer in self.layers
        )
        return replace(self, layers=layers)


def probe_points(dimension: int, seed: int, count: int = PROBE_POINTS) -> Array:
    rng = _random.generator(seed, "teacher probe")
    return rng.normal(0.0, PROBE_VARIANCE**0.5, (count, dimension))


def search_teacher(widths: Sequence[int], min_classes: int, seed: int) -> Network:
    """The first network of the seed's sequence that uses `min_classes` on the probe points."""
    probe = probe_points(widths[0], seed)
    most = 0
    for candidate in range(MAX_CANDIDATES):
        network = Network.draw(widths, _random.generator(seed, "teacher", candidate))
        most = max(most, len(np.unique(network.label(probe))))
        if most >= min_classes:
            return network
    raise FedgaugeError(
        f"none of {MAX_CANDIDATES:,} teachers in dimension {widths[0]} uses {min_classes} classes; "
        f"lower min_classes to {most} or raise dimension"
    )


def linear_imitation(teacher: Network, seed: int) -> Network:
    """The multinomial logistic model of `teacher`, scaled so its parameters' mean square is 1.

    The scale changes no label, but gives the similarity the same meaning as for the teacher.
    """
    from sklearn.linear_model import LogisticRegression

    x = probe_points(len(teacher.layers[0]) - 1, seed, _FITTING_POINTS)
    fit = LogisticRegression(max_iter=5_000).fit(x, teacher.label(x))
    layer = np.vstack([fit.coef_.T, fit.intercept_])
    if len(fit.classes_) == 2:
        layer = np.hstack([-layer, layer])
    return Network((layer / np.sqrt(np.mean(layer**2)),), fit.classes_)
