"""Chooses, call by call, which of a module's layers get a quicker version."""

# `Function.apply` carries no types.
# mypy: allow-untyped-calls

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedgauge.engines.cpu.layers import (
    first_convolution,
    pooling,
    sparse_convolution,
    sparse_linear,
    spectral_convolution,
)
from fedgauge.engines.cpu.layers.images import output_size


@cache
def _keep_freed_memory() -> None:
    """glibc returns a step's temporaries to the system, and the next step then spends a quarter
    of its time in page faults. It keeps twice the largest block it has seen freed, up to 32 MB.
    """
    np.empty(31 * 2**20, np.uint8)


class QuickLayers(TorchFunctionMode):
    """Within it, this thread's suitable calls are replaced. All others are left to PyTorch."""

    def __init__(self) -> None:
        super().__init__()
        _keep_freed_memory()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, replacement = kwargs or {}, _REPLACEMENTS.get(func)
        result = replacement(*args, **kwargs) if replacement and args and _are_plain(args) else None
        return func(*args, **kwargs) if result is None else result


def _are_plain(arguments: Sequence[Any]) -> bool:
    if torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active():
        return False
    return all(
        type(value) in (Tensor, nn.Parameter)
        and (value.dtype, value.layout) == (torch.float32, torch.strided)
        and value.is_cpu
        and value.numel()
        for value in arguments
        if isinstance(value, Tensor)
    )


def _convolve(*arguments: Any, **options: Any) -> Any:
    """Only the call that `nn.Conv2d` makes, without stride, dilation or groups."""
    match arguments:
        case (x, weight, bias, (1, 1), (int(), int()) as padding, (1, 1), 1):
            if not _is_valid_convolution(x, weight, bias, padding):
                return None
        case _:
            return None
    layer: Any
    if first_convolution.suits(x, weight):
        layer = first_convolution.FirstConvolution
    elif spectral_convolution.suits(x, weight, padding):
        layer = spectral_convolution.SpectralConvolution
    elif sparse_convolution.suits(weight):
        return sparse_convolution.SparseConvolution.apply(x, weight, bias, padding)
    else:
        return None
    outputs = layer.apply(x, weight, bias, padding)
    # The layout must be the one PyTorch gives, since the module may go on to call `view`.
    is_channels_last = _is_channels_last(x) or (weight.stride(1) == 1 and weight[0, 0].numel() > 1)
    return outputs if is_channels_last else outputs.contiguous()


def _is_channels_last(x: Tensor) -> bool:
    """As PyTorch judges it: the axes lie in that order, with or without gaps."""
    images, channels, down, across = x.stride()
    return 0 < channels * x.shape[1] <= across and across * x.shape[3] <= down <= images


def _is_valid_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, padding: Any) -> bool:
    """Compiled code checks no bounds, so PyTorch must get to refuse the others."""
    return (
        x.ndim == weight.ndim == 4
        and x.shape[1] == weight.shape[1]
        and (bias is None or bias.shape == weight.shape[:1])
        and min(padding) >= 0
        and min(output_size(x, weight, padding)) > 0
    )


def _pool(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    settings = (kernel_size, 2), (stride or 2, 2), (padding, 0), (dilation, 1)
    halves = all(given in (wanted, (wanted, wanted)) for given, wanted in settings)
    suits = halves and not return_indices and x.ndim == 4 and pooling.suits(x)
    return pooling.Pooling.apply(x) if suits else None


def _linear(*arguments: Any, **options: Any) -> Any:
    match arguments:
        case (x, weight, bias) if (bias is None or bias.shape == weight.shape[:1]) and (
            sparse_linear.suits(x, weight)
        ):
            return sparse_linear.SparseLinear.apply(x, weight, bias)
    return None


def _flatten(x: Tensor, *arguments: Any, **options: Any) -> None:
    """Its errors come back with the channels first, which slows the ReLU before it tenfold."""
    if x.grad_fn and x.ndim == 4 and x.stride(1) == 1:
        x.register_hook(_with_channels_last)


def _with_channels_last(errors: Tensor | None) -> Tensor | None:
    return None if errors is None else errors.contiguous(memory_format=torch.channels_last)


_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.conv2d: _convolve,
    torch.max_pool2d: _pool,
    functional.max_pool2d: _pool,
    functional.linear: _linear,
    torch.flatten: _flatten,
    Tensor.flatten: _flatten,
}
"""Each returns the result, or None to leave the call to PyTorch."""
