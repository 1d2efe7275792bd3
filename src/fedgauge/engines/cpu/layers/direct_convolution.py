"""Convolution by a matrix product for each row, where PyTorch's kernels lack channels."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedgauge.engines.cpu.compiling import allocating
from fedgauge.engines.cpu.fused.records import Floats
from fedgauge.engines.cpu.ir import LANES
from fedgauge.engines.cpu.layers import sparse_convolution
from fedgauge.engines.cpu.layers.images import (
    Gradients,
    Images,
    Pair,
    as_array,
    bias_or_zeros,
    clear,
    copy,
    empty_images,
    gives_channels_last,
    in_memory,
    line_of,
    output_size,
    plain_convolution_backward,
)
from fedgauge.engines.cpu.layers.product import product
from fedgauge.engines.cpu.layers.strips import (
    Window,
    convolve_row,
    empty_strip,
    pixel_gap,
    side_by_side,
    slide,
    whole_vectors,
)
from fedgauge.engines.cpu.vectors import WIDTH, add_multiple, address

_FEW_CHANNELS = 4
_MOST_WEIGHTS = 2**15


def suits(shape: tuple[int, ...]) -> bool:
    """PyTorch's kernels are as quick on whole vectors of channels, or on single pixels."""
    units, channels, height, width = shape
    is_ragged = bool(units % LANES or channels % LANES) and height * width > 1
    return channels <= _FEW_CHANNELS or (is_ragged and math.prod(shape) <= _MOST_WEIGHTS)


class DirectConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: Pair
    ) -> Tensor:
        context.save_for_backward(x, weight)
        context.padding = padding
        shape = len(x), len(weight), *output_size(x, weight, padding)
        outputs, into = empty_images(shape, gives_channels_last(x, weight))
        filters = as_array(weight, (0, 1, 2, 3))
        _convolve(into, in_memory(x), filters, bias_or_zeros(bias, len(weight)), padding)
        return outputs

    @staticmethod
    def backward(context: Any, errors: Tensor) -> Gradients:
        (x, weight), wanted = context.saved_tensors, context.needs_input_grad
        if wanted[0] and sparse_convolution.has_long_runs(weight):
            return sparse_convolution.SparseConvolution.backward(context, errors)
        if wanted[0] or torch.is_grad_enabled():
            return plain_convolution_backward(context, errors)
        units, channels, lines, taps = weight.shape
        sums, to_bias = _collect_errors(
            in_memory(errors), in_memory(x), (lines, *context.padding), taps
        )
        by_patch = torch.from_numpy(sums[:, : taps * lines * channels])
        to_weight = by_patch.view(units, taps, lines, channels).permute(0, 3, 2, 1)
        return None, to_weight, torch.from_numpy(to_bias) if wanted[2] else None, None


@allocating
def _convolve(outputs: Images, images: Images, weight: Floats, bias: Floats, padding: Pair) -> None:
    (count, units, height, width), window = outputs.shape, (weight.shape[2], *padding)
    filters, strip = side_by_side(weight, bias), empty_strip(images, window)
    gap, across, step = pixel_gap(units), outputs.strides[3], window[0] * images.shape[1]
    line = np.empty(width * gap + WIDTH, np.float32)
    is_in_place = across == gap and outputs.strides[1] == 1
    for image in range(count):
        for row in range(height):
            into = line_of(outputs, image, 0, row) if is_in_place else address(line)
            convolve_row(
                into, slide(strip, images, window, image, row), step, filters, units, width
            )
            for unit in range(0 if is_in_place else units):
                copy(line_of(outputs, image, unit, row), across, address(line[unit:]), gap, width)


@allocating
def _collect_errors(
    errors: Images, images: Images, window: Window, taps: int
) -> tuple[Floats, Floats]:
    """A sum for each image keeps the rounding errors of long sums away."""
    (count, units, height, width), step = errors.shape, window[0] * images.shape[1]
    columns, strip = whole_vectors(taps * step), empty_strip(images, window)
    total, own = np.zeros((units, columns), np.float32), np.empty(units * columns, np.float32)
    by_place = Images(np.zeros(units * height * width, np.float32), errors.shape, errors.strides)
    for image in range(count):
        clear(address(own), 1, len(own))
        for row in range(height):
            sums, patches = (
                (address(own), columns),
                (slide(strip, images, window, image, row), step),
            )
            line = line_of(errors, image, 0, row), errors.strides[1], errors.strides[3]
            product(sums, sums, line, patches, (units, columns, width))
        add_multiple(address(total), address(own), 1, len(own))
        add_multiple(
            address(by_place.values), line_of(errors, image, 0, 0), 1, len(by_place.values)
        )
    to_bias = np.zeros(units, np.float32)
    for unit in range(units):
        for row in range(height):
            for column in range(width):
                to_bias[unit] += line_of(by_place, 0, unit, row)[column * errors.strides[3]]
    return total, to_bias
