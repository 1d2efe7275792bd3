"""Hands a user's loss or metric its arguments in the shapes that it was written for."""

import warnings
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Function = Callable[[Tensor, Tensor], Any]


def without_broadcasting(function: Function, outputs: Tensor, targets: Tensor) -> Function:
    """`function`, given outputs in the targets' shape or the model's, as a sample shows it needs.

    Shapes [n] and [n, 1] silently combine to [n, n]. That happens if the two are passed as they
    are, and also if they are aligned for a function that aligns them itself.
    """
    if outputs.numel() != targets.numel():
        return function
    own = outputs.shape[1:]

    def aligned(outputs: Tensor, targets: Tensor) -> Any:
        wanted = targets.to(outputs.dtype) if _needs_real_labels(function) else targets
        return function(outputs.reshape(targets.shape), wanted)

    def as_returned(outputs: Tensor, targets: Tensor) -> Any:
        return function(outputs.reshape(len(outputs), *own), targets)

    def trouble(candidate: Function) -> tuple[bool, int, int]:
        # PyTorch's own losses warn when they broadcast.
        with warnings.catch_warnings(record=True, action="always") as seen, _Largest() as largest:
            try:
                candidate(outputs, targets)
            except Exception:  # The user's function can raise anything.
                return True, 0, 0
        return False, len(seen), largest.size

    return min(aligned, as_returned, key=trouble)


def _needs_real_labels(function: Function) -> bool:
    return (
        isinstance(function, nn.BCEWithLogitsLoss)
        or function is nn.functional.binary_cross_entropy_with_logits
    )


class _Largest(TorchFunctionMode):
    """The size of the largest tensor that a block computes."""

    size = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.size = max(self.size, result.numel())
        return result
