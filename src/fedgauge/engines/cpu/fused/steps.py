"""The PyTorch calls that the kernel can compute, and the steps that each stands for."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from fedgauge.engines.cpu.fused import activations
from fedgauge.engines.cpu.fused.records import (
    BATCH_NORM,
    CUMULATIVE,
    DROPOUT,
    LAYER_NORM,
    LINEAR,
    RUNNING_NORM,
    SCALE,
)

SOFTMAX, LOG_SOFTMAX = -1, -2
"""Kinds of step that can only end a classifier, and are then left to its loss."""

_SELU = 1.6732632423543772, 1.0507009873554805
_SOFTPLUS_THRESHOLD = 20
"""PyTorch's default, from which on its shortcut changes nothing in float32."""
_SMALLEST_EPSILON = 1e-30
"""Keeps a block's padding finite, whose variance may be zero."""


class NotFusibleError(Exception):
    """Says what keeps a model off the fused engine."""


class Step(NamedTuple):
    kind: int
    settings: tuple[float, float] = (0, 0)
    tensors: dict[str, Any] = {}  # noqa: RUF012
    """By their roles in `records.OFFSETS`. In a trace, their names stand for them."""


def _activation(function: Callable[..., Any], first: float = 0, second: float = 0) -> list[Step]:
    return [Step(activations.KINDS[function], (float(first), float(second)))]


(RELU,), (SIGMOID,) = _activation(activations.clamp, 0, math.inf), _activation(activations.sigmoid)


def _softplus(_: Tensor, beta: float = 1, threshold: float = _SOFTPLUS_THRESHOLD) -> list[Step]:
    if beta <= 0 or threshold < _SOFTPLUS_THRESHOLD:
        raise NotFusibleError(
            "it takes softplus only with a positive beta and the default threshold"
        )
    return _activation(activations.softplus, beta)


def _gelu(_: Tensor, approximate: str = "none") -> list[Step]:
    return _activation(activations.tanh_gelu if approximate == "tanh" else activations.gelu)


def _arithmetic(line: Callable[[float], tuple[float, float]]) -> Callable[..., list[Step]]:
    """With a number, from which `line` gives the slope and the offset."""

    def steps(_: Tensor, other: object) -> list[Step]:
        if not isinstance(other, int | float):
            raise NotFusibleError(
                "the model combines two tensors, as a skip connection does (the kernel runs one "
                "chain; if this scales the inputs, scale the data instead)"
            )
        return _activation(activations.line, *line(float(other)))

    return steps


def _dropout(_: Tensor, p: float = 0.5, training: bool = True, train: bool = True) -> list[Step]:
    return [Step(DROPOUT, (float(p), 0))] if training and train and p else []


def _check_flat(x: Tensor, layer: str, fits: bool = True) -> None:
    if not fits or math.prod(x.shape[1:-1]) != 1:
        raise NotFusibleError(f"a {layer} gets more than one vector an example")


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> list[Step]:
    _check_flat(x, "linear layer")
    return [Step(LINEAR, tensors={"weight": weight, "bias": bias})]


def _scale(weight: Tensor | None, bias: Tensor | None) -> list[Step]:
    has_none = weight is None and bias is None
    return [] if has_none else [Step(SCALE, tensors={"weight": weight, "bias": bias})]


def _layer_norm(
    x: Tensor,
    normalized_shape: tuple[int, ...],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> list[Step]:
    _check_flat(x, "LayerNorm", len(normalized_shape) == 1)
    return [Step(LAYER_NORM, (max(eps, _SMALLEST_EPSILON), 0)), *_scale(weight, bias)]


def batch_norm_layer(x: Tensor, layer: _BatchNorm) -> list[Step]:
    """A whole layer, since its count of batches is kept outside `functional.batch_norm`."""
    _check_flat(x, "BatchNorm", x.ndim <= 2)
    momentum = CUMULATIVE if layer.momentum is None else layer.momentum
    kind, seen = BATCH_NORM if layer.training else RUNNING_NORM, layer.num_batches_tracked
    tensors = {"mean": layer.running_mean, "variance": layer.running_var, "batches_seen": seen}
    if not layer.track_running_stats or any(each is None for each in tensors.values()):
        raise NotFusibleError("it takes BatchNorm only with track_running_stats=True")
    norm = Step(kind, (max(layer.eps, _SMALLEST_EPSILON), momentum), tensors)
    return [norm, *_scale(layer.weight, layer.bias)]


def _over_classes(kind: int) -> Callable[..., list[Step]]:
    def steps(x: Tensor, dim: int | None = None, **_: Any) -> list[Step]:
        _check_flat(x, "softmax")
        if dim not in (None, -1, x.ndim - 1):
            raise NotFusibleError("the model's softmax does not run over the classes")
        return [Step(kind)]

    return steps


STEPS_OF: dict[str, Callable[..., list[Step]]] = {
    # By name, which a function shares with its methods, and with PyTorch's own arguments.
    "linear": _linear,
    "dropout": _dropout,
    "layer_norm": _layer_norm,
    "batch_norm_layer": batch_norm_layer,
    "softmax": _over_classes(SOFTMAX),
    "log_softmax": _over_classes(LOG_SOFTMAX),
    "add": _arithmetic(lambda number: (1, number)),
    "sub": _arithmetic(lambda number: (1, -number)),
    "rsub": _arithmetic(lambda number: (-1, number)),
    "mul": _arithmetic(lambda number: (number, 0)),
    "div": _arithmetic(lambda number: (1 / number, 0)),
    "relu": lambda _: [RELU],
    "relu6": lambda _: _activation(activations.clamp, 0, 6),
    "hardtanh": lambda _, min_val=-1, max_val=1: _activation(activations.clamp, min_val, max_val),
    "leaky_relu": lambda _, negative_slope=0.01: _activation(
        activations.leaky_relu, negative_slope
    ),
    "elu": lambda _, alpha=1: _activation(activations.elu, alpha, 1),
    "selu": lambda _: _activation(activations.elu, *_SELU),
    "sigmoid": lambda _: [SIGMOID],
    "tanh": lambda _: _activation(activations.tanh),
    "softplus": _softplus,
    "silu": lambda _: _activation(activations.silu),
    "mish": lambda _: _activation(activations.mish, 1),
    "gelu": _gelu,
}
