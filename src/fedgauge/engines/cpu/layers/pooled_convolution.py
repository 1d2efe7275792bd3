"""A convolution, its ReLU and its pooling as one step, which never stores the unpooled maps.

Pooling passes an error back to one pixel in four, and the ReLU drops some of those, so the backward
pass lists the others. With the channels last, each line of a filter meets one run of the image.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedgauge.engines.cpu.compiling import allocating, helper
from fedgauge.engines.cpu.fused.records import Floats
from fedgauge.engines.cpu.layers.images import (
    Gradients,
    Images,
    Pair,
    bias_or_zeros,
    clear,
    copy,
    output_size,
)
from fedgauge.engines.cpu.layers.strips import (
    convolve_row,
    empty_strip,
    pixel_gap,
    side_by_side,
    slide,
    whole_vectors,
)
from fedgauge.engines.cpu.vectors import (
    WIDTH,
    Pointer,
    address,
    advance,
    if_above,
    load,
    repeat,
    store,
)

_GROUP = 5
"""Vectors of a filter that stay in registers."""
_NO_PIXEL = -1

Whole = NDArray[np.int64]
Terms = tuple[Pointer, Pointer, int]
"""One unit's errors that are not zero, where their patches start, and how many there are."""


class PooledConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: Pair, rectifies: bool
    ) -> Tensor:
        (height, width), units = output_size(x, weight, padding), weight.shape[0]
        maxima = np.empty((x.shape[0], units, height // 2, width // 2), np.float32)
        arrays = _in_order(x), _in_order(weight), bias_or_zeros(bias, units)
        pixels = _convolve_and_pool(maxima, *arrays, padding, rectifies)
        context.save_for_backward(x, weight, bias)
        context.settings, context.arrays = (padding, rectifies), (pixels, *arrays[:2])
        return torch.from_numpy(maxima)

    @staticmethod
    def backward(context: Any, errors: Tensor) -> Gradients:
        x, weight, bias = inputs = context.saved_tensors
        (padding, rectifies), wanted = context.settings, context.needs_input_grad
        if torch.is_grad_enabled():
            maxima = torch.max_pool2d(torch.conv2d(x, weight, bias, 1, padding), 2)
            leaves = [each for each, wants in zip(inputs, wanted, strict=False) if wants]
            outputs = maxima.relu() if rectifies else maxima
            found = iter(torch.autograd.grad(outputs, leaves, errors, create_graph=True))
            return tuple(next(found) if wants else None for wants in wanted)
        arrays = _pass_back(_in_order(errors), *context.arrays, padding, wanted[0])
        to_x, to_weight, to_bias = map(torch.from_numpy, arrays)
        return to_x if wanted[0] else None, to_weight, to_bias if wanted[2] else None, None, None


def _in_order(values: Tensor) -> Floats:
    return values.contiguous().numpy(force=True)


@allocating
def _convolve_and_pool(
    maxima: Floats, x: Floats, weight: Floats, bias: Floats, padding: Pair, rectifies: bool
) -> Floats:
    """Returns the pixel of the padded image at which each winner's patch starts."""
    (count, units, height, width), (_, channels, lines, columns) = maxima.shape, x.shape
    images = Images(x.ravel(), x.shape, (channels * lines * columns, lines * columns, columns, 1))
    window, gap, down = (weight.shape[2], *padding), pixel_gap(units), columns + 2 * padding[1]
    filters, strip = side_by_side(weight, bias), empty_strip(images, window)
    rows = np.zeros((3, 2 * width * gap + WIDTH), np.float32)
    pixels = np.empty(count * height * width * units + WIDTH, np.float32)
    upper, lower, pooled = address(rows[0]), address(rows[1]), address(rows[2])
    for image in range(count):
        for row in range(height):
            for half in range(2):
                patches = slide(strip, images, window, image, 2 * row + half)
                convolve_row(
                    address(rows[half]), patches, window[0] * channels, filters, units, 2 * width
                )
            marks = advance(address(pixels), (image * height + row) * width * units)
            for column in range(width):
                first = 2 * (row * down + column)
                for unit in range(0, units, WIDTH):
                    at = 2 * column * gap + unit
                    best, pixel = load(upper, at), repeat(first)
                    # As in PyTorch, NaN wins, and else the first of equals.
                    for corner in range(1, 4):
                        value = load(lower if corner > 1 else upper, at + corner % 2 * gap)
                        own = repeat(first + corner // 2 * down + corner % 2)
                        best, pixel = (
                            if_above(value, best, value, best),
                            if_above(value, best, own, pixel),
                        )
                    if rectifies:
                        pixel = if_above(best, repeat(0), pixel, repeat(_NO_PIXEL))
                        best = if_above(best, repeat(0), best, repeat(0))
                    store(pooled, column * units + unit, best)
                    store(marks, column * units + unit, pixel)
            for unit in range(units):
                into = advance(address(maxima), ((image * units + unit) * height + row) * width)
                copy(into, 1, advance(pooled, unit), units, width)
    return pixels


@allocating
def _pass_back(
    errors: Floats, pixels: Floats, x: Floats, weight: Floats, padding: Pair, reaches_x: bool
) -> tuple[Floats, Floats, Floats]:
    (count, channels, height, width), (units, _, lines, taps) = x.shape, weight.shape
    area, down = errors[0, 0].size, (width + 2 * padding[1]) * channels
    run, corner = whole_vectors(taps * channels), padding[0] * down + padding[1] * channels
    # Where each vector of a filter meets a patch. Those that fill up the last group meet nothing.
    vectors = lines * run // WIDTH
    reaches = np.zeros(-(-vectors // _GROUP) * _GROUP, np.int64)
    for vector in range(vectors):
        reaches[vector] = vector * WIDTH // run * down + vector * WIDTH % run
    filters = np.zeros((2, units, len(reaches) * WIDTH), np.float32)
    padded = np.zeros((2, (height + 2 * padding[0]) * down + WIDTH), np.float32)
    to_x = np.empty((count * reaches_x, channels, height, width), np.float32)
    to_weight, to_bias = np.empty_like(weight), np.zeros(units, np.float32)
    values, starts = np.empty(area, np.float32), np.empty(area, np.int64)
    for unit in range(units * reaches_x):
        _interleave(address(filters[0, unit]), run, weight[unit])
    for image in range(count):
        _interleave(advance(address(padded), corner), down, x[image])
        clear(address(padded[1]), 1, padded.shape[1] * reaches_x)
        for unit in range(units):
            given, listed, total = address(errors[image, unit]), 0, np.float32(0)
            marks = advance(address(pixels), image * area * units + unit)
            for place in range(area):
                error, pixel = given[place], int(marks[place * units])
                address(values)[listed], address(starts)[listed] = error, pixel * channels
                listed += (error != 0) & (pixel != _NO_PIXEL)
            for term in range(listed):
                total += values[term]
            to_bias[unit] += total
            terms = address(values), address(starts), listed
            for vector in range(0, vectors, _GROUP):
                at, own = vector * WIDTH, reaches[vector:]
                _collect(advance(address(filters[1, unit]), at), address(padded), own, terms)
                if reaches_x:
                    _spread(address(padded[1]), advance(address(filters[0, unit]), at), own, terms)
        if reaches_x:
            _separate(to_x[image], advance(address(padded[1]), corner), down)
    for unit in range(units):
        _separate(to_weight[unit], address(filters[1, unit]), run)
    return to_x, to_weight, to_bias


@helper
def _interleave(into: Pointer, down: int, planes: Floats) -> None:
    """To the channels last, with lines `down` apart."""
    channels, height, width = planes.shape
    for channel in range(channels):
        for row in range(height):
            line = advance(address(planes), (channel * height + row) * width)
            copy(advance(into, row * down + channel), channels, line, 1, width)


@helper
def _separate(planes: Floats, source: Pointer, down: int) -> None:
    """The reverse of `_interleave`."""
    channels, height, width = planes.shape
    for channel in range(channels):
        for row in range(height):
            line = advance(address(planes), (channel * height + row) * width)
            copy(line, 1, advance(source, row * down + channel), channels, width)


@helper
def _collect(to_filter: Pointer, image: Pointer, reaches: Whole, terms: Terms) -> None:
    (values, starts, count), r = terms, (reaches[0], reaches[1], reaches[2], reaches[3], reaches[4])
    s0 = s1 = s2 = s3 = s4 = repeat(0)
    for term in range(count):
        error, patch = repeat(values[term]), advance(image, starts[term])
        s0 += error * load(patch, r[0])
        s1 += error * load(patch, r[1])
        s2 += error * load(patch, r[2])
        s3 += error * load(patch, r[3])
        s4 += error * load(patch, r[4])
    for vector, total in enumerate((s0, s1, s2, s3, s4)):
        store(to_filter, vector * WIDTH, load(to_filter, vector * WIDTH) + total)


@helper
def _spread(to_image: Pointer, weights: Pointer, reaches: Whole, terms: Terms) -> None:
    values, starts, count = terms
    for term in range(count):
        error, patch = repeat(values[term]), advance(to_image, starts[term])
        for vector in range(_GROUP):
            at = address(reaches)[vector]
            store(patch, at, load(patch, at) + error * load(weights, vector * WIDTH))
