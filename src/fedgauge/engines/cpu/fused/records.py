"""The plain records that Python hands to the kernel. An empty array means "not given"."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedgauge._random import Keys
from fedgauge.data.split import Indices

Floats = NDArray[np.float32]

# Columns of `Net.layers`. An offset `o >= 0` points into the client's row, and `o < 0` to
# `constants[~o]`. LEVEL counts the padded units that come before the layer's inputs.
INPUTS, OUTPUTS, WEIGHT, BIAS, RELU, LEVEL, TRAINS_WEIGHT, TRAINS_BIAS = range(8)

BLOCK = 192
"""The most examples that pass through the network at once, which bounds the scratch space."""


class Net(NamedTuple):
    layers: Indices
    constants: Floats
    size: int
    units: int
    """Padded units over all levels, the input included."""
    classifies: bool
    class_weights: Floats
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
