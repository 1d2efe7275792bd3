"""The plain records that Python hands to the kernel. An empty array means "not given"."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedgauge._random import Keys
from fedgauge.data.split import Indices

Floats = NDArray[np.float32]

# Kinds of layer. The first two have weights: a matrix, or one factor for each unit. A norm only
# standardizes, and is followed by a SCALE if it is affine. Activation `n` is kind ACTIVATION + n.
LINEAR, SCALE, LAYER_NORM, BATCH_NORM, RUNNING_NORM, DROPOUT, ACTIVATION = range(7)

OFFSETS = ("weight", "bias", "mean", "variance", "batches_seen")
"""An offset `o >= 0` points into the client's row, and `o < 0` to `constants[~o]`."""

LAYER = np.dtype(
    [
        *((name, np.int64) for name in ("kind", "inputs", "outputs", *OFFSETS)),
        # The levels of its inputs, its outputs and, if it has no weights, its derivatives.
        *((name, np.int64) for name in ("below", "above", "slopes")),
        # Such as a dropout rate, or a norm's epsilon and momentum.
        *((name, np.float32) for name in ("setting", "other_setting")),
        # A linear layer includes the ReLU after it, whose errors the next layer then stops.
        *((name, np.bool_) for name in ("rectifies", "follows_relu")),
        *((name, np.bool_) for name in ("trains_weight", "trains_bias")),
    ],
    align=True,
)
Layer = Any
"""One record of type `LAYER`."""

CUMULATIVE = -1.0
"""The momentum of a BatchNorm that takes the plain mean over all its batches."""

BLOCK = 192
"""The most examples that pass through the network at once, which bounds the scratch space."""


class Net(NamedTuple):
    """A chain of layers. A *level* holds values between them, and is named by its first unit."""

    layers: NDArray[np.void]
    constants: Floats
    size: int
    parameters: int
    """How much of a row the optimizer moves. The rest is BatchNorm's statistics."""
    units: int
    """Padded units over all levels, the input included."""
    classifies: bool
    class_weights: Floats
    lowest: int
    """The first layer that trains, below which no errors are needed."""
    block: int = BLOCK
    """More only for BatchNorm, which needs its whole batch."""
    line: int = 0
    """Padded units of the first layer if its weights are turned (see `turning`), or else 0."""


class Data(NamedTuple):
    x: Floats
    labels: Indices
    targets: Floats
    """Real targets, by example, or by entry of `order` if `targets_follow_order`."""
    targets_follow_order: bool
    weights: Floats
    order: Indices
    starts: Indices
    sizes: Indices
    keys: Keys
    first_batch: Indices
    steps: Indices


class Rule(NamedTuple):
    """`Descent` for the kernel. Matrices hold one row for all clients, or a row for each."""

    lr: NDArray[np.float64]
    pull: NDArray[np.float64]
    anchor: Floats
    shift: Floats
    mask: Floats
    momentum: float
    weight_decay: float
    shrinking: float
    """AdamW's weight decay."""
    clip: float
    adam: bool
    example_clip: float = 0.0
    """If positive, this and the next two are those of `Noising`."""
    deviations: NDArray[np.float64] = np.zeros(0)
    divisors: NDArray[np.float64] = np.zeros(0)


class Queue(NamedTuple):
    """Whoever draws ticket `t` takes `clients[cuts[t] : cuts[t + 1]]`."""

    clients: Indices
    cuts: Indices
    tickets: Indices
