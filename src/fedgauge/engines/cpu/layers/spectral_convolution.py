"""Convolution as a product of spectra, for wide filters between many channels on small images.

A spectrum is `[images, waves down, waves across, channels]`, with a cosine and a sine for each
frequency. Frequencies lie halfway between the usual ones, so that none is purely real. What wraps
around then changes sign, but it lands only where nothing is read.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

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
from fedgauge.engines.cpu.vectors import (
    WIDTH,
    Pointer,
    address,
    advance,
    load,
    prefetch,
    repeat,
    store,
)

_LARGEST_SHARE = 0.4
"""Of a direct convolution's arithmetic, up to which this one is the quicker."""
_FILTER_COST = 4
"""Of handling the filters' spectrum, in images."""
_LARGEST_SPECTRUM = 2**22  # floats

Waves = tuple[Floats, Floats]
"""Down and across, each `[waves, positions]`."""


def _periods(x: Tensor, padding: Pair) -> Pair:
    down, across = ((x.shape[2 + i] + padding[i] + 1) // 2 * 2 for i in (0, 1))
    return down, across


def suits(x: Tensor, weight: Tensor, padding: Pair) -> bool:
    (units, channels, _, _), (down, across) = weight.shape, _periods(x, padding)
    height, width = output_size(x, weight, padding)
    filters = down * across * units * channels
    if units % WIDTH or channels % WIDTH or filters > _LARGEST_SPECTRUM:
        return False
    transforms = down * across * (down + across) * (units + channels)
    cost = 1.5 * filters * (len(x) + _FILTER_COST) + transforms * len(x)
    return cost <= _LARGEST_SHARE * len(x) * height * width * weight.numel()


@cache
def _wave_table(period: int, positions: range) -> Floats:
    angles = np.outer(np.arange(1, period, 2), positions) * np.pi / period
    return np.stack([np.cos(angles), np.sin(angles)], 1).reshape(period, -1).astype(np.float32)


def _waves(periods: Pair, sizes: Any, first: Pair = (0, 0), step: int = 1) -> Waves:
    down, across = (
        _wave_table(period, range(start, start + step * size, step))
        for period, size, start in zip(periods, sizes, first, strict=True)
    )
    return down, across


class SpectralConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: Pair
    ) -> Tensor:
        periods = _periods(x, padding)
        images = _transform(as_array(x), _waves(periods, x.shape[2:]))
        taps = _waves(periods, weight.shape[2:], padding, -1)
        outputs = _multiply(images, _transform(as_array(weight, (1, 2, 3, 0)), taps))
        context.save_for_backward(x, weight, torch.from_numpy(images))
        context.padding = padding
        return as_images(_invert(outputs, _waves(periods, output_size(x, weight, padding)), bias))

    @staticmethod
    def backward(context: Any, errors: Tensor) -> Gradients:
        if torch.is_grad_enabled():
            return plain_convolution_backward(context, errors)
        (x, weight, images), (top, left) = context.saved_tensors, context.padding
        periods, dense = _periods(x, context.padding), as_array(errors)
        spectrum = _transform(dense, _waves(periods, errors.shape[2:]))
        to_x = to_weight = to_bias = None
        if context.needs_input_grad[0]:
            taps = _waves(periods, weight.shape[2:], (-top, -left))
            mirrored = _transform(as_array(weight), taps)
            to_x = as_images(_invert(_multiply(spectrum, mirrored), _waves(periods, x.shape[2:])))
        if context.needs_input_grad[1]:
            taps = _waves(periods, weight.shape[2:], context.padding, -1)
            filters = _invert(_multiply(images.numpy(), spectrum, adjoint=True), taps)
            to_weight = torch.from_numpy(filters).permute(3, 0, 1, 2)
        if context.needs_input_grad[2]:
            to_bias = torch.from_numpy(dense).flatten(1).sum(0).view(-1, len(weight)).sum(0)
        return to_x, to_weight, to_bias, None


def _transform(images: Floats, waves: Waves, bias: Tensor | None = None) -> Floats:
    (count, _, width, channels), (down, across) = images.shape, waves
    results = empty_floats((count, len(down), len(across), channels))
    halfway, zeros = empty_floats((len(down), width * channels)), np.zeros(width * channels, "f")
    _apply_waves(results, images, down, across, bias_or_zeros(bias, channels), halfway, zeros)
    return results


def _invert(spectrum: Floats, waves: Waves, bias: Tensor | None = None) -> Floats:
    """Also halves it, since `_multiply` doubles."""
    down, across = waves
    scale = 2 / (len(down) * len(across))
    return _transform(spectrum, (down.T.copy() * scale, across.T.copy()), bias)


def _multiply(left: Floats, right: Floats, *, adjoint: bool = False) -> Floats:
    """Twice the matrix product at each frequency; `adjoint` takes `left`'s conjugate transpose."""
    rows = left.shape[3] if adjoint else len(left)
    results = empty_floats((rows, *right.shape[1:]))
    a, b, c = (empty_floats((6, len(v), v.shape[3])) for v in (left, right, results))
    _multiply_frequencies(results, left, right, adjoint, a, b, c, np.zeros(c.shape[2], "f"))
    return results


@entry_point
def _apply_waves(
    results: Floats,
    images: Floats,
    down: Floats,
    across: Floats,
    bias: Floats,
    halfway: Floats,
    zeros: Floats,
) -> None:
    count, height, width, channels = images.shape
    line = width * channels
    for image in range(count):
        product(
            (address(halfway), line),
            (address(zeros), 0),
            (address(down), height, 1),
            (address(images[image]), line),
            (len(down), line, height),
        )
        for row in range(len(down)):
            product(
                (address(results[image, row]), channels),
                (address(bias), 0),
                (address(across), width, 1),
                (address(halfway[row]), channels),
                (len(across), channels, width),
            )


@entry_point
def _multiply_frequencies(
    results: Floats,
    left: Floats,
    right: Floats,
    adjoint: bool,
    a: Floats,
    b: Floats,
    c: Floats,
    zeros: Floats,
) -> None:
    """The four products of cosines and sines make two complex numbers, and Karatsuba's method
    multiplies each of those by three real products. `a`, `b` and `c` hold these six planes.
    """
    (_, rows, columns), depth = c.shape, len(right)
    a_row, a_step = (1, rows) if adjoint else (depth, 1)
    for down in range(0, right.shape[1], 2):
        for across in range(0, right.shape[2], 2):
            _split(a, left, down, across, -1.0 if adjoint else 1.0)
            _split(b, right, down, across, 1.0)
            for plane in range(6):
                product(
                    (address(c[plane]), columns),
                    (address(zeros), 0),
                    (address(a[plane]), a_row, a_step),
                    (address(b[plane]), columns),
                    (rows, columns, depth),
                )
            _join(results, c, down, across)


@helper
def _corners(spectrum: Floats, row: int, down: int, across: int) -> tuple[Pointer, Pointer]:
    """The cosine down and the sine down; in each, the sine across follows the cosine."""
    _, height, width, channels = spectrum.shape
    cosine = advance(address(spectrum), ((row * height + down) * width + across) * channels)
    return cosine, advance(cosine, width * channels)


@helper
def _fetch_ahead(spectrum: Floats, cosine: Pointer, sine: Pointer, j: int) -> None:
    """The processor does not foresee the long stride between rows."""
    _, height, width, channels = spectrum.shape
    ahead = 2 * height * width * channels + 2 * j
    for offset in (ahead, ahead + WIDTH):
        prefetch(advance(cosine, offset))
        prefetch(advance(sine, offset))


@helper
def _split(planes: Floats, spectrum: Floats, down: int, across: int, sign: float) -> None:
    _, rows, columns = planes.shape
    size, signs = rows * columns, repeat(sign)
    for row in range(rows):
        cosine, sine = _corners(spectrum, row, down, across)
        for j in range(0, columns, WIDTH):
            _fetch_ahead(spectrum, cosine, sine, j)
            cos_cos, cos_sin = load(cosine, j), load(cosine, columns + j) * signs
            sin_cos, sin_sin = load(sine, j) * signs, load(sine, columns + j)
            into = advance(address(planes), row * columns + j)
            real, imaginary = cos_cos - sin_sin, sin_cos + cos_sin
            store(into, 0, real)
            store(into, size, imaginary)
            store(into, 2 * size, real + imaginary)
            real, imaginary = cos_cos + sin_sin, sin_cos - cos_sin
            store(into, 3 * size, real)
            store(into, 4 * size, imaginary)
            store(into, 5 * size, real + imaginary)


@helper
def _join(spectrum: Floats, planes: Floats, down: int, across: int) -> None:
    _, rows, columns = planes.shape
    size = rows * columns
    for row in range(rows):
        cosine, sine = _corners(spectrum, row, down, across)
        for j in range(0, columns, WIDTH):
            _fetch_ahead(spectrum, cosine, sine, j)
            at = advance(address(planes), row * columns + j)
            first, second = load(at, 0), load(at, size)
            real, imaginary = first - second, load(at, 2 * size) - first - second
            first, second = load(at, 3 * size), load(at, 4 * size)
            other_real, other_imaginary = first - second, load(at, 5 * size) - first - second
            store(cosine, j, real + other_real)
            store(cosine, columns + j, imaginary - other_imaginary)
            store(sine, j, imaginary + other_imaginary)
            store(sine, columns + j, other_real - real)
