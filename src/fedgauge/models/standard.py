"""The built-in architectures, with PyTorch's default initialization."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

from torch import nn

from fedgauge import _random
from fedgauge.errors import FedgaugeError, check_count
from fedgauge.models.seeding import seeded


def linear(inputs: int | Sequence[int], outputs: int, *, seed: int = 0) -> nn.Sequential:
    """Linear or softmax regression. `inputs` is a width, or a shape that is flattened."""
    return mlp(inputs, (), outputs, seed=seed)


def mlp(
    inputs: int | Sequence[int], hidden: int | Sequence[int], outputs: int, *, seed: int = 0
) -> nn.Sequential:
    """A ReLU network, as in `mlp(federation.input_shape, [64, 32], federation.outputs)`.

    `inputs` is a width, or a shape that is flattened. `seed` fixes the starting weights.
    """
    hidden = hidden if isinstance(hidden, Iterable) else [hidden]
    widths = [math.prod(inputs) if isinstance(inputs, Iterable) else inputs, *hidden, outputs]
    for width in widths:
        check_count("a layer's width", width)
    layers: list[nn.Module] = [nn.Flatten()]
    with seeded(_random.key(seed, "weights")):
        for width_in, width_out in pairwise(widths):
            layers += [nn.Linear(width_in, width_out), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def cnn(inputs: Sequence[int] = (1, 28, 28), outputs: int = 10, *, seed: int = 0) -> nn.Sequential:
    """The FedAvg CNN (McMahan et al., 2017): 1,663,370 parameters on MNIST.

    `inputs` is (channels, height, width). `seed` fixes the starting weights.
    """
    if len(inputs) != 3 or min(inputs[1:]) < 4:
        raise FedgaugeError(
            "the CNN needs images shaped (channels, height, width), at least 4 pixels a side, "
            f"but the inputs have shape {tuple(inputs)}"
        )
    channels, height, width = inputs
    with seeded(_random.key(seed, "weights")):
        # Pooling before the ReLU gives the same function for a quarter of the ReLU's work.
        return nn.Sequential(
            nn.Conv2d(channels, 32, 5, padding=2),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(32, 64, 5, padding=2),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(64 * (height // 4) * (width // 4), 512),
            nn.ReLU(),
            nn.Linear(512, outputs),
        )
