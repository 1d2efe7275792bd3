"""Decides whether a model is a chain of layers that the kernel has, by what it computes."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import nn

from fedgauge.engines.cpu.fused.records import BATCH_NORM, DROPOUT
from fedgauge.engines.cpu.fused.side_effects import state_of
from fedgauge.engines.cpu.fused.steps import NotFusibleError
from fedgauge.engines.cpu.fused.tracing import USES_BATCH_SIZE, Trace, trace
from fedgauge.engines.losses import Loss
from fedgauge.models.calling import PLAIN
from fedgauge.models.copying import copy_of
from fedgauge.models.network import Network

__all__ = ["Chain", "NotFusibleError", "recognize"]

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_MANY_ROWS = 4099
"""Above any likely threshold on a batch's size, and unlike any width."""
_USUAL_ROWS = 2, 4, 8, 10, 16, 20, 32, 50, 64, 100, 128, 256


class Twin:
    """A copy of a network's module that shares its parameters, and may be run freely."""

    def __init__(self, network: Network) -> None:
        self.module = copy_of(network.module, {id(p): p for p in network.module.parameters()})
        self.head = self.module.get_submodule(network.traits.call_order[-1])
        self._switching = [layer for layer in self.module.modules() if layer.training]

    def set_to(self, *, training: bool) -> nn.Module:
        """Layers that were in eval mode stay so."""
        for layer in self._switching:
            vars(layer)["training"] = training
        return self.module


@dataclass(frozen=True)
class Chain:
    training: Trace
    predicting: Trace
    own_code: Twin | None
    """The module, unless it is made of PyTorch's own layers alone, which hide nothing."""


_KNOWN: WeakKeyDictionary[nn.Module, Chain] = WeakKeyDictionary()


def recognize(network: Network, objective: Loss) -> Chain:
    _check_setting(network, objective)
    chain = _KNOWN.get(network.module) or _chain_of(network)
    if chain.own_code is None:  # A twin's statistics move when it is probed.
        _KNOWN[network.module] = chain
    return chain


def _chain_of(network: Network) -> Chain:
    _check_layers(network.module)
    twin, example = Twin(network), network.traits.inputs.shape[1:]

    def traced(*, training: bool, rows: int = _MANY_ROWS) -> Trace:
        return trace(twin.set_to(training=training), twin.head, (rows, *example))

    own = not all(map(_is_pytorchs, twin.module.modules()))
    training = traced(training=True)
    has_modes = own or any(step.kind in (DROPOUT, BATCH_NORM) for step in training.steps)
    predicting = traced(training=False) if has_modes else training
    if any(step.kind == DROPOUT for step in predicting.steps):
        raise NotFusibleError("the model drops out in eval mode too (pass training=self.training)")
    if any(step.kind == BATCH_NORM for step in predicting.steps):
        raise NotFusibleError("a BatchNorm uses the batch's statistics in eval mode too")
    if not own:
        return Chain(training, predicting, None)
    before = list(map(state_of, twin.module.modules()))
    sizes = (1, *_USUAL_ROWS) if training.asks_length or predicting.asks_length else (1,)
    again = [(traced(training=True, rows=n), traced(training=False, rows=n)) for n in sizes]
    if list(map(state_of, twin.module.modules())) != before:
        raise NotFusibleError("the model changes a variable as it runs, such as a counter or list")
    if any(each != (training, predicting) for each in again):
        raise NotFusibleError(f"{USES_BATCH_SIZE}, or differs from call to call")
    return Chain(training, predicting, twin)


def _check_setting(network: Network, objective: Loss) -> None:
    if network.device.type != "cpu" or network.dtype != torch.float32:
        raise NotFusibleError("it needs float32 weights on the CPU")
    if objective.name not in ("cross_entropy", "mse"):
        raise NotFusibleError("it knows only the cross_entropy and mse losses")
    if network.calling != PLAIN:
        raise NotFusibleError("it takes no mapping of inputs, autocast or augment")
    if network.traits.inputs.dtype != torch.float32:
        raise NotFusibleError("it needs real numbers as inputs")
    if objective.form.is_multi_label or (
        objective.name == "cross_entropy" and network.traits.outputs.ndim > 2
    ):
        raise NotFusibleError("it needs one label a row")
    if objective.form.ignored is not None:
        raise NotFusibleError("it cannot leave out a label")
    if network.traits.draws_outside_torch:
        raise NotFusibleError("the model draws random numbers from NumPy or Python")
    if any(entry.is_buffer and not entry.is_batch_norm for entry in network.layout.entries):
        raise NotFusibleError("the model changes a buffer that is not BatchNorm's")
    if not network.traits.call_order:
        raise NotFusibleError("the model uses its layers' weights without calling the layers")


def _check_layers(module: nn.Module) -> None:
    if any(getattr(nn.modules.module, f"_global{hooks}") for hooks in _HOOKS):
        raise NotFusibleError("hooks are registered for all modules")
    for layer in module.modules():
        if any(getattr(layer, hooks) for hooks in _HOOKS):
            raise NotFusibleError(f"a {type(layer).__name__} layer has hooks")
        if isinstance(layer, nn.RNNBase | nn.MultiheadAttention):
            raise NotFusibleError(f"the kernel has no {type(layer).__name__} layer")
        is_compiled = isinstance(layer, torch.jit.ScriptModule) or layer._compiled_call_impl
        if is_compiled or "forward" in vars(layer):
            raise NotFusibleError(f"a {type(layer).__name__} layer is compiled or patched")


def _is_pytorchs(layer: nn.Module) -> bool:
    return type(layer).__module__.startswith("torch.nn.modules.")
