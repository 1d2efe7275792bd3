"""What a model's training pass costs and allows, found by watching one."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, get_args
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.overrides import TorchFunctionMode

from fedgauge.engines.losses import Loss
from fedgauge.engines.torch.dropout import Masks, Reach
from fedgauge.models.network import Network
from fedgauge.models.seeding import seeded

_HEAVY_CALL = 10_000
"""Values for each call into PyTorch, from which their arithmetic takes longer than Python does."""
_MOST_LIGHT_WEIGHTS = 100_000
_KEY = np.zeros(1, np.uint64)


@dataclass(frozen=True)
class Survey:
    has_plain_graph: bool
    """False if it is compiled, or repeats its pass in the backward one, as checkpointing does."""
    keyed: Reach | None
    """Where `Masks` must reach to replace all its random draws. None if it has none, or others."""
    heavy_parts: str | None
    """What makes its steps heavy at any batch size."""
    heavy_batch: float
    """The batch size from which a step's arithmetic outweighs Python's overhead.

    Light steps gain from stacking clients, which heavy ones lose again in cache misses. Heavy
    ones gain from a thread for each client, where light ones would only wait for the interpreter.
    """


_KNOWN: WeakKeyDictionary[Network, Survey] = WeakKeyDictionary()


def survey_of(network: Network) -> Survey:
    if network not in _KNOWN:
        with global_noise(network, 0):
            _KNOWN[network] = _survey(network)
    return _KNOWN[network]


def needs_generators(network: Network, loss: Loss) -> bool:
    """Whether a step has any draws but keyed dropout's."""
    return loss.is_random or (network.traits.is_random and not survey_of(network).keyed)


def global_noise(
    network: Network, key: int, loss: Loss | None = None
) -> AbstractContextManager[None]:
    """Seeds the global generators, if the model or the loss draws from them."""
    if loss is not None and loss.is_random:
        return seeded(key, network.device, everywhere=True)
    if not network.traits.is_random:
        return nullcontext()
    return seeded(key, network.device, everywhere=network.traits.draws_outside_torch)


class _Watcher(TorchFunctionMode):
    calls = values = convolutions = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, Sequence) and result else result
        if isinstance(first, Tensor):
            self.calls += 1
            self.convolutions += getattr(func, "__name__", "").startswith("conv")
            self.values += 0 if first._is_view() else first.numel()
        return result


def _survey(network: Network) -> Survey:
    traits, layout, layers = network.traits, network.layout, list(network.module.modules())
    pieces = network.split(network.start[layout.parameters].clone())
    leaves = [each.requires_grad_() for each in pieces]
    # Compiled code would be traced anew for every mode.
    is_compiled = any(hasattr(m, "_orig_mod") or m._compiled_call_impl for m in layers)
    watcher = _Watcher()
    with torch.enable_grad(), network.holding(leaves, network.start[layout.buffers]) as forward:
        try:
            with disable_saved_tensors_hooks(""), nullcontext() if is_compiled else watcher:
                forward(traits.inputs.clone(), True)
        except RuntimeError:
            repeats_pass = True
        else:
            repeats_pass = False

    can_key = traits.is_random and network.device.type == "cpu"
    can_key &= not (traits.draws_outside_torch or repeats_pass or is_compiled)
    # Weights with three axes may also be a table of positions.
    convolves = watcher.convolutions or ((is_compiled or repeats_pass) and layout.has_convolutions)
    heavy_parts = _heavy_parts(network, bool(convolves))
    for_an_example = max(watcher.values, 1) / len(traits.inputs)
    return Survey(
        has_plain_graph=not (repeats_pass or is_compiled),
        keyed=_reach_needed(network) if can_key else None,
        heavy_parts=heavy_parts,
        heavy_batch=0 if heavy_parts else _HEAVY_CALL * max(watcher.calls, 1) / for_an_example,
    )


def _heavy_parts(network: Network, convolves: bool) -> str | None:
    if any(isinstance(layer, nn.RNNBase) for layer in network.module.modules()):
        return "recurrent layers"
    if convolves:
        return "convolutions"
    is_large = network.layout.size > _MOST_LIGHT_WEIGHTS
    return f"over {_MOST_LIGHT_WEIGHTS:,} weights" if is_large else None


class _EvenChances(Masks):
    """Masks that differ then surely show in the outputs."""

    def next(self, shape: Sequence[int], chance: float) -> Tensor:
        return super().next(shape, 0.5)


@torch.no_grad()
def _outputs(network: Network, x: Tensor, reach: Reach | None) -> Tensor:
    """In training with masks of this `reach`, or else in eval mode."""
    row, layout = network.start.clone(), network.layout
    parameters = row[layout.parameters]
    # A layer that starts at zero, as an adapter does, would hide the masks before it.
    parameters += 0.1 * (parameters == 0) * torch.arange(len(parameters), device=row.device).cos()
    weights = parameters, row[layout.buffers]
    with _EvenChances(_KEY).used_by(network, reach) if reach else nullcontext():
        return network.call(*weights, x.clone(), training=bool(reach))[0]


def _reach_needed(network: Network) -> Reach | None:
    def draws(reach: Reach | None) -> bool:
        state = torch.get_rng_state()
        try:
            _outputs(network, network.traits.inputs, reach)
        except Exception:  # If the model is at fault, it fails again where that matters.
            return True
        return not torch.equal(state, torch.get_rng_state())

    # Passes in eval mode have no batch to take a key from.
    return None if draws(None) else next((r for r in get_args(Reach) if not draws(r)), None)


def padding_changes_masks(network: Network) -> bool:
    """It does where the examples lie on a later axis, as in a sequence that has time first."""
    if (reach := survey_of(network).keyed) is None:
        return False
    x = network.traits.inputs
    few, every = (_outputs(network, each, reach) for each in (x[:2], x))
    return not torch.allclose(few, every[:2], rtol=1e-4, atol=1e-6)
