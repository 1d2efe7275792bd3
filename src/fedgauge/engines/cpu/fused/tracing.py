"""Records the steps of a module's forward pass, which runs on stand-ins that hold no values.

Any call that `steps` does not know is refused, so a branch on values cannot go unseen. `torch.fx`
would do as much, but it patches `nn.Module` for all threads, and cannot follow `len(x)`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode, handle_torch_function

from fedgauge.engines.cpu.fused.steps import STEPS_OF, NotFusibleError, Step, batch_norm_layer
from fedgauge.models.calling import PLAIN
from fedgauge.models.network import recording_input

USES_BATCH_SIZE = "the model uses the batch's size for more than reshaping"

_RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "float", "to"}
_COPIES = {"contiguous", "clone"}
_QUERIES = {"dim", "ndim", "dtype", "device", "is_floating_point", "shape", "size", "__len__"}


class Trace(NamedTuple):
    steps: list[Step]
    before_head: int
    """How many of them make the features, which are the inputs of the last module with weights."""
    asks_length: bool
    """Whether it calls `len(x)`, whose result it can use unseen."""


def trace(module: nn.Module, head: nn.Module, shape: tuple[int, ...]) -> Trace:
    """For a batch of this `shape`. `module` must be a private copy."""
    recorder = _Recorder(module, x := _stand_in(shape))
    try:
        with (
            _batch_norms_whole(module),
            recording_input(head) as seen,
            torch.enable_grad(),
            disable_saved_tensors_hooks("it uses checkpointing"),
            recorder,
        ):
            outputs = PLAIN(module, x)
    except Exception as error:  # The user's forward can raise anything.
        reason = (
            error if isinstance(error, NotFusibleError) else f"tracing the model fails ({error})"
        )
        raise NotFusibleError(recorder.refusal or str(reason)) from None
    if recorder.refusal or recorder.loose_lengths > 0:
        raise NotFusibleError(recorder.refusal or USES_BATCH_SIZE)
    recorder.check_latest(outputs)
    if not seen or (before_head := recorder.steps_to(seen[-1])) is None:
        raise NotFusibleError("the model's last layer with weights does not run on its inputs")
    return Trace(recorder.steps, before_head, recorder.asks_length)


@contextmanager
def _batch_norms_whole(module: nn.Module) -> Iterator[None]:
    def forward(layer: Any, x: Tensor) -> Any:
        return handle_torch_function(batch_norm_layer, (x,), x, layer)

    norms = [layer for layer in module.modules() if type(layer).forward is _BatchNorm.forward]
    for layer in norms:
        vars(layer)["forward"] = partial(forward, layer)
    try:
        yield
    finally:
        for layer in norms:
            del layer.forward


def _stand_in(shape: tuple[int, ...]) -> Tensor:
    return torch.zeros((), dtype=torch.float32, device="cpu").expand(shape)


class _BatchSize(int):
    """A number that can only be handed on."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise NotFusibleError(USES_BATCH_SIZE)

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __int__ = __float__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __and__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _refuse


class _Recorder(TorchFunctionMode):
    def __init__(self, module: nn.Module, x: Tensor) -> None:
        self.steps: list[Step] = []
        self.refusal = ""
        """Kept, since the forward pass may catch the exception."""
        self.asks_length = False
        self.loose_lengths = 0
        """Results of `len(x)`, which cannot be a `_BatchSize`, that no reshaping has used."""
        self._rows, self._made = len(x), {id(x): (x, 0)}
        self._names = {id(t): n for n, t in (*module.named_parameters(), *module.named_buffers())}

    def steps_to(self, x: object) -> int | None:
        """How many steps made `x`, if it comes from the inputs."""
        return self._made[id(x)][1] if id(x) in self._made else None

    def check_latest(self, x: object) -> None:
        if self.steps_to(x) != len(self.steps):
            raise NotFusibleError("the model's layers do not form one chain from inputs to outputs")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, named = (
            (func.__self__ if func.__name__ == "__get__" else func).__name__,
            {**(kwargs or {})},
        )
        x, *rest = args or [named.pop("input", None)]
        try:
            if name in _QUERIES:
                return self._answer(name, func, x, rest, named)
            if name == "_set_grad_enabled" or not torch.is_grad_enabled():
                raise NotFusibleError("part of the model runs without gradients, or has its own")
            if torch.is_autocast_enabled("cpu"):
                raise NotFusibleError("part of the model runs under autocast")
            if name in _RESHAPES | _COPIES and id(x) in self._made:
                if name in _COPIES:
                    return self._reshaped(x, _stand_in(x.shape), rest)
                if name == "to":  # A copy of the whole batch could take gigabytes.
                    y = func(x[:0], *rest, **named).new_zeros(()).expand(x.shape)
                    return self._reshaped(x, y, rest)
                return self._reshaped(x, func(x, *rest, **named), rest)
            return self._computed(name, x, rest, named)
        except NotFusibleError as refusal:
            self.refusal = self.refusal or str(refusal)
            raise

    def _answer(self, name: str, func: Any, x: Any, rest: list[Any], named: dict[str, Any]) -> Any:
        if id(x) in self._made and x.shape[:1] == (self._rows,):
            if name == "__len__":
                self.asks_length = True
                self.loose_lengths += 1
            if name in ("shape", "size"):
                shape, axes = (
                    torch.Size([_BatchSize(self._rows), *x.shape[1:]]),
                    [*rest, *named.values()],
                )
                return shape[axes[0]] if axes else shape
        return func(x, *rest, **named)

    def _reshaped(self, x: Tensor, y: Tensor, sizes: list[Any]) -> Tensor:
        if y.dtype != torch.float32 or not y.is_cpu:
            raise NotFusibleError("the model changes the type or device of its values")
        # A squeeze takes the axis of examples from a batch of one.
        if y.shape[:1] != (self._rows,) and self._rows > 1:
            raise NotFusibleError("the model reshapes across examples")
        first = sizes[0][0] if sizes and isinstance(sizes[0], tuple | list) else sizes and sizes[0]
        self.loose_lengths -= type(first) is int and first == self._rows
        self._made[id(y)] = y, self._made[id(x)][1]
        return y

    def _computed(self, name: str, x: Any, rest: list[Any], named: dict[str, Any]) -> Any:
        is_in_place = named.pop("inplace", name.endswith("_") and not name.endswith("__"))
        name = name.strip("_")
        if name not in STEPS_OF:
            raise NotFusibleError(
                f"the model calls {name} (the kernel runs only a chain of linear layers, the "
                "usual activations, dropout, BatchNorm1d and LayerNorm)"
            )
        self.check_latest(x)
        steps = STEPS_OF[name](x, *rest, **named)
        self.steps += map(self._with_names, steps)
        if name == "linear":
            x = _stand_in((*x.shape[:-1], len(steps[0].tensors["weight"])))
        elif steps and not is_in_place:
            x = _stand_in(x.shape)
        self._made[id(x)] = x, len(self.steps)
        return x

    def _with_names(self, step: Step) -> Step:
        given = {role: tensor for role, tensor in step.tensors.items() if tensor is not None}
        if not all(id(tensor) in self._names for tensor in given.values()):
            raise NotFusibleError("a layer's weights are not parameters or buffers of the model")
        return step._replace(tensors={role: self._names[id(t)] for role, t in given.items()})
