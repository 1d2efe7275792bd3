"""Picks the device and the engine by a fixed rule, so that runs repeat."""

import warnings
from functools import cache

import numpy as np
import torch
from torch import nn

from fedgauge.engines.batches import Batches, Examples
from fedgauge.engines.cpu.fused.engine import FusedEngine
from fedgauge.engines.cpu.fused.recognize import NotFusibleError
from fedgauge.engines.engine import Engine
from fedgauge.engines.losses import Loss
from fedgauge.engines.torch.batched import BatchedEngine
from fedgauge.engines.torch.reference import ReferenceEngine, is_heavy
from fedgauge.errors import FedgaugeError, check_choice
from fedgauge.models.network import Network

ENGINES = ("auto", "fused", "batched", "reference")
_MOST_FROZEN_BYTES = 2**23
_MOST_OUTPUTS = 2**14


def choose_device(device: str | torch.device, engine: str) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if engine != "fused" and torch.cuda.is_available() else "cpu")
    check_choice("device", str(device).partition(":")[0], ("auto", "cpu", "cuda"))
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise FedgaugeError(f"device {str(device)!r} was asked for, but PyTorch finds no GPU")
    return torch.device(device)


def choose_engine(
    name: str, network: Network, objective: Loss, sample: Examples, threads: int
) -> Engine:
    check_choice("engine", name, ENGINES)
    engine = _first_that_runs(name, network, objective, sample, threads)
    can_stack = engine.name != "reference" and _gains_from_stacking(network)

    @cache
    def for_objectives() -> list[Engine]:
        stacked = BatchedEngine(network, objective, threads)
        return [stacked] * can_stack + [ReferenceEngine(network, objective, threads)]

    if name == "auto":
        engine.for_objectives = for_objectives
    return engine


def _first_that_runs(
    name: str, network: Network, objective: Loss, sample: Examples, threads: int
) -> Engine:
    if name in ("auto", "fused"):
        try:
            return FusedEngine(network, objective, threads)
        except NotFusibleError as reason:
            if name == "fused":
                raise FedgaugeError(f"the fused engine cannot run this: {reason}") from None
    if name == "batched" or (name == "auto" and _gains_from_stacking(network)):
        engine = BatchedEngine(network, objective, threads)
        failure = _try(engine, sample, warning="error" if name == "auto" else "ignore")
        if failure is None:
            return engine
        if name == "batched":
            raise FedgaugeError(f"the batched engine cannot run this: {failure}") from failure
    return ReferenceEngine(network, objective, threads)


def engine_for_units(engine: Engine, name: str, sample: Examples) -> Engine:
    """For the gradients of single examples, where stacking pays with any model that allows it."""
    if name == "auto" and engine.name == "reference" and _fits_when_stacked(engine.network):
        stacked = BatchedEngine(engine.network, engine.objective, engine.threads)
        if _try(stacked, sample, warning="error") is None:
            return stacked
    return engine


def _gains_from_stacking(network: Network) -> bool:
    traits = network.traits
    # Stacked dropout masks would depend on which clients share a chunk.
    if traits.is_random or traits.couples_examples or network.layout.has_buffers:
        return False
    is_heavy_on_cpu = network.device.type == "cpu" and is_heavy(network.layout)
    return _fits_when_stacked(network) and not is_heavy_on_cpu


def _fits_when_stacked(network: Network) -> bool:
    """Every client's activations would be held at once, which a row's length does not show."""
    frozen = sum(each.nbytes for each in network.module.parameters() if not each.requires_grad)
    return frozen <= _MOST_FROZEN_BYTES and network.traits.outputs[0].numel() <= _MOST_OUTPUTS


def _try(engine: Engine, sample: Examples, warning: str) -> Exception | None:
    """`vmap` refuses some operations, and warns where it falls back to a slow loop."""
    if engine.network.calling.autocast or engine.network.calling.augment:
        return NotImplementedError("autocast and augment need engine='auto' or 'reference'")
    layers = engine.network.module.modules()
    if any(layer._backward_hooks or layer._backward_pre_hooks for layer in layers) or (
        nn.modules.module._global_backward_hooks or nn.modules.module._global_backward_pre_hooks
    ):
        return NotImplementedError("the model has backward hooks, which vmap skips")
    size = len(sample.x)
    index, sizes = np.tile(np.arange(size), 2), np.array([size, size])
    batch = Batches.whole(sample, index, sizes, np.zeros(2, dtype=np.uint64))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter(warning)  # type: ignore[arg-type]
            engine.gradient(engine.network.start.expand(2, -1), batch)
    except Exception as error:  # The user's forward can raise anything under vmap.
        return error
    return None
