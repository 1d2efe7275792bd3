"""Picks the device and the engine by a fixed rule, so that runs repeat."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import nn

from fedgauge.data.split import Indices, starts_of
from fedgauge.engines.batches import Batches, Examples
from fedgauge.engines.cpu.fused.engine import FusedEngine
from fedgauge.engines.cpu.fused.recognize import NotFusibleError
from fedgauge.engines.engine import Engine
from fedgauge.engines.losses import Loss
from fedgauge.engines.shuffling import steps_per_epoch
from fedgauge.engines.torch.batched import BatchedEngine
from fedgauge.engines.torch.reference import ReferenceEngine
from fedgauge.engines.torch.stacking import stragglers
from fedgauge.engines.torch.survey import needs_generators, survey_of
from fedgauge.errors import FedgaugeError, check_choice
from fedgauge.models.network import Network

ENGINES = ("auto", "fused", "batched", "reference")
_MOST_FROZEN_BYTES = 2**23
_MOST_OUTPUTS = 2**14
_CLIENTS_JUDGED_BY = 256
_WEIGHTS_FOR_A_STEP = 160_000
"""Passing over so many weights in a stack takes as long as a lone client's whole step."""


def choose_device(
    device: str | torch.device, engine: str, is_fusible: Callable[[], bool] = lambda: False
) -> torch.device:
    """The fused kernel's speed is measured and a GPU's is not, so its models stay on the CPU."""
    if device == "auto":
        stays = (
            not torch.cuda.is_available()
            or engine == "fused"
            or (engine == "auto" and is_fusible())
        )
        return torch.device("cpu" if stays else "cuda")
    check_choice("device", str(device).partition(":")[0], ("auto", "cpu", "cuda"))
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise FedgaugeError(f"device {str(device)!r} was asked for, but PyTorch finds no GPU")
    return torch.device(device)


def can_fuse(network: Network, objective: Loss) -> bool:
    try:
        FusedEngine(network, objective, threads=1)
    except NotFusibleError:
        return False
    return True


@dataclass(frozen=True)
class Load:
    """A typical round: the `sizes` of its clients, their local `steps`, and the batch size."""

    sizes: Indices
    steps: Indices
    batch_size: int

    @classmethod
    def of(cls, sizes: Indices, steps: Indices, batch_size: int, share: float) -> Self:
        """From all clients, of which a round takes this `share`."""
        order = np.argsort(sizes, kind="stable")[len(sizes) - np.count_nonzero(sizes) :]
        count = min(max(1, round(share * len(order))), _CLIENTS_JUDGED_BY)
        typical = order[(2 * np.arange(count) + 1) * len(order) // (2 * count)]
        return cls(sizes[typical], steps[typical], batch_size)

    @cached_property
    def batch_sizes(self) -> Indices:
        """Of every step of every client."""
        sizes = np.repeat(self.sizes, self.steps)
        turns = np.arange(len(sizes)) - np.repeat(starts_of(self.steps), self.steps)
        used = turns % steps_per_epoch(sizes, self.batch_size) * self.batch_size
        return np.minimum(sizes - used, self.batch_size)


def choose_engine(
    name: str,
    network: Network,
    objective: Loss,
    sample: Examples,
    threads: int,
    load: Load | None = None,
) -> Engine:
    """Without a `load`, it chooses for many clients with small batches."""
    check_choice("engine", name, ENGINES)
    if name == "auto":
        return _Automatic(network, objective, sample, threads, load).fastest()
    engine: Engine
    if name == "fused":
        try:
            return FusedEngine(network, objective, threads)
        except NotFusibleError as reason:
            raise FedgaugeError(f"the fused engine cannot run this: {reason}") from None
    if name == "batched":
        engine = BatchedEngine(network, objective, threads)
        if failure := _try(engine, sample, warning="ignore"):
            raise FedgaugeError(f"the batched engine cannot run this: {failure}") from failure
    else:
        engine = ReferenceEngine(network, objective, threads)
    engine.reason_for = lambda _: f"The {name} engine was asked for."
    return engine


class _Automatic:
    """Takes the fastest engine that applies, and knows what stood in the way of the others."""

    def __init__(
        self, network: Network, objective: Loss, sample: Examples, threads: int, load: Load | None
    ) -> None:
        self._parts, self._sample, self._load = (network, objective, threads), sample, load
        self._not_fused = "the algorithm has an objective of its own"

    def fastest(self) -> Engine:
        engine: Engine
        try:
            engine = FusedEngine(*self._parts)
        except NotFusibleError as reason:
            self._not_fused = str(reason)
            engine = (ReferenceEngine if self._not_batched else BatchedEngine)(*self._parts)
        engine.for_objectives, engine.reason_for = lambda: self._for_objectives, self._reason_for
        return engine

    @cached_property
    def _not_batched(self) -> str | None:
        engine = BatchedEngine(*self._parts)
        if obstacle := _against_stacking(engine, self._load):
            return obstacle
        if failure := _try(engine, self._sample, warning="error"):
            first_sentence = re.split(r"\.(?:\s|$)|\n", str(failure))[0]
            return f"vmap cannot run the model ({first_sentence})"
        return None

    @cached_property
    def _for_objectives(self) -> list[Engine]:
        stacked: list[Engine] = [] if self._not_batched else [BatchedEngine(*self._parts)]
        return [*stacked, ReferenceEngine(*self._parts)]

    def _reason_for(self, name: str) -> str | None:
        if name == "fused":
            return None
        reason = f"The fused engine was not used because {self._not_fused}"
        if name == "batched":
            return f"{reason}."
        obstacle = self._not_batched or "vmap cannot run the algorithm's own objective"
        return f"{reason}, nor the batched one because {obstacle}."


def engine_for_units(engine: Engine, name: str, sample: Examples) -> Engine:
    """For the gradients of single examples, where stacking pays with any model that allows it."""
    if name == "auto" and engine.name == "reference" and not _against_holding(engine.network):
        stacked = BatchedEngine(engine.network, engine.objective, engine.threads)
        if _try(stacked, sample, warning="error") is None:
            return stacked
    return engine


def _against_stacking(engine: BatchedEngine, load: Load | None) -> str | None:
    network, survey = engine.network, survey_of(engine.network)
    if needs_generators(network, engine.objective):
        return "random draws would depend on which clients are stacked together"
    if (obstacle := _against_holding(network)) or network.device.type != "cpu":
        return obstacle
    if survey.heavy_parts:
        return f"a model with {survey.heavy_parts} runs faster a client at a time"
    if load is None or not load.steps.any():
        return None
    if load.batch_sizes.mean() >= survey.heavy_batch:
        return "batches this large run faster a client at a time"
    saved_share = 1 - network.layout.size / _WEIGHTS_FOR_A_STEP
    _, cost = stragglers(load.steps, load.batch_sizes, can_pad=engine.can_pad)
    if cost >= saved_share * load.steps.sum():
        return "too few of a round's clients could take their steps together"
    return None


def _against_holding(network: Network) -> str | None:
    """Every client's activations would be held at once, which a row's length does not show."""
    frozen = sum(each.nbytes for each in network.module.parameters() if not each.requires_grad)
    if frozen > _MOST_FROZEN_BYTES or network.traits.outputs[0].numel() > _MOST_OUTPUTS:
        return "stacking a model with such large frozen parts or outputs takes too much memory"
    return None


def _try(engine: Engine, sample: Examples, warning: str) -> Exception | None:
    """`vmap` refuses some operations, and warns where it falls back to a slow loop."""
    if engine.network.calling.autocast or engine.network.calling.augment:
        return NotImplementedError("it takes no autocast or augment")
    layers = engine.network.module.modules()
    if any(layer._backward_hooks or layer._backward_pre_hooks for layer in layers) or (
        nn.modules.module._global_backward_hooks or nn.modules.module._global_backward_pre_hooks
    ):
        return NotImplementedError("it would skip the backward hooks")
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
