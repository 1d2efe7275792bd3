"""The training rows that the measures read, and what "near" means for their inputs.

Nearness never looks at clients or targets.
"""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist, pdist
from scipy.special import ndtri

from fedgauge import _random
from fedgauge.data.federation import Federation
from fedgauge.data.split import Array, Indices, starts_of
from fedgauge.errors import FedgaugeError

MAX_ROWS = 4000
MAX_CLASSES = 100
# Disagreement shows only within a client, so fewer clients serve better than fewer rows of each.
_ROWS_KEPT_TOGETHER = 64
MAX_COLUMNS = 4096
_AXES = 30
_LANDMARKS = 128
_CLIP = 5.0


@dataclass(frozen=True)
class Sample:
    client: Indices
    """Numbered from 0 without gaps."""
    points: Array
    features: Array
    """Kernel features of the points: their means tell distributions apart, not only centres."""
    target: Array
    """One-hot classes, or one column with the normal scores of a real target."""
    stratum: Indices
    """The class, or a narrow band of a real target."""
    notes: tuple[str, ...]

    @property
    def clients(self) -> int:
        return int(self.client.max()) + 1

    @property
    def is_real(self) -> bool:
        return self.target.dtype != np.bool_


def draw_sample(federation: Federation, seed: int) -> Sample:
    train, rng = federation.train, _random.generator(seed, "heterogeneity sample")
    if not train.sizes.any():
        raise FedgaugeError("there are no training rows to inspect")
    rows, client = train.listed, train.owners
    y, notes = train.y.reshape(len(train.y), -1), []
    if train.units is not None and train.unit_count < len(train.y):
        kept = _one_each(client, train.units[rows], rng)
        rows, client = rows[kept], client[kept]
        notes.append(
            "Rows of one group or moment are not independent, so one of each was measured."
        )
    if federation.task == "classification":
        y = np.take_along_axis(y, np.argsort(y >= 0, axis=1, kind="stable"), 1)  # Padding first.
        rows, client = rows[y[rows, -1] >= 0], client[y[rows, -1] >= 0]
        counts = np.bincount(y[rows, -1])
        if np.count_nonzero(counts) > MAX_CLASSES:
            common = np.isin(y[rows, -1], np.argsort(-counts, kind="stable")[:MAX_CLASSES])
            rows, client = rows[common], client[common]
            notes.append(f"Only the {MAX_CLASSES} commonest classes were measured.")
    chosen = _choose(client, rng)
    rows, client = rows[chosen], np.unique(client[chosen], return_inverse=True)[1]
    if len(rows) < train.sizes.sum():
        notes.append(
            f"The measures use a random {len(rows):,} of the {train.sizes.sum():,} training rows, "
            f"from {client.max() + 1:,} of the {len(train.sizes):,} clients."
        )
    if y.shape[1] > 1:
        part = "last label" if federation.task == "classification" else "main axis"
        notes.append(f"Each row has {y.shape[1]} targets; their {part} was measured.")
    if federation.task == "classification":
        stratum = np.unique(y[rows, -1], return_inverse=True)[1]
        target = stratum[:, None] == np.arange(stratum.max() + 1)
    else:
        target, stratum = _scores_and_bands(leading_axes(y[rows].astype(np.float64), 1, rng)[:, 0])
    if (columns := train.x[0].size) > MAX_COLUMNS:
        notes.append(f"Inputs were compared on a random {MAX_COLUMNS:,} of {columns:,} values.")
    points = _coordinates(standardize(train.x, rows, rng), rng)
    return Sample(client, points, _kernel_features(points, rng), target, stratum, tuple(notes))


def _one_each(client: Indices, unit: Indices, rng: np.random.Generator) -> Indices:
    """The position of one random row of each unit in each client, ascending.

    Every test shuffles or flips rows singly, which is valid only if they are independent.
    """
    order = rng.permutation(len(unit))
    first = np.unique(np.column_stack([client, unit])[order], axis=0, return_index=True)[1]
    return np.sort(order[first])


def _choose(client: Indices, rng: np.random.Generator) -> Indices:
    """At most MAX_ROWS positions in random order. Large clients are cut first, then whole ones."""
    sizes = np.bincount(client)
    cap = bisect_right(range(1, MAX_ROWS + 1), MAX_ROWS, key=lambda n: np.minimum(sizes, n).sum())
    kept = np.minimum(sizes, max(cap, _ROWS_KEPT_TOGETHER))
    order = rng.permutation(len(sizes))
    starts, whole = starts_of(sizes), order[np.cumsum(kept[order]) <= MAX_ROWS]
    drawn = [starts[one] + rng.choice(sizes[one], kept[one], replace=False) for one in whole]
    return rng.permutation(np.concatenate(drawn))


def _scores_and_bands(values: Array) -> tuple[Array, Indices]:
    """Ranks keep outliers and the target's units from deciding anything."""
    _, level, ties = np.unique(values, return_inverse=True, return_counts=True)
    quantile = (np.cumsum(ties) - ties / 2)[level] / len(values)
    bands = np.floor(quantile * max(2, len(values) // 20))
    return ndtri(quantile)[:, None], np.unique(bands, return_inverse=True)[1]


def standardize(x: Array, rows: Indices, rng: np.random.Generator) -> Array:
    """Flat, centred rows. Columns get unit variance; the pixels of an image share one scale."""
    columns = np.sort(rng.permutation(x[0].size)[:MAX_COLUMNS])
    flat = x.reshape(len(x), -1)[np.ix_(rows, columns)].astype(np.float64)
    flat -= flat[0].copy()  # Makes constant columns exactly zero, which the mean may not.
    flat -= flat.mean(axis=0)
    spread = flat.std(axis=0)
    scale = spread.max(initial=0.0) if x.ndim > 2 else spread
    scaled: Array = np.clip(flat / np.where(scale > 0, scale, 1.0), -_CLIP, _CLIP)
    return scaled


def leading_axes(flat: Array, count: int, rng: np.random.Generator) -> Array:
    """The first `count` principal components; the columns themselves if there are no more.

    By scikit-learn's `randomized_svd`, draw for draw, without the second that importing it takes.
    """
    if flat.shape[1] <= count:
        return flat
    centred = flat - flat.mean(axis=0)
    tall = centred.T if len(flat) < flat.shape[1] else centred
    probes = np.random.RandomState(rng.integers(2**31)).normal(size=(tall.shape[1], count + 10))
    for _ in range(2):
        probes = tall.T @ (tall @ probes)
    basis = np.linalg.qr(tall @ probes).Q
    left, lengths, right = np.linalg.svd(basis.T @ tall, full_matrices=False)
    axes = ((basis @ left if tall is centred else right.T) * lengths)[:, :count]
    components: Array = axes * np.sign(np.diag(axes[np.abs(axes).argmax(axis=0)]))
    return components


def _coordinates(flat: Array, rng: np.random.Generator) -> Array:
    points = leading_axes(flat, _AXES, rng)
    if points is not flat:
        # The length of what the axes leave out is where a noisier sensor shows.
        rest = np.sqrt(np.maximum((flat**2).sum(axis=1) - (points**2).sum(axis=1), 0.0))
        points = np.column_stack([points, rest - rest.mean()])
    return points


def _kernel_features(points: Array, rng: np.random.Generator) -> Array:
    """Nyström features of a Gaussian kernel as wide as the typical distance between points."""
    landmarks = points[rng.permutation(len(points))[:_LANDMARKS]]
    distances = pdist(landmarks, "sqeuclidean")
    width = np.median(distances[distances > 0]) if distances.any() else 1.0
    values, vectors = np.linalg.eigh(np.exp(-cdist(landmarks, landmarks, "sqeuclidean") / width))
    sound = values > 1e-8 * values[-1]
    whiten = vectors[:, sound] / np.sqrt(values[sound])
    features: Array = np.exp(-cdist(points, landmarks, "sqeuclidean") / width) @ whiten
    return features
