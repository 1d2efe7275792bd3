"""What the layers share: images as arrays with the channels last, and PyTorch's own backward."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedgauge.engines.cpu.fused.records import Floats

Pair = tuple[int, int]
Gradients = tuple[Tensor | None, ...]


def as_array(values: Tensor, order: tuple[int, ...] = (0, 2, 3, 1)) -> Floats:
    return values.detach().permute(order).contiguous().numpy()


def as_images(values: Floats) -> Tensor:
    """Not a view to autograd, which would forbid an in-place ReLU on it."""
    return torch.from_numpy(values.transpose(0, 3, 1, 2))


def bias_or_zeros(bias: Tensor | None, units: int) -> Floats:
    return np.zeros(units, np.float32) if bias is None else as_array(bias, (0,))


def output_size(x: Tensor, weight: Tensor, padding: Pair) -> Pair:
    height, width = (x.shape[2 + i] + 2 * padding[i] - weight.shape[2 + i] + 1 for i in (0, 1))
    return height, width


def plain_convolution_backward(context: Any, errors: Tensor) -> Gradients:
    """It can be differentiated again, which the compiled passes cannot."""
    x, weight = context.saved_tensors[:2]
    shape = [len(weight)], [1, 1], context.padding, [1, 1], False, [0, 0], 1
    wanted = context.needs_input_grad[:3]
    return *torch.ops.aten.convolution_backward(errors, x, weight, *shape, wanted), None
