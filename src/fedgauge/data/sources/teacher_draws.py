"""The random parts of the teacher data: networks that label inputs, and samplers that draw them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from fedgauge import _random
from fedgauge.data.split import Array, Indices
from fedgauge.errors import FedgaugeError

PROBE_POINTS = 500
# Fixed, so that no setting of the inputs changes which teacher a seed finds.
PROBE_VARIANCE = 15.0
MAX_CANDIDATES = 2_000
MAX_DRAWS_PER_ROW = 5_000
_FITTING_POINTS = 10_000
_BATCH = 1_024

Sampler = Callable[[int, np.random.Generator], Array]
LabelSampling = Literal["gaussian", "box"]
Manifold = Literal["sign", "erf", "relu", "linear"]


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
        *hidden, last = self.layers
        for layer in hidden:
            x = np.maximum(x @ layer[:-1] + layer[-1], 0)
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


def gaussian(mean: Array, variance: float) -> Sampler:
    def sample(rows: int, rng: np.random.Generator) -> Array:
        points: Array = mean + variance**0.5 * rng.standard_normal((rows, len(mean)))
        return points.astype(np.float32)

    return sample


def with_few_labels(
    source: Sampler, teacher: Network, count: int, how: LabelSampling, rng: np.random.Generator
) -> tuple[Sampler, int]:
    """A sampler that keeps `count` of the labels that occur, and how many it could keep."""
    probe = source(PROBE_POINTS, rng)
    kept = rng.permutation(np.unique(teacher.label(probe)))[:count]
    low, high = probe.min(axis=0), probe.max(axis=0)

    def sample(rows: int, rng: np.random.Generator) -> Array:
        found, have, drawn = [probe[:0]], 0, 0
        while have < rows:
            if drawn >= MAX_DRAWS_PER_ROW * rows:
                raise FedgaugeError(
                    f"a client's labels {sorted(kept.tolist())} are too rare: {drawn:,} draws gave "
                    f"{have:,} of {rows:,} rows; raise labels_per_client or change seed"
                )
            if how == "gaussian":
                points = source(_BATCH, rng)
            else:
                points = rng.uniform(low, high, (_BATCH, len(low))).astype(np.float32)
            found.append(points[np.isin(teacher.label(points), kept)])
            have, drawn = have + len(found[-1]), drawn + _BATCH
        return np.concatenate(found)[:rows]

    return sample, len(kept)


def embed(latent: Array, width: int, manifold: Manifold, seed: int) -> Array:
    """The hidden manifold model (Goldt et al., 2020): x = f(F z / √D), with one F for everyone."""
    from scipy.special import erf

    dimension = latent.shape[1]
    features = _random.generator(seed, "manifold").standard_normal((dimension, width))
    fold = {"sign": np.sign, "erf": erf, "relu": lambda z: np.maximum(z, 0), "linear": np.asarray}
    return np.asarray(fold[manifold](latent @ features / dimension**0.5), np.float32)
