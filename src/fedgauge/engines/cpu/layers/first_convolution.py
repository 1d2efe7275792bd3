"""Convolution of raw images: they have too few channels for PyTorch's kernels, and no gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedgauge.engines.allocation import empty_floats
from fedgauge.engines.cpu.compiling import entry_point, helper
from fedgauge.engines.cpu.fused.records import Floats
from fedgauge.engines.cpu.layers.images import (
    Gradients,
    Pair,
    as_array,
    as_images,
    bias_or_zeros,
    output_size,
    plain_convolution_backward,
)
from fedgauge.engines.cpu.layers.product import product
from fedgauge.engines.cpu.vectors import WIDTH, address, load, repeat, store

_MOST_CHANNELS = 4


def suits(x: Tensor, weight: Tensor) -> bool:
    return x.shape[1] <= _MOST_CHANNELS and len(weight) % WIDTH == 0 and not x.requires_grad


class FirstConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: Pair
    ) -> Tensor:
        (top, left), (units, channels, filter_rows, _) = padding, weight.shape
        padded = functional.pad(x, (left, left, top, top)).contiguous()
        context.save_for_backward(x, weight, padded)
        context.padding = padding
        outputs = empty_floats((len(x), *output_size(x, weight, padding), units))
        strip = empty_floats((padded.shape[3], channels, filter_rows))
        filters = as_array(weight, (3, 1, 2, 0))
        _convolve(outputs, padded.numpy(), filters, bias_or_zeros(bias, units), strip)
        return as_images(outputs)

    @staticmethod
    def backward(context: Any, errors: Tensor) -> Gradients:
        if torch.is_grad_enabled():
            return plain_convolution_backward(context, errors)
        _, weight, padded = context.saved_tensors
        units, channels, filter_rows, filter_width = weight.shape
        # A sum for each image keeps the rounding errors of long sums away.
        to_filters = np.zeros((len(padded), filter_width, channels, filter_rows, units), np.float32)
        to_bias = np.zeros((len(padded), units), np.float32)
        strip = empty_floats((padded.shape[3], channels, filter_rows))
        _collect_errors(to_filters, to_bias, as_array(errors), padded.numpy(), strip)
        to_weight = torch.from_numpy(to_filters.sum(0)).permute(3, 1, 2, 0)
        has_bias = context.needs_input_grad[2]
        return None, to_weight, torch.from_numpy(to_bias.sum(0)) if has_bias else None, None


@helper
def _cut_strip(strip: Floats, image: Floats, row: int) -> None:
    """The lines that one row of outputs sees, by columns, so that each patch is contiguous."""
    width, channels, filter_rows = strip.shape
    for channel in range(channels):
        for down in range(filter_rows):
            into, line = address(strip[0, channel, down:]), address(image[channel, row + down])
            for column in range(width):
                into[column * channels * filter_rows] = line[column]


@entry_point
def _convolve(
    outputs: Floats, images: Floats, filters: Floats, bias: Floats, strip: Floats
) -> None:
    count, height, width, units = outputs.shape
    step = strip[0].size
    for image in range(count):
        for row in range(height):
            _cut_strip(strip, images[image], row)
            product(
                (address(outputs[image, row]), units),
                (address(bias), 0),
                (address(strip), step, 1),
                (address(filters), units),
                (width, units, len(filters) * step),
            )


@entry_point
def _collect_errors(
    to_filters: Floats, to_bias: Floats, errors: Floats, images: Floats, strip: Floats
) -> None:
    count, height, width, units = errors.shape
    step = strip[0].size
    for image in range(count):
        sums, bias_sums = (address(to_filters[image]), units), address(to_bias[image])
        for row in range(height):
            _cut_strip(strip, images[image], row)
            line, shape = address(errors[image, row]), (to_filters.shape[1] * step, units, width)
            product(sums, sums, (address(strip), 1, step), (line, units), shape)
            for unit in range(0, units, WIDTH):
                total = repeat(0)
                for column in range(width):
                    total += load(line, column * units + unit)
                store(bias_sums, unit, load(bias_sums, unit) + total)
