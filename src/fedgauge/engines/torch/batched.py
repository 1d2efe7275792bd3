"""Clients stacked on one axis with `torch.func.vmap`."""

import warnings
from functools import cached_property, partial
from typing import final

import numpy as np
import torch
from torch import Tensor
from torch.func import vmap
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedgauge.engines.allocation import keep_freed_memory, total_memory
from fedgauge.engines.batches import Batches
from fedgauge.engines.cuda import graphs as cuda_graphs
from fedgauge.engines.cuda.replay import Replayer
from fedgauge.engines.engine import Engine, gather
from fedgauge.engines.objective import Objective
from fedgauge.engines.optimizer import Descent, Stepper
from fedgauge.engines.torch.own_steps import descend_stacked
from fedgauge.engines.torch.reference import ReferenceEngine, differentiate, track_buffers_
from fedgauge.engines.torch.stacked_noise import StackedNoise
from fedgauge.engines.torch.stacking import Stack, plan_stacks, stragglers
from fedgauge.engines.torch.survey import padding_changes_masks
from fedgauge.errors import FedgaugeError

_LARGE_STACK = 2**22  # bytes


@final
class BatchedEngine(Engine):
    name = "batched"
    chunk_bytes = 32 * 2**20

    def descend(self, rows: Tensor, batches: Batches, descent: Descent) -> Tensor:
        descent, (alone, stacked) = descent.on(rows.device), self._divide(batches)
        if alone is not None:
            rows = self._one_by_one.descend(rows, alone, descent)
        if not stacked.longest:
            return rows.clone() if alone is None else rows
        with sdpa_kernel(SDPBackend.MATH):
            return self._descend_stacked(rows, stacked, descent)

    def descend_on(
        self, objective: Objective, rows: Tensor, batches: Batches, descent: Descent
    ) -> Tensor:
        alone, stacked = self._divide(batches)
        if alone is not None:
            rows = self._one_by_one.descend_on(objective, rows, alone, descent)
        if not stacked.longest:
            return rows.clone() if alone is None else rows
        try:
            with sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "There is a performance drop")
                return descend_stacked(self, rows, stacked, descent, objective, self.can_pad)
        except RuntimeError as error:
            raise FedgaugeError(f"the batched engine cannot run this objective: {error}") from error

    @cached_property
    def can_pad(self) -> bool:
        """Whether batches of different sizes can share a stack."""
        if self.network.traits.couples_examples or self.layout.has_buffers:
            return False
        return self.objective.is_per_example and not padding_changes_masks(self.network)

    def _divide(self, batches: Batches) -> tuple[Batches | None, Batches]:
        """Those of the clients that finish sooner without `vmap`, if any do, and the others."""
        if self._replayer is not None and not self._replayer.has_failed:
            return None, batches
        is_alone, _ = stragglers(batches.steps, batches.sizes, can_pad=self.can_pad)
        if not is_alone.any():
            return None, batches
        steps = batches.steps * is_alone
        return batches.between(0, steps), batches.between(0, batches.steps - steps)

    def _descend_stacked(self, rows: Tensor, batches: Batches, descent: Descent) -> Tensor:
        # With the longest first, the clients that still have steps are always a prefix.
        order = np.argsort(-batches.steps, kind="stable")
        first, steps = batches.first_batch[order], batches.steps[order]
        permutation = torch.from_numpy(order).to(rows.device)
        rows, descent = rows.index_select(0, permutation), descent.of(permutation)
        chosen = [first[steps > step] + step for step in range(batches.longest)]
        stepper = Stepper(self.layout)
        if rows.is_cpu and rows.nbytes > _LARGE_STACK:
            keep_freed_memory()
        plan = plan_stacks(batches, chosen, can_pad=self.can_pad)
        for own, stacks in zip(chosen, plan, strict=True):
            active = slice(0, len(own))
            gradient, buffers = self._differentiate(rows[active], batches, stacks)
            stepper.step_(rows[active], gradient, descent.of(active))
            track_buffers_(rows[active, self.layout.buffers], buffers, descent.mask)
        return rows.index_select(0, permutation.argsort())

    def gradient(self, rows: Tensor, batch: Batches) -> Tensor:
        return self._on_one_batch(rows, batch, None)

    def hessian_product(self, rows: Tensor, vectors: Tensor, batch: Batches) -> Tensor:
        return self._on_one_batch(rows, batch, vectors)

    def predict(self, rows: Tensor, batches: Batches, *, features: bool = False) -> Tensor:
        return self._one_by_one.predict(rows, batches, features=features)

    @cached_property
    def _one_by_one(self) -> ReferenceEngine:
        """A client's whole test set is already a large batch, so stacking gains little."""
        return ReferenceEngine(self.network, self.objective, self.threads)

    @cached_property
    def _replayer(self) -> Replayer | None:
        """A graph cannot seed dropout by the batch."""
        device = self.network.device
        is_random = self.network.traits.is_random or self.objective.is_random
        capture = None if is_random else cuda_graphs.capture_on(device)
        return Replayer(capture, total_memory(device) // 8) if capture else None

    def _on_one_batch(self, rows: Tensor, batch: Batches, vectors: Tensor | None) -> Tensor:
        alone, batch = self._divide(batch)
        if alone is None:
            results = rows.new_zeros(rows.shape)
        elif vectors is None:
            results = self._one_by_one.gradient(rows, alone)
        else:
            results = self._one_by_one.hessian_product(rows, vectors, alone)
        if len(active := torch.from_numpy(batch.steps.nonzero()[0]).to(rows.device)):
            vectors = None if vectors is None else vectors[active, self.layout.parameters]
            (stacks,) = plan_stacks(batch, [np.arange(len(active))], can_pad=self.can_pad)
            with sdpa_kernel(SDPBackend.MATH):
                result, _ = self._differentiate(rows[active], batch, stacks, vectors)
            results[active, self.layout.parameters] = result
        return results

    def _differentiate(
        self, rows: Tensor, batches: Batches, stacks: list[Stack], vectors: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Gradients (or Hessian products) on one batch a row, and the new buffers."""
        if len(stacks) == 1:
            return self._differentiate_stack(rows, batches, stacks[0], vectors)
        results = rows.new_empty(rows.shape)
        for stack in stacks:
            own_vectors = None if vectors is None else vectors[stack.members]
            found = self._differentiate_stack(rows[stack.members], batches, stack, own_vectors)
            results[stack.members] = torch.cat(found, dim=1)
        return results[:, self.layout.parameters], results[:, self.layout.buffers]

    def _differentiate_stack(
        self, rows: Tensor, batches: Batches, stack: Stack, vectors: Tensor | None
    ) -> tuple[Tensor, ...]:
        x, targets, weights = gather(batches, stack.entries)
        if stack.is_real is not None:
            weights = stack.is_real.to(rows) if weights is None else weights * stack.is_real

        inputs = rows, x, targets, weights, vectors
        noise = StackedNoise(self.network, self.objective, stack)
        if self._replayer is not None:
            return self._replayer.call(partial(self._differentiate_gathered, noise), inputs)
        with noise.of_stack():
            return self._differentiate_gathered(noise, *inputs)

    def _differentiate_gathered(
        self,
        noise: StackedNoise,
        rows: Tensor,
        x: Tensor,
        targets: Tensor,
        weights: Tensor | None,
        vectors: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """What a graph captures. The optimizer stays out, since its numbers would be baked in."""

        def client_loss(
            parameters: Tensor,
            buffers: Tensor,
            x: Tensor,
            targets: Tensor,
            weights: Tensor | None,
            member: Tensor | None,
        ) -> tuple[Tensor, Tensor]:
            with self.network.holding(parameters, buffers) as forward:
                with noise.of_member(member):
                    outputs = forward(x, True)
                buffers = self.network.held_buffers() if self.layout.has_buffers else buffers
            return self.objective.mean(outputs, targets, weights), buffers

        parameters = rows[:, self.layout.parameters].detach().requires_grad_()
        arguments = parameters, rows[:, self.layout.buffers], x, targets, weights, noise.members
        axes = tuple(None if each is None else 0 for each in arguments)
        with torch.enable_grad():
            losses, buffers = vmap(client_loss, axes, randomness="different")(*arguments)
            return differentiate(losses.sum(), parameters, vectors), buffers
