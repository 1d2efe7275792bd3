"""Dropout whose masks depend on the batch's key alone.

PyTorch draws them from a global generator. Threads would have to take turns at it, and under `vmap`
a client's mask would depend on the others in its stack.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import FunctionType
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedgauge._random import Keys
from fedgauge.engines.cpu.masks import fill_masks
from fedgauge.models.network import Network

Reach = Literal["layers", "calls"]
"""Only PyTorch's own layers that drop values, or the whole pass, which slows every call in it."""


class Masks:
    """Those of one pass on the CPU. Under `vmap`, `member` is the position of a client's key."""

    def __init__(self, keys: Keys, member: Tensor | None = None) -> None:
        self._keys, self._member, self._turn = keys, member, 0

    def next(self, shape: Sequence[int], chance: float) -> Tensor:
        values = np.empty((len(self._keys), math.prod(shape)), np.float32)
        fill_masks(values, self._keys, self._turn, float(chance))
        self._turn += 1
        if self._member is None:
            return torch.from_numpy(values.reshape(shape))
        return functional.embedding(self._member, torch.from_numpy(values)).view(shape)

    def used_by(self, network: Network, reach: Reach) -> AbstractContextManager[object]:
        return _InCalls(self) if reach == "calls" else _in_layers(self, network.running.dropouts)


@contextmanager
def _in_layers(masks: Masks, layers: Sequence[nn.Module]) -> Iterator[None]:
    for layer in layers:
        own = _forward_of_dropout if type(layer) is nn.Dropout else _forward
        vars(layer)["forward"] = partial(own, masks, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _forward(masks: Masks, layer: Any, /, *arguments: Any, **named: Any) -> Any:
    with _InCalls(masks):
        return type(layer).forward(layer, *arguments, **named)


def _forward_of_dropout(masks: Masks, layer: Any, input: Tensor) -> Tensor:
    dropped = _drop(masks, input, layer.p, layer.training, layer.inplace)
    return nn.Dropout.forward(layer, input) if dropped is None else dropped


class _InCalls(TorchFunctionMode):
    def __init__(self, masks: Masks) -> None:
        self._masks = masks

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call(func, self._masks, *args, **kwargs or {})


def _call(function: Callable[..., Any], masks: Masks, /, *arguments: Any, **named: Any) -> Any:
    replacement = _REPLACEMENTS.get(function)
    result = replacement(masks, *arguments, **named) if replacement else None
    return function(*arguments, **named) if result is None else result


def _drop(
    masks: Masks,
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    channels_in: int | None = None,
) -> Tensor | None:
    """Single values, or the channels of an input with so many axes."""
    if not (training and 0 < p <= 1 and x.is_cpu) or channels_in not in (None, x.ndim):
        return None
    shape = x.shape if channels_in is None else (*x.shape[:2], *[1] * (x.ndim - 2))
    mask = masks.next(shape, p)
    mask = mask if x.dtype == torch.float32 else mask.to(x.dtype)
    return x.mul_(mask) if inplace else x * mask


def _attend(
    masks: Masks,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """As PyTorch's `scaled_dot_product_attention`, whose own dropout cannot be reached."""
    if not (0 < dropout_p <= 1 and query.is_cpu) or enable_gqa:
        return None
    scores = query * (query.shape[-1] ** -0.5 if scale is None else scale) @ key.mT
    if is_causal:
        scores = scores + torch.full(scores.shape[-2:], -math.inf, dtype=scores.dtype).triu(1)
    if attn_mask is None:
        weights = scores.softmax(-1)
    else:
        is_boolean = attn_mask.dtype == torch.bool
        scores = scores.where(attn_mask, -math.inf) if is_boolean else scores + attn_mask
        sees_nothing = scores.isneginf().all(-1, keepdim=True)
        weights = scores.masked_fill(sees_nothing, 0).softmax(-1).masked_fill(sees_nothing, 0)
    return (weights * masks.next(weights.shape, dropout_p)).to(value.dtype) @ value


def _attend_with_heads(masks: Masks, *arguments: Any, **named: Any) -> Any:
    """A mode does not see the calls within a call, so PyTorch's own code runs on other globals."""
    original: Any = functional.multi_head_attention_forward
    names = original.__globals__ | {"has_torch_function": lambda _: False}
    for name in ("dropout", "scaled_dot_product_attention"):
        names[name] = partial(_call, names[name], masks)
    return FunctionType(original.__code__, names, argdefs=original.__defaults__)(
        *arguments, **named
    )


def _recur(run: Callable[..., Any], masks: Masks, x: Tensor, *others: Any) -> Any:
    """A recurrent module's call, a layer at a time, since its dropout lies between the layers."""
    match others:
        case (state, weights, bool(bias), int(layers), chance, True, bidirectional, batch_first):
            lengths, layout = [], [batch_first]
        case (steps, state, weights, bool(bias), int(layers), chance, True, bidirectional):
            lengths, layout = [steps], []  # A packed sequence.
        case _:
            return None
    if not (layers > 1 and 0 < chance <= 1 and x.is_cpu):
        return None
    each, ends = len(weights) // layers, []
    for layer in range(layers):
        rows = slice(layer * (1 + bidirectional), (layer + 1) * (1 + bidirectional))
        start = state[rows] if isinstance(state, Tensor) else [part[rows] for part in state]
        own = weights[layer * each : (layer + 1) * each]
        x = x * masks.next(x.shape, chance).to(x.dtype) if layer else x
        x, *end = run(x, *lengths, start, own, bias, 1, 0.0, True, bidirectional, *layout)
        ends.append(end)
    return x, *map(torch.cat, zip(*ends, strict=True))


_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    functional.dropout: _drop,
    functional.dropout1d: partial(_drop, channels_in=3),
    functional.dropout2d: partial(_drop, channels_in=4),
    functional.dropout3d: partial(_drop, channels_in=5),
    functional.scaled_dot_product_attention: _attend,
    functional.multi_head_attention_forward: _attend_with_heads,
    **{
        run: partial(_recur, run) for run in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)
    },
}
"""Each returns the result, or None to leave the call to PyTorch."""
