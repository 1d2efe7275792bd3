"""Turns the engine operations into calls of the kernel."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, final

import numpy as np
import torch
from torch import Tensor

from fedgauge.engines.allocation import empty_floats, zero_floats
from fedgauge.engines.batches import Batches
from fedgauge.engines.cpu.fused import kernel
from fedgauge.engines.cpu.fused.describing import describe, training_only
from fedgauge.engines.cpu.fused.probing import check_on_probe
from fedgauge.engines.cpu.fused.recognize import NotFusibleError, recognize
from fedgauge.engines.cpu.fused.records import (
    BATCH_NORM,
    BLOCK,
    DROPOUT,
    LINEAR,
    SCALE,
    Data,
    Floats,
    Net,
    Queue,
    Rule,
)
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
_RUNS_PER_THREAD = 16
"""Threads take runs of clients, since those that write neighbouring rows slow each other."""

_Nets = tuple[Net, Net]
"""A net, and the same for turned rows."""


@final
class FusedEngine(Engine):
    name = "fused"
    smallest_chunk = 16

    def __init__(self, network: Network, objective: Loss, threads: int) -> None:
        super().__init__(network, objective, threads)
        chain = recognize(network, objective)
        self._net, self._features = describe(chain.training, network, objective)
        predicting = self._net
        if chain.predicting is not chain.training:
            predicting, self._features = describe(chain.predicting, network, objective)
        self._training, self._predicting = _with_turned(self._net), _with_turned(predicting)
        self._needs_whole_batches = BATCH_NORM in self._net.layers["kind"]
        self._width = int(self._net.layers["outputs"][-1])
        self._scratch: list[Floats] = []
        if predicting.layers["outputs"][-1] != self._width:
            raise NotFusibleError("the model has other outputs in eval mode than in training")
        if chain.own_code:
            check_on_probe(self._without_dropout(), chain.own_code, self._width)

    def _without_dropout(self) -> "FusedEngine":
        other, layers = copy.copy(self), self._net.layers.copy()
        layers["setting"][layers["kind"] == DROPOUT] = 0
        other._training = _with_turned(self._net._replace(layers=layers))
        return other

    def running(self) -> AbstractContextManager[None]:
        # PyTorch's idle threads spin, and would take cores from the kernel's.
        return torch_threads(1)

    def descend(self, rows: Tensor, batches: Batches, descent: Descent) -> Tensor:
        return self._descend(rows, batches, descent, kernel.ROW)

    def change(self, rows: Tensor, batches: Batches, descent: Descent) -> Tensor:
        return self._descend(rows, batches, descent, kernel.CHANGE)

    def _descend(self, rows: Tensor, batches: Batches, descent: Descent, wanted: int) -> Tensor:
        net, is_by_tensor = self._masked(descent.mask)
        has_terms = descent.anchor is not None or descent.shift is not None
        has_others = has_terms or descent.optimizer.weight_decay or self.layout.has_buffers
        # If only gradients move the row, skipping the frozen tensors keeps them still.
        if is_by_tensor and not has_others:
            descent = replace(descent, mask=None)
        nets = self._training if net is self._net else _with_turned(net)
        rule = self._rule(descent, len(batches.steps))
        return self._differentiate(kernel.descend, nets, rows, batches, rule, wanted)

    def descend_privately(
        self, rows: Tensor, lots: Batches, descent: Descent, noising: Noising
    ) -> Tensor:
        net, is_by_tensor = self._masked(descent.mask)
        weighted = net.layers[np.isin(net.layers["kind"], (LINEAR, SCALE))]
        places = [*weighted["weight"], *weighted["bias"]]
        # The kernel's norms hold for single examples, and for whole tensors that are used once.
        is_coupled = noising.groups or self._needs_whole_batches
        if is_coupled or not is_by_tensor or len(set(places)) < len(places):
            return super().descend_privately(rows, lots, descent, noising)
        rule = self._rule(descent, len(lots.steps))._replace(
            example_clip=float(noising.clip),
            deviations=noising.deviations,
            divisors=noising.divisors,
        )
        return self._differentiate(kernel.descend, (net, net), rows, lots, rule, kernel.ROW)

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
        settings = _NO_RULE, kernel.GRADIENT
        return self._differentiate(kernel.descend, self._training, rows, batch, *settings)

    def hessian_product(self, rows: Tensor, vectors: Tensor, batch: Batches) -> Tensor:
        matrix = self._matrix(vectors, len(batch.steps))
        return self._differentiate(kernel.hessian_product, self._training, rows, batch, matrix)

    def predict(self, rows: Tensor, batches: Batches, *, features: bool = False) -> Tensor:
        count, like = int(batches._bounds[-1]), self.network.traits.outputs.shape[1:]
        # A single output is the second of the kernel's two logits.
        end = int(self._predicting[0].layers["above"][-1]) + self._width
        units = self._features if features else range(end - like.numel(), end)
        shape, settings = (count, len(units)), (units.start, batches._bounds)
        found = self._run(kernel.predict, self._predicting, rows, batches, shape, *settings)
        return found if features else self.objective.form.as_returned(found.view(count, *like))

    def _differentiate(
        self,
        operation: Callable[..., None],
        nets: _Nets,
        rows: Tensor,
        batches: Batches,
        *settings: Any,
    ) -> Tensor:
        """An operation in training mode, whose result is a row for each client."""
        if self._needs_whole_batches and (most := int(batches.sizes.max(initial=0))) > BLOCK:
            block = -(-most // BLOCK) * BLOCK
            nets = nets[0]._replace(block=block), nets[1]._replace(block=block)
        shape = len(batches.steps), self.layout.size
        return self._run(operation, nets, rows, batches, shape, *settings)

    def _run(
        self,
        operation: Callable[..., None],
        nets: _Nets,
        rows: Tensor,
        batches: Batches,
        shape: tuple[int, ...],
        *settings: Any,
    ) -> Tensor:
        results, clients = empty_floats(shape), len(batches.steps)
        threads = max(1, min(self.threads, clients))
        if threads > 1:
            threads = min(threads, 1 + batches.sizes.sum() * self.layout.size // _WORK_PER_THREAD)
        self._reserve(nets[1], threads)
        given = self._data(batches), self._matrix(rows, clients), *settings
        arguments = *nets, *given, results, _queue(batches, threads)
        in_parallel(lambda at: operation(*arguments, self._scratch[at]), threads, self.threads)
        return torch.from_numpy(results)

    def _reserve(self, turned: Net, threads: int) -> None:
        size = kernel.scratch_size(turned)
        if self._scratch and len(self._scratch[-1]) < size:
            self._scratch.clear()
        while len(self._scratch) < threads:
            # Padding takes part in the arithmetic, where stray denormal numbers would be slow.
            self._scratch.append(zero_floats(size))

    def _matrix(self, rows: Tensor | None, clients: int) -> Floats:
        """The kernel checks no bounds, so shapes are checked here."""
        if rows is None:
            return _NO_MATRIX
        if rows.shape != (shape := (clients, self.layout.size)):
            rows = rows.expand(shape)
        values = rows.numpy(force=rows.requires_grad)
        return np.ascontiguousarray(values if values.strides[0] else values[:1], np.float32)

    def _data(self, batches: Batches) -> Data:
        (x, y), soft, weights = batches.examples.arrays, batches.soft_targets, batches.weights
        labels, targets = _NO_LABELS, _NO_MATRIX
        if soft is None and self._net.classifies:
            labels = y
        else:
            given = y if soft is None else soft.numpy(force=True)
            targets = np.ascontiguousarray(given.reshape(len(given), self._width), np.float32)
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
        entries = (entry for entry in self.layout.entries if entry.size)
        free = {e.start: np.count_nonzero(moves[e.columns]) / e.size for e in entries}
        moving = [start for start, share in free.items() if share and start < self._net.parameters]
        return training_only(self._net, moving), set(free.values()) <= {0, 1}


def _with_turned(net: Net) -> _Nets:
    return net, turned_net(net)


def _queue(batches: Batches, threads: int) -> Queue:
    """The largest clients come first, in runs of about equal work."""
    count, tickets = len(batches.steps), np.zeros(1, dtype=np.int64)
    if threads == 1:
        return Queue(np.arange(count), np.array([0, count]), tickets)
    clients = np.argsort(-batches.client_sizes, kind="stable")
    done = batches.client_sizes[clients].cumsum()
    runs = done * (threads * _RUNS_PER_THREAD) // (done[-1] + 1)
    return Queue(
        clients, np.concatenate([[0], np.flatnonzero(runs[1:] > runs[:-1]) + 1, [count]]), tickets
    )


def _per_client(value: PerClient, clients: int) -> np.ndarray[Any, np.dtype[np.float64]]:
    return np.full(clients, value.numpy() if isinstance(value, Tensor) else value, dtype=np.float64)
