"""A large linear layer whose backward pass skips the errors that a ReLU has made zero."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedgauge.engines.allocation import empty_floats
from fedgauge.engines.cpu.compiling import entry_point, helper
from fedgauge.engines.cpu.fused.records import Floats
from fedgauge.engines.cpu.layers.images import Gradients, as_array
from fedgauge.engines.cpu.vectors import WIDTH, address, advance, load, prefetch, repeat, store

_DENSEST = 0.7
"""The share of non-zero errors up to which skipping beats PyTorch's dense pass."""
FEWEST_WEIGHTS = 2**17
_PANEL = 4 * WIDTH
_BLOCK = 64

Whole = NDArray[np.int64]


def suits(x: Tensor, weight: Tensor) -> bool:
    is_large = weight.numel() >= FEWEST_WEIGHTS and weight.shape[-1] % _PANEL == 0
    return is_large and x.ndim == weight.ndim == 2 and torch.is_grad_enabled()


class SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return torch.nn.functional.linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, errors: Tensor) -> Gradients:
        (x, weight), wanted = context.saved_tensors, context.needs_input_grad
        is_dense = torch.is_grad_enabled() or errors.count_nonzero() > _DENSEST * errors.numel()
        multiply = torch.mm if is_dense else _sparse_product
        return (
            multiply(errors, weight) if wanted[0] else None,
            multiply(errors.T, x) if wanted[1] else None,
            errors.sum(0) if wanted[2] else None,
        )


def _sparse_product(sparse: Tensor, dense: Tensor) -> Tensor:
    results = empty_floats((len(sparse), dense.shape[1]))
    terms = np.empty(_BLOCK, np.int64), np.empty((_BLOCK, _BLOCK), np.int64)
    factors = empty_floats((_BLOCK, _BLOCK))
    _add_up_rows(results, as_array(sparse, (0, 1)), as_array(dense, (0, 1)), *terms, factors)
    return torch.from_numpy(results)


@entry_point
def _add_up_rows(
    results: Floats, sparse: Floats, dense: Floats, counts: Whole, offsets: Whole, factors: Floats
) -> None:
    """Lists the non-zero terms of one block of `sparse` at a time."""
    for top in range(0, len(sparse), _BLOCK):
        for left in range(0, len(dense), _BLOCK):
            into, rows = results[top : top + _BLOCK], dense[left : left + _BLOCK]
            for i in range(len(into)):
                count = 0
                for k in range(len(rows)):
                    offsets[i, count] = k * len(rows[0])
                    factors[i, count] = sparse[top + i, left + k]
                    count += factors[i, count] != 0
                counts[i] = count
            _add_block(into, rows, counts, offsets, factors, left == 0)


@helper
def _add_block(
    results: Floats, dense: Floats, counts: Whole, offsets: Whole, factors: Floats, is_first: bool
) -> None:
    """A panel of `dense` stays in the first-level cache, while the next is fetched."""
    rows, columns = results.shape
    for column in range(0, columns, _PANEL):
        panel = advance(address(dense), column)
        for row in range(rows):
            into = advance(address(results), row * columns + column)
            for part in range(_PANEL, 2 * _PANEL, WIDTH):
                prefetch(advance(into, part))
                prefetch(advance(panel, min(row, len(dense) - 1) * columns + part))
            s0 = s1 = s2 = s3 = repeat(0)
            for term in range(counts[row]):
                factor, at = repeat(factors[row, term]), advance(panel, offsets[row, term])
                s0 += factor * load(at, 0)
                s1 += factor * load(at, WIDTH)
                s2 += factor * load(at, 2 * WIDTH)
                s3 += factor * load(at, 3 * WIDTH)
            for part, total in enumerate((s0, s1, s2, s3)):
                store(into, part * WIDTH, total if is_first else total + load(into, part * WIDTH))
