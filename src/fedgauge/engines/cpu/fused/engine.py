"""Turns the engine operations into calls of the kernel."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from fedgauge.data.split import starts_of
from fedgauge.engines.allocation import empty_floats
from fedgauge.engines.batches import Batches
from fedgauge.engines.cpu.fused import kernel, records
from fedgauge.engines.cpu.fused.recognize import describe
from fedgauge.engines.cpu.fused.records import Data, Floats, Net, Rule
from fedgauge.engines.cpu.fused.turning import turned_net
from fedgauge.engines.engine import Engine
from fedgauge.engines.losses import Loss
from fedgauge.engines.optimizer import Descent, PerClient
from fedgauge.engines.private import Noising
from fedgauge.engines.threads import in_parallel, torch_threads
from fedgauge.errors import FedgaugeError
from fedgauge.models.network import Network

_NO_MATRIX = np.zeros((0, 0), dtype=np.float32)
_NO_VECTOR = np.zeros(0, dtype=np.float32)
_NO_LABELS = np.zeros(0, dtype=np.int64)
_NO_RULE = Rule(
    np.zeros(0), np.zeros(0), _NO_MATRIX, _NO_MATRIX, _NO_VECTOR, 0.0, 0.0, 0.0, 0.0, False
)

_WORK_PER_THREAD = 2_000_000
"""Examples times parameters below which waking a thread costs more than it saves."""


@final
class FusedEngine(Engine):
    name = "fused"
    smallest_chunk = 16

    def __init__(self, network: Network, objective: Loss, threads: int) -> None:
        super().__init__(network, objective, threads)
        self._net = describe(network, objective)
        self._turned = turned_net(self._net)
        self._scratch = [empty_floats((kernel.scratch_size(self._turned),)) for _ in range(threads)]
        for scratch in self._scratch:
            # Padding takes part in the arithmetic, where stray denormal numbers would be slow.
            scratch[: kernel.banks_size(self._net)] = 0

    def running(self) -> AbstractContextManager[None]:
        # PyTorch's idle threads spin, and would take cores from the kernel's.
        return torch_threads(1)

    def descend(self, rows: Tensor, batches: Batches, descent: Descent) -> Tensor:
        net, is_by_tensor = self._masked(descent.mask)
        has_terms = descent.anchor is not None or descent.shift is not None
        # Skipping the frozen tensors may be enough to keep them still.
        if is_by_tensor and not (has_terms or descent.optimizer.weight_decay):
            descent = replace(descent, mask=None)
        turned = self._turned if net is self._net else turned_net(net)
        rule, shape = self._rule(descent, len(batches.steps)), (len(batches.steps), net.size)
        return self._run(kernel.descend, net, rows, batches, shape, turned, rule, False)

    def descend_privately(
        self, rows: Tensor, lots: Batches, descent: Descent, noising: Noising
    ) -> Tensor:
        net, is_by_tensor = self._masked(descent.mask)
        places = net.layers[:, [records.WEIGHT, records.BIAS]]
        # The kernel's norms hold for single examples, and for whole tensors that are used once.
        if noising.groups or not is_by_tensor or len(np.unique(places)) < places.size:
            return super().descend_privately(rows, lots, descent, noising)
        rule = self._rule(descent, len(lots.steps))._replace(
            example_clip=float(noising.clip),
            deviations=noising.deviations,
            divisors=noising.divisors,
        )
        shape = len(lots.steps), net.size
        return self._run(kernel.descend, net, rows, lots, shape, net, rule, False)

    def _rule(self, descent: Descent, clients: int) -> Rule:
        optimizer, mask = descent.optimizer, descent.mask
        return Rule(
            lr=_per_client(descent.lr, clients),
            pull=_per_client(descent.pull, clients),
            anchor=self._matrix(descent.anchor, clients),
            shift=self._matrix(descent.shift, clients),
            mask=_NO_VECTOR if mask is None else mask.expand(self.layout.size).float().numpy(),
            momentum=float(optimizer.momentum),
            weight_decay=float(optimizer.penalty),
            shrinking=float(optimizer.shrinking),
            clip=float(optimizer.clip or 0),
            adam=optimizer.is_adam,
        )

    def gradient(self, rows: Tensor, batch: Batches) -> Tensor:
        net, shape = self._net, (len(batch.steps), self._net.size)
        return self._run(kernel.descend, net, rows, batch, shape, self._turned, _NO_RULE, True)

    def hessian_product(self, rows: Tensor, vectors: Tensor, batch: Batches) -> Tensor:
        shape = len(batch.steps), self._net.size
        matrix = self._matrix(vectors, len(batch.steps))
        return self._run(kernel.hessian_product, self._net, rows, batch, shape, matrix)

    def predict(self, rows: Tensor, batches: Batches, *, features: bool = False) -> Tensor:
        width = self._net.layers[-1, records.INPUTS if features else records.OUTPUTS]
        shape = (int(batches.sizes.sum()), int(width))
        settings = self._turned, features, starts_of(batches.sizes)
        return self._run(kernel.predict, self._net, rows, batches, shape, *settings)

    def _run(
        self,
        operation: Callable[..., None],
        net: Net,
        rows: Tensor,
        batches: Batches,
        shape: tuple[int, ...],
        *settings: Any,
    ) -> Tensor:
        results, clients = empty_floats(shape), len(batches.steps)
        worthwhile = 1 + int(batches.sizes.sum()) * net.size // _WORK_PER_THREAD
        threads = min(self.threads, clients, worthwhile)
        queue = (
            np.argsort(-batches.client_sizes, kind="stable") if threads > 1 else np.arange(clients)
        )
        tickets = np.zeros(1, dtype=np.int64)
        matrix = self._matrix(rows, clients)
        arguments = (net, self._data(batches), matrix, *settings, results, queue, tickets)
        in_parallel(lambda at: operation(*arguments, self._scratch[at]), threads, self.threads)
        return torch.from_numpy(results)

    def _matrix(self, rows: Tensor | None, clients: int) -> Floats:
        """The kernel checks no bounds, so shapes are checked here."""
        if rows is None:
            return _NO_MATRIX
        if rows.shape != (shape := (clients, self.layout.size)):
            rows = rows.expand(shape)
        values = rows.numpy(force=True)
        return np.ascontiguousarray(values if values.strides[0] else values[:1], np.float32)

    def _data(self, batches: Batches) -> Data:
        (x, y), soft, weights = batches.examples.arrays, batches.soft_targets, batches.weights
        labels, targets = _NO_LABELS, _NO_MATRIX
        if soft is None and self._net.classifies:
            labels = y
        else:
            given = y if soft is None else soft.numpy(force=True)
            width = self._net.layers[-1, records.OUTPUTS]
            targets = np.ascontiguousarray(given.reshape(len(given), width), np.float32)
        if any(v is not None and len(v) != len(batches.index) for v in (soft, weights)):
            raise FedgaugeError("weights and soft targets need one entry for each of batches.index")
        return Data(
            x=x,
            labels=labels,
            targets=targets,
            targets_follow_order=soft is not None,
            weights=_NO_VECTOR if weights is None else weights.float().contiguous().numpy(),
            order=batches.index,
            starts=batches.starts,
            sizes=batches.sizes,
            keys=batches.keys,
            first_batch=batches.first_batch,
            steps=batches.steps,
        )

    def _masked(self, mask: Tensor | None) -> tuple[Net, bool]:
        """A net that skips wholly frozen tensors, and whether none is frozen only in part."""
        if mask is None:
            return self._net, True
        moves = mask.expand(self.layout.size).numpy()
        free = {e.start: np.count_nonzero(moves[e.columns]) / e.size for e in self.layout.entries}
        layers = self._net.layers.copy()
        for layer in layers:
            layer[records.TRAINS_WEIGHT] = free.get(layer[records.WEIGHT], 0) > 0
            layer[records.TRAINS_BIAS] = free.get(layer[records.BIAS], 0) > 0
        return self._net._replace(layers=layers), set(free.values()) <= {0, 1}


def _per_client(value: PerClient, clients: int) -> np.ndarray[Any, np.dtype[np.float64]]:
    return np.full(clients, value.numpy() if isinstance(value, Tensor) else value, dtype=np.float64)
