"""Where one client of the teacher data draws its inputs."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from fedgauge import _random
from fedgauge.data.sources.generators.network import PROBE_POINTS, Network
from fedgauge.data.split import Array
from fedgauge.errors import FedgaugeError

Sampler = Callable[[int, np.random.Generator], Array]
LabelSampling = Literal["gaussian", "box"]
Manifold = Literal["sign", "erf", "relu", "linear"]

MAX_DRAWS_PER_ROW = 5_000
_BATCH = 1_024


def gaussian(mean: Array, variance: float) -> Sampler:
    def sample(rows: int, rng: np.random.Generator) -> Array:
        points: Array = mean + variance**0.5 * rng.standard_normal((rows, len(mean)))
        return points.astype(np.float32)

    return sample


def uniform_around(points: Array) -> Sampler:
    """Uniform in the bounding box of `points`."""
    low, high = points.min(axis=0), points.max(axis=0)
    return lambda rows, rng: rng.uniform(low, high, (rows, len(low))).astype(np.float32)


def with_few_labels(
    source: Sampler, teacher: Network, count: int, how: LabelSampling, rng: np.random.Generator
) -> tuple[Sampler, int]:
    """A sampler that keeps `count` of the labels that occur, and how many it could keep."""
    probe = source(PROBE_POINTS, rng)
    kept = rng.permutation(np.unique(teacher.label(probe)))[:count]
    propose = source if how == "gaussian" else uniform_around(probe)

    def sample(rows: int, rng: np.random.Generator) -> Array:
        found, have, drawn = [probe[:0]], 0, 0
        while have < rows:
            if drawn >= MAX_DRAWS_PER_ROW * rows:
                raise FedgaugeError(
                    f"a client's labels {sorted(kept.tolist())} are too rare: {drawn:,} draws gave "
                    f"{have:,} of {rows:,} rows; raise labels_per_client or change seed"
                )
            points = propose(_BATCH, rng)
            found.append(points[np.isin(teacher.label(points), kept)])
            have, drawn = have + len(found[-1]), drawn + _BATCH
        return np.concatenate(found)[:rows]

    return sample, len(kept)


def embed(latent: Array, ambient_dimension: int, manifold: Manifold, seed: int) -> Array:
    """The hidden manifold model (Goldt et al., 2020): x = f(F z / √D), with one F for everyone."""
    from scipy.special import erf

    dimension = latent.shape[1]
    features = _random.generator(seed, "manifold").standard_normal((dimension, ambient_dimension))
    folds: dict[str, Callable[[Array], Array]] = {
        "sign": np.sign,
        "erf": erf,
        "relu": lambda values: np.maximum(values, 0),
        "linear": lambda values: values,
    }
    return folds[manifold](latent @ features / dimension**0.5).astype(np.float32)
