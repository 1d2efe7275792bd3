"""Joins a convolution to the ReLU and pooling after it, however the model spells those.

The layer returns a `_Deferred` in place of its maps. Pooling that runs the joined step, and any
other use runs the plain one.
"""

# `Function.apply` carries no types.
# mypy: allow-untyped-calls

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from fedgauge.engines.cpu.layers import direct_convolution
from fedgauge.engines.cpu.layers.calls import POOLING, are_plain, halves, is_valid_convolution
from fedgauge.engines.cpu.layers.images import output_size
from fedgauge.engines.cpu.layers.pooled_convolution import PooledConvolution
from fedgauge.errors import FedgaugeError

_RECTIFYING = {functional.relu: False, torch.relu: False, Tensor.relu: False}
_RECTIFYING |= {torch.relu_: True, Tensor.relu_: True}
"""Whether each acts in place."""
_MOST_PIXELS = 2**24
"""The joined step counts them in floats."""
_NOTHING = torch.empty(0)


def pooled_layers(module: nn.Module, run: Callable[[], object]) -> list[str]:
    """The names of the convolutions whose maps are only pooled when the module is `run`."""
    layers = dict(module.named_modules())
    # A hook may keep the maps, and read them when the weights have moved on.
    if nn.modules.module._global_forward_hooks or any(m._forward_hooks for m in layers.values()):
        return []
    if not (suitable := {name: layer for name, layer in layers.items() if _suits(layer)}):
        return []
    seen: list[tuple[nn.Module, bool]] = []
    try:
        with deferred(list(suitable.values()), seen):
            run()
    except Exception:  # The model may hand the maps to code that cannot tell they are deferred.
        return []
    return [n for n, m in suitable.items() if (m, True) in seen and (m, False) not in seen]


def _suits(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and (layer.stride, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1)
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
        and "forward" not in vars(layer)
        and direct_convolution.suits((layer.out_channels, layer.in_channels, *layer.kernel_size))
    )


@contextmanager
def deferred(layers: Sequence[Any], seen: list[Any] | None = None) -> Iterator[None]:
    """`seen` gets the layer for each use of its maps, and whether that ran the joined step."""
    for layer in layers:
        vars(layer)["forward"] = partial(_defer, layer, [] if seen is None else seen)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _defer(layer: Any, seen: list[Any], input: Tensor) -> Tensor:
    call = input, layer.weight, layer.bias, layer.padding
    with torch._C.DisableTorchFunction():
        if are_plain(call) and is_valid_convolution(*call) and input.numel() < _MOST_PIXELS:
            return _Deferred.of(_Maps(layer, call, seen), is_rectified=False)
    return nn.Conv2d.forward(layer, input)


class _Maps:
    """What a layer was called on, for as long as its maps may be needed."""

    def __init__(self, layer: nn.Module, call: tuple[Any, ...], seen: list[Any]) -> None:
        self._layer, self._call, self._seen = layer, call, seen
        self._version, self._had_grad = call[0]._version, torch.is_grad_enabled()

    def is_as_called(self) -> bool:
        version: int = self._call[0]._version
        return (version, torch.is_grad_enabled()) == (self._version, self._had_grad)

    def refuse_own_function(self) -> None:
        """A stand-in is no part of the graph, so the function would pass nothing back to it."""
        is_within = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        if is_within and self._had_grad:
            raise FedgaugeError(
                "the model hands a convolution's outputs to its own autograd.Function in some "
                "passes only; give that function their clone()"
            )

    def plain(self, is_rectified: bool) -> Tensor:
        self._seen.append((self._layer, False))
        x, weight, bias, padding = self._call
        with torch.set_grad_enabled(self._had_grad):
            maps = torch.conv2d(x, weight, bias, 1, padding)
            return maps.relu() if is_rectified else maps

    def pooled(self, is_rectified: bool) -> Any:
        x, weight, _, padding = self._call
        if min(output_size(x, weight, padding)) < 2:
            return None
        self._seen.append((self._layer, True))
        return PooledConvolution.apply(*self._call, is_rectified)


class _Deferred(Tensor):
    maps: _Maps
    is_rectified: bool
    known: Any = None

    @classmethod
    def of(cls, maps: _Maps, *, is_rectified: bool) -> "_Deferred":
        made = _NOTHING.as_subclass(cls)
        made.maps, made.is_rectified = maps, is_rectified
        return made

    def computed(self) -> Any:
        self.maps.refuse_own_function()
        if self.known is None:
            self.known = self.maps.plain(self.is_rectified)
        return self.known

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, first = kwargs or {}, args[0] if args else None
        if isinstance(first, cls) and first.known is None and first.maps.is_as_called():
            with torch._C.DisableTorchFunction():
                if func in _RECTIFYING and (_RECTIFYING[func] or kwargs.get("inplace")):
                    first.is_rectified = True
                    return first
                if func in _RECTIFYING:
                    return cls.of(first.maps, is_rectified=True)
                is_halved = func in POOLING and halves(*args[1:], **kwargs)
                if is_halved and (maxima := first.maps.pooled(first.is_rectified)) is not None:
                    return maxima
        args, kwargs = tree_map_only(cls, cls.computed, (args, kwargs))
        return func(*args, **kwargs)
