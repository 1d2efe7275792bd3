"""Max pooling over two by two pixels.

With the channels first, each is taken as an image of one channel. Where the channels fill no whole
vector, its other lanes land on values that are stored after it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedgauge.engines.cpu.compiling import entry_point
from fedgauge.engines.cpu.fused.records import Floats
from fedgauge.engines.cpu.layers.images import Pair, copy, empty_images, in_memory
from fedgauge.engines.cpu.vectors import (
    WIDTH,
    address,
    advance,
    if_above,
    if_equal,
    load,
    repeat,
    store,
)


def suits(x: Tensor) -> bool:
    """Unless it has exactly one of the two layouts, that of the result is for PyTorch to choose."""
    has_layout = x.is_contiguous() != x.is_contiguous(memory_format=torch.channels_last)
    return has_layout and x.shape[2] % 2 == x.shape[3] % 2 == 0


class Pooling(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        (count, channels, height, width), context.is_last = x.shape, not x.is_contiguous()
        shape = count, channels, height // 2, width // 2
        (maxima, into), (winners, marks) = (empty_images(shape, context.is_last) for _ in "ab")
        spare = np.empty(2 * x.stride(2) + WIDTH, np.float32)
        _pool(into.values, marks.values, in_memory(x).values, (width // 2, x.stride(3)), spare)
        context.save_for_backward(winners)
        return maxima

    @staticmethod
    def backward(context: Any, errors: Tensor) -> Tensor:
        (winners,), (count, channels, height, width) = context.saved_tensors, errors.shape
        if torch.is_grad_enabled():
            corners = [errors.where(winners == corner, 0) for corner in range(4)]
            return torch.pixel_shuffle(torch.stack(corners, 2).flatten(1, 2), 2)
        to_x, into = empty_images((count, channels, 2 * height, 2 * width), context.is_last)
        if channels % WIDTH or not context.is_last or errors.stride() != winners.stride():
            # In the winners' layout, and with room after them.
            errors = empty_images(errors.shape, context.is_last)[0].copy_(errors)
        line = width, to_x.stride(3)
        _unpool(into.values, in_memory(winners).values, in_memory(errors).values, line)
        return to_x


@entry_point
def _pool(maxima: Floats, winners: Floats, images: Floats, pixels: Pair, spare: Floats) -> None:
    """As in PyTorch, NaN wins, and else the first of equals."""
    width, channels = pixels
    line = width * channels
    for start in range(0, len(maxima), line):
        source = advance(address(images), 4 * start)
        if 4 * (start + line) + WIDTH > len(images):  # PyTorch leaves no room after its tensors.
            copy(address(spare), 1, source, 1, 4 * line)
            source = address(spare)
        for column in range(0, line, channels):
            for channel in range(0, channels, WIDTH):
                first = 2 * column + channel
                best, winner = load(source, first), repeat(0)
                for corner in range(1, 4):
                    value = load(source, first + corner // 2 * 2 * line + corner % 2 * channels)
                    winner = if_above(value, best, repeat(corner), winner)
                    best = if_above(value, best, value, best)
                store(address(maxima), start + column + channel, best)
                store(address(winners), start + column + channel, winner)


@entry_point
def _unpool(to_images: Floats, winners: Floats, errors: Floats, pixels: Pair) -> None:
    width, channels = pixels
    line, into = width * channels, address(to_images)
    for start in range(0, len(errors), line):
        for down in range(2):
            for first in range(start, start + line, channels):
                for across in range(2):
                    corner = repeat(2 * down + across)
                    for at in range(0, channels, WIDTH):
                        error = load(address(errors), first + at)
                        winner = load(address(winners), first + at)
                        store(into, at, if_equal(winner, corner, error, repeat(0)))
                    into = advance(into, channels)
