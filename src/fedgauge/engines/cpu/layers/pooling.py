"""Max pooling over two by two pixels, with the channels last."""

from typing import Any

import torch
from torch import Tensor

from fedgauge.engines.allocation import empty_floats
from fedgauge.engines.cpu.compiling import entry_point
from fedgauge.engines.cpu.fused.records import Floats
from fedgauge.engines.cpu.layers.images import as_array, as_images
from fedgauge.engines.cpu.vectors import WIDTH, address, if_above, if_equal, load, repeat, store


def suits(x: Tensor) -> bool:
    _, channels, height, width = x.shape
    is_even = channels % WIDTH == height % 2 == width % 2 == 0
    return is_even and x.is_contiguous(memory_format=torch.channels_last)


class Pooling(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        maxima, winners = (empty_floats((count, height // 2, width // 2, channels)) for _ in "ab")
        _pool(maxima, winners, as_array(x))
        context.save_for_backward(torch.from_numpy(winners))
        return as_images(maxima)

    @staticmethod
    def backward(context: Any, errors: Tensor) -> Tensor:
        (winners,), (count, channels, height, width) = context.saved_tensors, errors.shape
        if torch.is_grad_enabled():
            corners = [errors.where(winners.permute(0, 3, 1, 2) == i, 0) for i in range(4)]
            return torch.pixel_shuffle(torch.stack(corners, 2).flatten(1, 2), 2)
        to_x = empty_floats((count, 2 * height, 2 * width, channels))
        _unpool(to_x, winners.numpy(), as_array(errors))
        return as_images(to_x)


@entry_point
def _pool(maxima: Floats, winners: Floats, images: Floats) -> None:
    """As in PyTorch, NaN wins, and else the first of equals."""
    count, height, width, channels = maxima.shape
    line = width * channels
    for row in range(count * height):
        for column in range(width):
            for channel in range(0, channels, WIDTH):
                first = 4 * row * line + 2 * column * channels + channel
                best, winner = load(address(images), first), repeat(0)
                for corner in range(1, 4):
                    at = first + corner // 2 * 2 * line + corner % 2 * channels
                    value = load(address(images), at)
                    winner = if_above(value, best, repeat(corner), winner)
                    best = if_above(value, best, value, best)
                at = row * line + column * channels + channel
                store(address(maxima), at, best)
                store(address(winners), at, winner)


@entry_point
def _unpool(to_images: Floats, winners: Floats, errors: Floats) -> None:
    count, height, width, channels = errors.shape
    line = width * channels
    for row in range(count * height):
        for column in range(width):
            for channel in range(0, channels, WIDTH):
                at = row * line + column * channels + channel
                error, winner = load(address(errors), at), load(address(winners), at)
                first = 4 * row * line + 2 * column * channels + channel
                for corner in range(4):
                    at = first + corner // 2 * 2 * line + corner % 2 * channels
                    share = if_equal(winner, repeat(corner), error, repeat(0))
                    store(address(to_images), at, share)
