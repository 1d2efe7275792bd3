"""One client at a time with autograd: works for any module, and is the oracle in tests."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, partial
from typing import Any, final

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import _engine_run_backward
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedgauge import _random
from fedgauge.engines.allocation import empty_rows
from fedgauge.engines.batches import Batches
from fedgauge.engines.engine import Engine, gather
from fedgauge.engines.losses import Loss
from fedgauge.engines.objective import Objective, Pass, gradients_of, mean_of
from fedgauge.engines.optimizer import Descent, TrainedContext
from fedgauge.engines.threads import in_parallel, torch_threads
from fedgauge.engines.torch.dropout import Masks
from fedgauge.engines.torch.piece_stepper import is_plain, piece_stepper
from fedgauge.engines.torch.speedups import Speedups
from fedgauge.engines.torch.survey import global_noise, needs_generators, survey_of
from fedgauge.errors import FedgaugeError
from fedgauge.models.network import Forward, Network
from fedgauge.models.seeding import seeded

PREDICTION_BLOCK = 512
IMAGE_BLOCK = 96
_NOTHING = nullcontext()
_LARGEST_SHARE = 0.6
"""Of all examples. A client with more is done sooner by all threads than on one of its own."""
_NARROW_STATE = 256
"""Below this, a recurrent layer's products are too small for threads to share."""


@final
class ReferenceEngine(Engine):
    name = "reference"
    chunk_bytes = 128 * 2**20

    def __init__(self, network: Network, objective: Loss, threads: int) -> None:
        super().__init__(network, objective, threads)
        self._survey = survey_of(network)
        self._needs_generator = needs_generators(network, objective)
        self._speedups = Speedups(network)
        self._has_short_steps = any(
            isinstance(layer, nn.RNNBase) and layer.hidden_size < _NARROW_STATE
            for layer in network.module.modules()
        )

    @cached_property
    def _networks(self) -> list[Network]:
        """One for each thread that takes clients."""
        return [self.network, *(self.network.twin() for _ in range(self.threads - 1))]

    def _for_each(
        self, batches: Batches, work: Callable[[Network, int], None], *, in_turn: bool = False
    ) -> None:
        """Work on the clients that have batches, the largest first."""
        sizes = batches.client_sizes
        queue = deque(np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist())

        def serve(worker: int, clients: deque[int], threads: int) -> None:
            try:
                with torch.no_grad(), torch_threads(threads):
                    for client in _taken_from(clients):
                        work(self._networks[worker] if worker else self.network, client)
            finally:
                clients.clear()  # After a failure or Ctrl-C, the other threads stop too.

        if not queue or batches.sizes.mean() < self._survey.heavy_batch:
            serve(0, queue, 1)  # Waking other threads would take longer than the work.
        elif in_turn or self._needs_generator or self.network.device.type != "cpu":
            serve(0, queue, torch.get_num_threads())
        elif sizes.max() > _LARGEST_SHARE * sizes.sum() and not self._has_short_steps:
            serve(0, deque([queue.popleft()]), torch.get_num_threads())
        if workers := min(len(self._networks), self.threads, len(queue)):
            with self.running():
                share = partial(serve, clients=queue, threads=self.threads // workers)
                in_parallel(share, workers, self.threads)

    def _holding(
        self, network: Network, parameters: Tensor | list[Tensor], row: Tensor
    ) -> AbstractContextManager[Forward]:
        buffers = row[self.layout.buffers]
        return network.holding(parameters, buffers, channels_last=self._speedups.channels_last)

    def _seeded(self, key: int) -> AbstractContextManager[None]:
        return (
            global_noise(self.network, key, self.objective) if self._needs_generator else _NOTHING
        )

    def _masked(self, network: Network, key: _random.Keys) -> AbstractContextManager[object]:
        reach = self._survey.keyed
        return Masks(key).used_by(network, reach) if reach else _NOTHING

    def _differentiate(
        self,
        network: Network,
        forward: Forward,
        batches: Batches,
        batch: int,
        backward: Callable[[Tensor], Any],
        own: Callable[..., Tensor] | None = None,
        *,
        quick: bool = True,
    ) -> Any:
        """`backward` of the batch's loss, or of its `own` objective."""
        start, key = int(batches.starts[batch]), batches.keys[batch : batch + 1]
        x, targets, weights = gather(batches, slice(start, start + int(batches.sizes[batch])))
        if network.calling.augment:
            with seeded(_random.key(int(key[0]), "augment"), network.device, everywhere=True):
                x = network.calling.augmented(x)
        features = network.recording_features() if own else nullcontext([])
        with torch.enable_grad(), self._seeded(int(key[0])), features as seen:
            layers = self._speedups.in_pass_of(network) if quick else _NOTHING
            with layers, self._masked(network, key):
                outputs = forward(x, True)
            if own is None:
                loss = self.objective.mean(outputs, targets, weights)
            else:
                loss = mean_of(own(Pass(outputs, seen[-1]), (x, targets, weights)), weights)
            try:
                return backward(loss)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                raise FedgaugeError(f"the model's backward pass fails: {error}") from error

    def descend(self, rows: Tensor, batches: Batches, descent: Descent) -> Tensor:
        return self.descend_on(None, rows, batches, descent)

    def descend_on(
        self, objective: Objective | None, rows: Tensor, batches: Batches, descent: Descent
    ) -> Tensor:
        start, rows, layout = rows, empty_rows(rows), self.layout
        idle = torch.from_numpy(np.flatnonzero(batches.client_sizes == 0)).to(rows.device)
        rows[idle] = start[idle]
        context, names = (objective.context, objective.trained) if objective else ({}, ())
        mask = descent.mask if layout.has_buffers else None
        freezes_buffers = mask is not None and not mask[layout.buffers].all()
        takes_sparse = is_plain(descent, rows) and self._survey.has_plain_graph

        def train(network: Network, client: int) -> None:
            own, first = slice(client, client + 1), batches.first_batch[client]
            row, own_descent = rows[client].copy_(start[client]), descent.of(own)
            trained = TrainedContext(context, names)
            # `data` has a version counter of its own, which other threads' steps leave alone.
            leaves = network.split(row[layout.parameters].data)
            step_ = piece_stepper(network, rows[own], leaves, own_descent)
            given = {name: each[client].data for name, each in context.items()}
            inputs = [each.requires_grad_() for each in (*leaves, *map(given.__getitem__, names))]
            backward: Callable[[Tensor], Any] = partial(gradients_of, leaves=inputs)
            value = None
            if objective is None:
                backward = partial(_gradients, tuple(leaves), row.new_ones(()))
            else:
                value = partial(objective.value, network, self.objective, context=given)
            tables = network.running.with_sparse_gradients() if takes_sparse else _NOTHING
            with self._holding(network, leaves, row) as forward, tables:
                for batch in range(first, first + batches.steps[client]):
                    found = self._differentiate(network, forward, batches, batch, backward, value)
                    step_(found[: len(leaves)])
                    trained.step_(own, found[len(leaves) :], own_descent)
                    del found  # Its room can then serve the next step.
                    if freezes_buffers:
                        track_buffers_(row[layout.buffers], network.held_buffers(), mask)
                        network.hold_buffers(row[layout.buffers])
                if layout.has_buffers and not freezes_buffers:
                    row[layout.buffers] = network.held_buffers()

        # The user's objective may draw from the global generator.
        module = getattr(objective and objective.function, "__module__", None) or ""
        self._for_each(
            batches, train, in_turn=bool(objective) and not module.startswith("fedgauge.")
        )
        return rows

    def _on_one_batch(self, rows: Tensor, batch: Batches, vectors: Tensor | None) -> Tensor:
        results, columns = empty_rows(rows).zero_(), self.layout.parameters

        def find(network: Network, client: int) -> None:
            vector = None if vectors is None else vectors[client, columns]
            parameters = rows[client, columns].detach().requires_grad_()
            backward = partial(differentiate, parameters=parameters, vector=vector)
            with torch.enable_grad(), self._holding(network, parameters, rows[client]) as forward:
                own = batch.first_batch[client]
                found = self._differentiate(
                    network, forward, batch, own, backward, quick=vector is None
                )
            results[client, columns] = found

        self._for_each(batch, find)
        return results

    def gradient(self, rows: Tensor, batch: Batches) -> Tensor:
        return self._on_one_batch(rows, batch, None)

    def hessian_product(self, rows: Tensor, vectors: Tensor, batch: Batches) -> Tensor:
        # Fused attention and recurrent kernels have no second derivative.
        with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
            return self._on_one_batch(rows, batch, vectors)

    def predict(self, rows: Tensor, batches: Batches, *, features: bool = False) -> Tensor:
        index = torch.from_numpy(batches.index[batches.entries]).to(self.network.device)
        owned = torch.split(index, batches.client_sizes.tolist())
        results: list[list[Tensor]] = [[] for _ in owned]

        # Feature maps are large, and a small block keeps them in the processor's cache.
        has_maps = self.layout.has_convolutions and self.network.device.type == "cpu"
        block_size = IMAGE_BLOCK if has_maps else PREDICTION_BLOCK

        def forward(network: Network, client: int) -> None:
            for block in torch.split(owned[client], block_size):
                x = batches.examples.x[block]
                results[client].append(self._forward(network, rows[client], x, features))

        self._for_each(batches, forward)
        if not len(index):
            return self._forward(self.network, rows[0], self.network.traits.inputs, features)[:0]
        return torch.cat([block for own in results for block in own])

    @torch.no_grad()
    def _forward(self, network: Network, row: Tensor, x: Tensor, features: bool) -> Tensor:
        with (
            network.recording_features(enabled=features) as seen,
            self._seeded(0),
            self._holding(network, row[self.layout.parameters], row) as forward,
            self._speedups.in_pass_of(network),
        ):
            outputs = forward(x, False)
        found: Tensor = seen[-1] if features else outputs
        return found.to(network.dtype)  # Autocast within the model may have made it bfloat16.


def _taken_from(queue: deque[int]) -> Iterator[int]:
    with suppress(IndexError):
        while True:
            yield queue.popleft()


def _gradients(leaves: tuple[Tensor, ...], one: Tensor, loss: Tensor) -> list[Tensor]:
    """`torch.autograd.grad` without its checks, which are a tenth of a small model's step."""
    found: Any = _engine_run_backward(
        (loss,), (one,), False, False, leaves, True, accumulate_grad=False
    )
    return [torch.zeros_like(w) if g is None else g for w, g in zip(leaves, found, strict=True)]


def differentiate(loss: Tensor, parameters: Tensor, vector: Tensor | None) -> Tensor:
    """The gradient of `loss` or, given a vector, its product with the Hessian."""
    (gradient,) = torch.autograd.grad(loss, parameters, create_graph=vector is not None)
    if vector is None:
        return gradient
    if not gradient.requires_grad:
        return torch.zeros_like(gradient)
    return torch.autograd.grad(gradient, parameters, vector, materialize_grads=True)[0].detach()


def track_buffers_(buffers: Tensor, updated: Tensor, mask: Tensor | None) -> None:
    """Store what a training pass left in the buffers, except where `mask` freezes them."""
    if width := buffers.shape[-1]:
        buffers.copy_(updated if mask is None else updated.where(mask[-width:], buffers))
