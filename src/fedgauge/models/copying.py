"""Makes the private copy of a user's module, or says why it would not train as in PyTorch."""

import copy
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from fedgauge.errors import FedgaugeError, warn

_STAYS_IN_EVAL = "_fedgauge_stays_in_eval"


def copy_of(module: nn.Module, replaced: Mapping[int, Any] | None = None) -> nn.Module:
    """A deep copy, with the objects of these ids `replaced`."""
    # Every layer has a dozen empty tables of hooks, on which `deepcopy` would spend most time.
    tables = (table for layer in module.modules() for table in vars(layer).values())
    empty = {id(t): type(t)() for t in tables if type(t) in (OrderedDict, set) and not t}
    return copy.deepcopy(module, empty | dict(replaced or {}))


def copy_for_training(module: nn.Module) -> nn.Module:
    """Layers in eval mode stay so, as a frozen BatchNorm must, unless the whole model is."""
    if not isinstance(module, nn.Module):
        raise FedgaugeError(f"the model must be a torch.nn.Module, not {type(module).__name__}")
    detached: dict[int, object] = {}
    for layer in module.modules():
        _check(layer)
        if layer._forward_pre_hooks:  # Pruning and weight norm compute the weight in such a hook.
            computed = (v for v in vars(layer).values() if isinstance(v, Tensor) and v.grad_fn)
            detached |= {id(tensor): tensor.detach() for tensor in computed}
    try:
        own = copy_of(module, detached)
    except (RuntimeError, TypeError) as error:
        raise FedgaugeError(f"the model must allow copy.deepcopy, but: {error}") from error
    if module.training:
        _warn_of_parts_in_eval(module)
    else:
        own.train()
    for layer in own.modules():
        if vars(layer).pop(_STAYS_IN_EVAL, False) and not module.training:
            layer.training = False
    return own


def for_predicting(module: nn.Module) -> nn.Module:
    """`module` in eval mode. Layers that already were get a note, in case it trains again."""
    for layer in module.modules():
        if module.training and not layer.training:
            vars(layer)[_STAYS_IN_EVAL] = True
    return module.eval()


def _check(layer: nn.Module) -> None:
    for weights in layer.parameters(recurse=False):
        if isinstance(layer, torch.jit.ScriptModule):
            raise FedgaugeError("TorchScript weights cannot train; pass the module they came from")
        if nn.parameter.is_lazy(weights):
            raise FedgaugeError("the model has lazy layers without weights; call it once first")
        if weights.requires_grad and _has_hook_that_acts(weights):
            raise FedgaugeError(
                f"a parameter of a {type(layer).__name__} has a gradient hook, which would not "
                "run; freeze it with requires_grad_(False), or use a parametrization or clip="
            )


def _has_hook_that_acts(weights: Tensor) -> bool:
    """One that only watches, as a logger's does, leaves a gradient alone and returns nothing."""
    for hook in (weights._backward_hooks or {}).values():
        if hook(gradient := torch.ones_like(weights)) is not None or gradient._version:
            return True
    return bool(weights._post_accumulate_grad_hooks)


def _warn_of_parts_in_eval(module: nn.Module) -> None:
    """Pretrained networks come in eval mode, and putting one in a new model does not end that."""
    for name, part in module.named_modules():
        if part.training or not part._modules:
            continue
        is_held = (isinstance(m, _BatchNorm | _DropoutNd) for m in part.modules() if not m.training)
        if any(is_held) and any(weights.requires_grad for weights in part.parameters()):
            warn(
                f"part {name!r} of the model is in eval mode, so it trains without dropout and "
                "keeps its BatchNorm statistics. Call model.train() first, and then eval() on "
                "any single layers that should stay so"
            )
            return
