"""The operations that every engine gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from fedgauge.engines.batches import Batches
from fedgauge.engines.losses import Loss, quotient
from fedgauge.engines.objective import Objective
from fedgauge.engines.optimizer import Descent
from fedgauge.engines.private import Noising, descend_by_unit
from fedgauge.engines.threads import torch_threads
from fedgauge.errors import FedgaugeError
from fedgauge.models.network import Network

_OUTPUT_BYTES = 2**25


class Engine(ABC):
    """A *row* is one client's weights as a flat vector; rows of data are *examples* here.

    `rows` is `[clients, layout.size]`, possibly an expanded view, and is never changed.
    """

    name: ClassVar[str]
    chunk_bytes: ClassVar[int] = 16 * 2**20
    smallest_chunk: ClassVar[int] = 1

    def __init__(self, network: Network, objective: Loss, threads: int) -> None:
        self.network = network
        self.layout = network.layout
        self.objective = objective
        self.threads = threads
        self.for_objectives: Callable[[], list[Engine]] | None = None
        """Others to try for an algorithm's own objective. Those that fail are removed."""
        self.stand_in: str | None = None
        """The name of the engine that last ran one."""
        self.reason_for: Callable[[str], str | None] = lambda name: None
        """Why none was faster than the engine of this name, which is this one or a stand-in."""

    @cached_property
    def chunk_size(self) -> int:
        """Clients to handle at once. It ignores the thread count, which so cannot alter sums."""
        return max(self.smallest_chunk, min(self.chunk_bytes // self.network.start.nbytes, 4096))

    @cached_property
    def examples_at_once(self) -> int:
        """How many to predict at a time where outputs are wide, as a language model's are."""
        return max(1, _OUTPUT_BYTES // self.network.traits.outputs[0].nbytes)

    def chunks(self, clients: int) -> Iterator[slice]:
        """Consecutive pieces of nearly equal size, none larger than `chunk_size`."""
        count = -(-clients // self.chunk_size)
        return (slice(clients * at // count, clients * (at + 1) // count) for at in range(count))

    def running(self) -> AbstractContextManager[None]:
        """The thread settings under which to call this engine."""
        return torch_threads(self.threads)

    @abstractmethod
    def descend(self, rows: Tensor, batches: Batches, descent: Descent) -> Tensor:
        """Each client's row after one step on each of its batches."""

    def change(self, rows: Tensor, batches: Batches, descent: Descent) -> Tensor:
        """How far `descend` moves each row."""
        return self.descend(rows, batches, descent).sub_(rows)

    def descend_privately(
        self, rows: Tensor, lots: Batches, descent: Descent, noising: Noising
    ) -> Tensor:
        """`descend` on gradients that are clipped unit by unit, and noised."""
        return descend_by_unit(self, rows, lots, descent, noising)

    def descend_by_best(
        self, objective: Objective, rows: Tensor, batches: Batches, descent: Descent
    ) -> tuple[Tensor, int]:
        """`descend_on` of the first engine that can, and its passes of frozen models."""
        engines = self.for_objectives() if self.for_objectives else [self]
        while True:
            attempt, engine = objective.on_copies(), engines[0]
            engine.threads, self.stand_in = self.threads, engine.name
            try:
                rows = engine.descend_on(attempt, rows, batches, descent)
                break
            except Exception:  # Under vmap, the user's objective can raise anything.
                if len(engines) == 1:
                    raise
                del engines[0]
        for name in objective.trained:
            objective.context[name].copy_(attempt.context[name])
        return rows, sum(attempt.frozen_passes)

    def descend_on(
        self, objective: Objective, rows: Tensor, batches: Batches, descent: Descent
    ) -> Tensor:
        """`descend`, on an algorithm's own objective."""
        raise FedgaugeError(
            f"the {self.name} engine cannot run an algorithm's own objective; use engine='auto'"
        )

    @abstractmethod
    def gradient(self, rows: Tensor, batch: Batches) -> Tensor:
        """Gradients on one batch a client; zero on buffers and for clients without a batch."""

    @abstractmethod
    def hessian_product(self, rows: Tensor, vectors: Tensor, batch: Batches) -> Tensor:
        """Each client's Hessian on its batch, times its vector."""

    @abstractmethod
    def predict(self, rows: Tensor, batches: Batches, *, features: bool = False) -> Tensor:
        """Outputs in eval mode for all the examples in order, or the last layer's inputs."""

    def loss(self, rows: Tensor, batches: Batches) -> Tensor:
        """Each client's mean loss in eval mode; zero if it has no examples.

        `rows` may have one more axis in front, for several models, which the result then has too.
        """
        if rows.ndim == 3 and self.objective.name == "custom":  # It may relate a call's rows.
            return torch.stack([self.loss(each, batches) for each in rows])
        models = rows.unbind() if rows.ndim == 3 else [rows]
        most = max(1, self.examples_at_once // len(models))
        # A loss that takes its own mean has to see all of a client's examples.
        is_cut = self.objective.is_per_example and len(batches.entries) > most
        sums = rows.new_zeros(2, len(models) * len(batches.steps))
        for piece in batches.pieces(most) if is_cut else [batches]:
            entries = np.concatenate([piece.entries] * len(models))
            sizes = np.concatenate([piece.client_sizes] * len(models))
            _, targets, weights = gather(piece, torch.from_numpy(entries), inputs=False)
            outputs = torch.cat([self.predict(each, piece) for each in models])
            sums += self.objective.sums(outputs, targets, weights, sizes)
        return quotient(*sums).view(rows.shape[:-1])


def gather(
    batches: Batches, entries: Tensor | slice, *, inputs: bool = True
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The inputs (or just their indices), targets and weights at these positions of `index`."""
    examples = batches.examples
    index = batches.device_index[entries]
    soft = batches.soft_targets
    targets = _rows_at(examples.y, index) if soft is None else soft[entries]
    weights = None if batches.weights is None else batches.weights[entries]
    return _rows_at(examples.x, index) if inputs else index, targets, weights


def _rows_at(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, but it copies whole rows and not single numbers."""
    if index.ndim == 1:
        return values.index_select(0, index)
    return values.index_select(0, index.flatten()).view(*index.shape, *values.shape[1:])
