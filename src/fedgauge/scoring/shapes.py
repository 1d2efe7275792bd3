"""Hands a user's loss or metric its arguments in the shapes that it was written for."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Function = Callable[[Tensor, Tensor], Any]

_BINARY_CLASSES = nn.BCELoss, nn.BCEWithLogitsLoss
_BINARY_FUNCTIONS = functional.binary_cross_entropy, functional.binary_cross_entropy_with_logits


def without_broadcasting(function: Function, outputs: Tensor, targets: Tensor) -> Function:
    """`function`, given outputs in the targets' shape or the model's, as a sample shows it needs.

    Shapes [n] and [n, 1] silently combine to [n, n]. That happens if the two are passed as they
    are, and also if they are aligned for a function that aligns them itself.
    """
    is_binary = isinstance(function, _BINARY_CLASSES) or function in _BINARY_FUNCTIONS
    own = outputs.shape[1:]

    def aligned(outputs: Tensor, targets: Tensor) -> Any:
        wanted = targets.to(outputs.dtype) if is_binary else targets
        return function(outputs.reshape(targets.shape), wanted)

    def as_returned(outputs: Tensor, targets: Tensor) -> Any:
        is_reshaped = outputs.ndim != 1 + len(own)
        return function(outputs.reshape(len(outputs), *own) if is_reshaped else outputs, targets)

    def one_hot(outputs: Tensor, labels: Tensor) -> Any:
        classes = torch.arange(outputs.shape[-1], device=labels.device)
        return function(outputs, (labels[..., None] == classes).to(outputs.dtype))

    def trouble(candidate: Function) -> tuple[bool, int, int]:
        # PyTorch's own losses warn when they broadcast.
        with warnings.catch_warnings(record=True, action="always") as seen, _Largest() as largest:
            try:
                candidate(outputs, targets)
            except Exception:  # The user's function can raise anything.
                return True, 0, 0
        return False, len(seen), largest.size

    if outputs.numel() == targets.numel():
        return min(aligned, as_returned, key=trouble)
    may_be_one_hot = outputs.shape[:-1] == targets.shape and not targets.is_floating_point()
    if may_be_one_hot and len(outputs) == outputs.shape[-1]:
        # With as many rows as classes, class numbers would broadcast and so seem to work.
        outputs, targets = torch.cat([outputs, outputs]), torch.cat([targets, targets])
    # A federation keeps one-hot labels as class numbers, so a function written for them fails.
    if may_be_one_hot and trouble(function)[0] and trouble(one_hot)[:2] == (False, 0):
        return one_hot
    return function


class _Largest(TorchFunctionMode):
    """The size of the largest tensor that a block computes."""

    size = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.size = max(self.size, result.numel())
        return result
