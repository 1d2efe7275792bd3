"""What the layers share: images as compiled code takes them, and PyTorch's own backward."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedgauge.engines.allocation import empty_floats
from fedgauge.engines.cpu.compiling import helper
from fedgauge.engines.cpu.fused.records import Floats
from fedgauge.engines.cpu.vectors import WIDTH, Pointer, address, advance

Pair = tuple[int, int]
Gradients = tuple[Tensor | None, ...]


class Images(NamedTuple):
    """Images in either layout. As an array, each layout would be compiled for."""

    values: Floats
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def in_memory(x: Tensor) -> Images:
    if not x.is_contiguous(memory_format=torch.channels_last):
        x = x.contiguous()
    return Images(x.numpy(force=True).ravel("K"), tuple(x.shape), x.stride())


def empty_images(shape: tuple[int, ...], channels_last: bool) -> tuple[Tensor, Images]:
    """There is room after them for the rest of a vector that starts on their last value."""
    count, channels, height, width = shape
    values = empty_floats((math.prod(shape) + WIDTH,))[:-WIDTH]
    if channels_last:
        images = as_images(values.reshape(count, height, width, channels))
    else:
        images = torch.from_numpy(values.reshape(shape))
    return images, Images(values, tuple(shape), images.stride())


@helper
def line_of(images: Images, image: int, channel: int, row: int) -> Pointer:
    strides = images.strides
    offset = image * strides[0] + channel * strides[1] + row * strides[2]
    return advance(address(images.values), offset)


@helper
def copy(into: Pointer, into_step: int, source: Pointer, source_step: int, count: int) -> None:
    for i in range(count):
        into[i * into_step] = source[i * source_step]


@helper
def clear(into: Pointer, step: int, count: int) -> None:
    for i in range(count):
        into[i * step] = 0


def _is_channels_last(x: Tensor) -> bool:
    """As PyTorch judges it: the axes lie in that order, with or without gaps."""
    images, channels, down, across = x.stride()
    return 0 < channels * x.shape[1] <= across and across * x.shape[3] <= down <= images


def gives_channels_last(x: Tensor, weight: Tensor) -> bool:
    """A convolution must give PyTorch's layout, since the module may go on to call `view`."""
    return _is_channels_last(x) or (weight.stride(1) == 1 and weight.numel() > len(weight))


def as_array(values: Tensor, order: tuple[int, ...] = (0, 2, 3, 1)) -> Floats:
    return values.detach().permute(order).contiguous().numpy()


def as_images(values: Floats) -> Tensor:
    """Not a view to autograd, which would forbid an in-place ReLU on it."""
    return torch.from_numpy(values.transpose(0, 3, 1, 2))


def bias_or_zeros(bias: Tensor | None, units: int) -> Floats:
    return np.zeros(units, np.float32) if bias is None else bias.contiguous().numpy(force=True)


def output_size(x: Tensor, weight: Tensor, padding: Pair) -> Pair:
    (_, _, height, width), (_, _, lines, taps) = x.shape, weight.shape
    return height + 2 * padding[0] - lines + 1, width + 2 * padding[1] - taps + 1


def plain_convolution_backward(context: Any, errors: Tensor) -> Gradients:
    """It can be differentiated again, which the compiled passes cannot."""
    x, weight = context.saved_tensors[:2]
    shape = [len(weight)], [1, 1], context.padding, [1, 1], False, [0, 0], 1
    wanted = context.needs_input_grad[:3]
    return *torch.ops.aten.convolution_backward(errors, x, weight, *shape, wanted), None
