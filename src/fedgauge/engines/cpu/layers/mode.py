"""Chooses, call by call, which of a module's layers get a quicker version."""

# `Function.apply` carries no types.
# mypy: allow-untyped-calls

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedgauge.engines.cpu.layers import (
    direct_convolution,
    pooling,
    sparse_convolution,
    sparse_linear,
    spectral_convolution,
)
from fedgauge.engines.cpu.layers.calls import POOLING, are_plain, halves, is_valid_convolution
from fedgauge.engines.cpu.layers.images import gives_channels_last


class QuickLayers(TorchFunctionMode):
    """Within it, this thread's suitable calls are replaced. All others are left to PyTorch."""

    has_helped = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, replacement = kwargs or {}, _REPLACEMENTS.get(func)
        result = replacement(*args, **kwargs) if replacement and args and are_plain(args) else None
        if result is None:
            return func(*args, **kwargs)
        self.has_helped = True
        return result


def _convolve(*arguments: Any, **options: Any) -> Any:
    """Only the call that `nn.Conv2d` makes, without stride, dilation or groups."""
    match arguments:
        case (x, weight, bias, (1, 1), (int(), int()) as padding, (1, 1), 1):
            if not is_valid_convolution(x, weight, bias, padding):
                return None
        case _:
            return None
    if spectral_convolution.suits(x, weight, padding):
        outputs = spectral_convolution.SpectralConvolution.apply(x, weight, bias, padding)
        return outputs if gives_channels_last(x, weight) else outputs.contiguous()
    if direct_convolution.suits(weight.shape):
        return direct_convolution.DirectConvolution.apply(x, weight, bias, padding)
    if sparse_convolution.suits(weight):
        return sparse_convolution.SparseConvolution.apply(x, weight, bias, padding)
    return None


def _pool(x: Tensor, *settings: Any, **options: Any) -> Any:
    suits = halves(*settings, **options) and x.ndim == 4 and pooling.suits(x)
    return pooling.Pooling.apply(x) if suits else None


def _linear(*arguments: Any, **options: Any) -> Any:
    match arguments:
        case (x, weight, bias) if (bias is None or bias.shape == weight.shape[:1]) and (
            sparse_linear.suits(x, weight)
        ):
            return sparse_linear.SparseLinear.apply(x, weight, bias)
    return None


def _flatten(x: Tensor, *arguments: Any, **options: Any) -> Tensor | None:
    """Its errors come back with the channels first, which slows the ReLU before it tenfold."""
    if x.ndim != 4 or x.stride(1) != 1 or x.is_contiguous():
        return None
    if x.grad_fn:
        x.register_hook(_with_channels_last)
    return x.flatten(*arguments, **options)


def _with_channels_last(errors: Tensor | None) -> Tensor | None:
    return None if errors is None else errors.contiguous(memory_format=torch.channels_last)


_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.conv2d: _convolve,
    **dict.fromkeys(POOLING, _pool),
    functional.linear: _linear,
    torch.flatten: _flatten,
    Tensor.flatten: _flatten,
}
"""Each returns the result, or None to leave the call to PyTorch."""
