"""Tells which of PyTorch's calls compiled code can stand in for."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedgauge.engines.cpu.layers.images import output_size

POOLING = torch.max_pool2d, functional.max_pool2d


def are_plain(arguments: Sequence[Any]) -> bool:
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


def is_valid_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, padding: Any) -> bool:
    """Compiled code checks no bounds, so PyTorch must get to refuse the others."""
    return (
        x.ndim == weight.ndim == 4
        and x.shape[1] == weight.shape[1]
        and (bias is None or bias.shape == weight.shape[:1])
        and min(padding) >= 0
        and min(output_size(x, weight, padding)) > 0
    )


def halves(
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> bool:
    """Whether pooling with these settings takes two by two pixels, and drops an odd one."""
    settings = (kernel_size, 2), (stride or 2, 2), (padding, 0), (dilation, 1)
    fits = all(given in (wanted, (wanted, wanted)) for given, wanted in settings)
    return fits and not (ceil_mode or return_indices)
