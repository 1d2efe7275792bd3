"""Joins the calls that several runs make to their engines into one call on all their rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
import torch
from torch import Tensor

from fedgauge.data.split import starts_of
from fedgauge.engines.batches import Batches
from fedgauge.engines.engine import Engine
from fedgauge.engines.optimizer import Descent, PerClient
from fedgauge.models.seeding import generators_lent


@dataclass(frozen=True, eq=False)
class Call:
    """A descent if it has one, a Hessian product if it has vectors, and otherwise a gradient."""

    rows: Tensor
    batches: Batches
    descent: Descent | None = None
    vectors: Tensor | None = None

    def run_on(self, engine: Engine) -> Tensor:
        if self.descent is not None:
            return engine.descend(self.rows, self.batches, self.descent)
        if self.vectors is not None:
            return engine.hessian_product(self.rows, self.vectors, self.batches)
        return engine.gradient(self.rows, self.batches)

    def can_join(self, other: "Call") -> bool:
        """Whether the two differ only in what an engine takes row by row."""
        if self.batches.examples is not other.batches.examples or self._kind != other._kind:
            return False
        return self._mask is None or other._mask is None or torch.equal(self._mask, other._mask)

    @property
    def _mask(self) -> Tensor | None:
        return self.descent.mask if self.descent else None

    @cached_property
    def _kind(self) -> tuple[object, ...]:
        batches = self.batches
        tensors = self.rows, self.vectors, self._mask, batches.weights, batches.soft_targets
        forms = (None if t is None else (t.shape[1:], t.dtype, t.device) for t in tensors)
        return self.descent and self.descent.optimizer, *forms


@final
class DeferringEngine(Engine):
    """Stands in for `engine`, and leaves it to `answer` to run the calls that can be joined."""

    name = "batched"

    def __init__(self, engine: Engine, answer: Callable[[Call], Tensor]) -> None:
        super().__init__(engine.network, engine.objective, engine.threads)
        self._engine, self._answer = engine, generators_lent()(answer)
        self.chunk_size = engine.chunk_size
        self.for_objectives = engine.for_objectives or (lambda: [engine])
        self.reason_for = engine.reason_for

    def descend(self, rows: Tensor, batches: Batches, descent: Descent) -> Tensor:
        return self._answer(Call(rows, batches, descent))

    def gradient(self, rows: Tensor, batch: Batches) -> Tensor:
        return self._answer(Call(rows, batch))

    def hessian_product(self, rows: Tensor, vectors: Tensor, batch: Batches) -> Tensor:
        return self._answer(Call(rows, batch, vectors=vectors))

    def predict(self, rows: Tensor, batches: Batches, *, features: bool = False) -> Tensor:
        return self._engine.predict(rows, batches, features=features)


class Merger:
    """Runs calls on one engine, as few times as it can."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._most_calls: int | None = None

    @torch.no_grad()
    def run(self, calls: Sequence[Call]) -> list[Tensor | Exception]:
        """For each call its result, or the error that it raises alone."""
        groups: list[list[Call]] = []
        for call in calls:
            has_space = (group for group in groups if len(group) != self._most_calls)
            if group := next((group for group in has_space if call.can_join(group[0])), None):
                group.append(call)
            else:
                groups.append([call])
        outcomes: dict[Call, Tensor | Exception] = {}
        for group in groups:
            outcomes.update(zip(group, self._run_group(group), strict=True))
        return [outcomes[call] for call in calls]

    def _run_group(self, calls: list[Call]) -> Sequence[Tensor | Exception]:
        half = len(calls) // 2
        try:
            if len(calls) == 1:
                return [calls[0].run_on(self._engine)]
            results = _joined(calls).run_on(self._engine)
            # Views would keep everyone's rows alive for as long as one run kept its own.
            return [own.clone() for own in torch.split(results, [len(c.rows) for c in calls])]
        except Exception as error:  # An algorithm's arguments or the user's forward can be wrong.
            if len(calls) == 1:
                return [error]
            if isinstance(error, torch.OutOfMemoryError | MemoryError):
                self._most_calls = min(half, self._most_calls or half)
        return [*self._run_group(calls[:half]), *self._run_group(calls[half:])]


def _joined(calls: list[Call]) -> Call:
    descents = [(call.descent, call.rows) for call in calls if call.descent]
    return Call(
        torch.cat([call.rows for call in calls]),
        _joined_batches([call.batches for call in calls]),
        _joined_descent(descents) if descents else None,
        _joined_if_given([call.vectors for call in calls]),
    )


def _joined_if_given(tensors: list[Tensor | None]) -> Tensor | None:
    given = [tensor for tensor in tensors if tensor is not None]
    return torch.cat(given) if given else None


def _joined_batches(parts: list[Batches]) -> Batches:
    offsets = starts_of(np.array([len(part.index) for part in parts]))
    return Batches(
        parts[0].examples,
        np.concatenate([part.steps for part in parts]),
        np.concatenate([part.starts + at for part, at in zip(parts, offsets, strict=True)]),
        np.concatenate([part.sizes for part in parts]),
        np.concatenate([part.keys for part in parts]),
        np.concatenate([part.index for part in parts]),
        _joined_if_given([part.weights for part in parts]),
        _joined_if_given([part.soft_targets for part in parts]),
    )


def _joined_descent(parts: list[tuple[Descent, Tensor]]) -> Descent:
    """A descent without an anchor or a shift gets zeros, which change nothing."""

    def numbers(pick: Callable[[Descent], PerClient]) -> Tensor:
        return torch.cat([_one_each(pick(descent), rows) for descent, rows in parts])

    def vectors(pick: Callable[[Descent], Tensor | None]) -> Tensor | None:
        given = [(pick(descent), rows) for descent, rows in parts]
        if all(own is None for own, _ in given):
            return None
        zero = parts[0][1].new_zeros(())
        return torch.cat([(zero if own is None else own).expand_as(rows) for own, rows in given])

    first = parts[0][0]
    return Descent(
        lr=numbers(lambda descent: descent.lr),
        optimizer=first.optimizer,
        pull=numbers(lambda descent: 0.0 if descent.anchor is None else descent.pull),
        anchor=vectors(lambda descent: descent.anchor),
        shift=vectors(lambda descent: descent.shift),
        mask=first.mask,
    )


def _one_each(value: PerClient, rows: Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(rows).expand(len(rows))
    return rows.new_full((len(rows),), value)
