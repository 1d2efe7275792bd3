"""A convolution whose backward pass skips zeros.

Max pooling passes an error back to one position in four, and a ReLU drops half of those. Leaving
out the rest saves most of the backward pass, which is over half of a small CNN's time.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedgauge.engines.cpu.compiling import entry_point
from fedgauge.engines.cpu.fused.records import Floats
from fedgauge.engines.cpu.layers.images import Gradients, Pair, as_array, plain_convolution_backward
from fedgauge.engines.cpu.vectors import add_multiple, address, advance

_DENSEST = 0.26
"""The share of non-zero errors up to which skipping beats PyTorch's dense pass."""
_SHORTEST_RUN = 48
"""Kernel width times input channels; shorter runs do not fill the vector units."""


def has_long_runs(weight: Tensor) -> bool:
    return weight.shape[1] * weight.shape[3] >= _SHORTEST_RUN


def suits(weight: Tensor) -> bool:
    return has_long_runs(weight) and torch.is_grad_enabled()


class SparseConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: Pair
    ) -> Tensor:
        context.save_for_backward(x, weight)
        context.padding = padding
        return torch.conv2d(x, weight, bias, 1, padding)

    @staticmethod
    def backward(context: Any, errors: Tensor) -> Gradients:
        (x, weight), (top, left) = context.saved_tensors, context.padding
        wanted = context.needs_input_grad[:3]
        if torch.is_grad_enabled() or not _is_sparse(errors):
            return plain_convolution_backward(context, errors)
        padded = functional.pad(x.permute(0, 2, 3, 1), (0, 0, left, left, top, top))
        images, filters = np.ascontiguousarray(padded.numpy(force=True)), as_array(weight)
        found = np.zeros_like(images), np.zeros_like(filters), np.zeros(len(filters), np.float32)
        _spread_errors(as_array(errors), images, filters, *found)
        to_images, to_filters, to_bias = map(torch.from_numpy, found)
        to_x = to_images[:, top : top + x.shape[2], left : left + x.shape[3]]
        results = to_x.permute(0, 3, 1, 2), to_filters.permute(0, 3, 1, 2), to_bias
        return *(r if wants else None for r, wants in zip(results, wanted, strict=True)), None


def _is_sparse(errors: Tensor) -> bool:
    """Judged by one image, since either answer gives the right result."""
    sample = errors[0].numpy(force=True)
    return bool(np.count_nonzero(sample != 0) <= _DENSEST * sample.size)


@entry_point
def _spread_errors(
    errors: Floats,
    images: Floats,
    filters: Floats,
    to_images: Floats,
    to_filters: Floats,
    to_bias: Floats,
) -> None:
    """With the channels last, each row of a filter meets one contiguous run of the image."""
    _, height, width, channels = images.shape
    units, filter_rows, filter_width, _ = filters.shape
    run = filter_width * channels
    for image in range(len(images)):
        for unit in range(units):
            for row in range(errors.shape[1]):
                for column in range(errors.shape[2]):
                    error = errors[image, row, column, unit]
                    if error == 0:
                        continue
                    to_bias[unit] += error
                    for down in range(filter_rows):
                        tap = (unit * filter_rows + down) * run
                        pixel = ((image * height + row + down) * width + column) * channels
                        source = advance(address(images), pixel)
                        add_multiple(advance(address(to_filters), tap), source, error, run)
                        source = advance(address(filters), tap)
                        add_multiple(advance(address(to_images), pixel), source, error, run)
