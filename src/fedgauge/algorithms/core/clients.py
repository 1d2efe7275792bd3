"""A chunk of clients, as an algorithm sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedgauge import _random
from fedgauge.algorithms.core.fine_tune import FineTune, Shortened
from fedgauge.algorithms.core.setup import Setup
from fedgauge.algorithms.core.state import ClientStore, State
from fedgauge.data.split import Array, Indices, expand_ranges, starts_of
from fedgauge.engines.batches import Batches
from fedgauge.engines.objective import Objective, ObjectiveFunction, is_shared
from fedgauge.engines.optimizer import Descent, Optimizer, PerClient, Stepper
from fedgauge.engines.shuffling import draw_batches, salted, steps_per_epoch
from fedgauge.errors import FedgaugeError, check_choice


class Clients:
    """A chunk of clients, and the local computation that they can do, all at once.

    `rows` are weights, one flat vector a model. Every operation takes one row for all clients or
    a row for each. Data is passed as `Batches`; `sizes` counts each client's training examples.
    """

    def __init__(
        self,
        setup: Setup,
        store: ClientStore,
        indices: Indices,
        *,
        round: int | None = None,
        lr: float | None = None,
        effort: Array | None = None,
        personalization: FineTune | None = None,
    ) -> None:
        self.setup = setup
        self.layout = setup.layout
        self.indices = indices
        self.round = round
        """Counted from 0; None while personalizing."""
        self.lr = setup.work.lr if lr is None else lr
        self.optimizer = setup.work.optimizer
        self.state = State(store, indices)
        self.gradient_evaluations = 0
        self._train = setup.population.train
        self._starts, self.sizes = self._training_ranges()
        self.steps = setup.work.steps_for(self.sizes, effort)
        """Each client's local steps this round."""
        self._store = store
        self._personalization = personalization

    def __len__(self) -> int:
        return len(self.indices)

    def _training_ranges(self) -> tuple[Indices, Indices]:
        starts, sizes = self._train.starts[self.indices], self._train.sizes[self.indices]
        if (drift := self.setup.federation.drift) is None or self.round is None:
            return starts, sizes
        phase = self.round // drift.rounds_per_phase % drift.phases
        begin, end = sizes * phase // drift.phases, sizes * (phase + 1) // drift.phases
        return starts + begin, np.maximum(end - begin, np.minimum(sizes, 1))

    @cached_property
    def is_new(self) -> Tensor:
        """Who has not trained yet: unseen clients, and those never sampled."""
        rounds = self._store.rounds_trained[self.indices]
        return torch.from_numpy(rounds == 0).to(self.layout.device)

    @property
    def follows_user(self) -> bool:
        """Whether the user has said how to fine-tune."""
        return self._personalization is not None

    def kept(self, name: str, first: Tensor) -> Tensor:
        """The state `name`, which for new clients is set to the row `first`."""
        rows: Tensor = getattr(self.state, name)
        if self.is_new.any():
            rows[self.is_new] = first
        return rows

    def column(self, values: Array) -> Tensor:
        """One number a client, shaped to scale rows."""
        return torch.from_numpy(values).to(self.setup.model)[:, None]

    def keys(self, draw: int | str = 0) -> _random.Keys:
        """A random key for each client, fixed by the seed, its name, the round and `draw`."""
        when = "personalize" if self.round is None else self.round
        salt = _random.key(self.setup.seed, "batches", when, draw)
        return salted(self._train.keys, self.indices, np.uint64(salt))  # type: ignore[no-any-return]

    def draw(
        self,
        steps: int | Indices | None = None,
        *,
        draw: int | str = 0,
        batch_size: int | None = None,
        within: Batches | None = None,
    ) -> Batches:
        """Shuffled batches, by default this round's. Another `draw` gives independent ones.

        With `within`, they come from those examples instead of the client's training examples.
        """
        counts = self.steps if steps is None else steps
        how = self.keys(draw), counts, batch_size or self.setup.work.batch_size
        if within is None:
            return draw_batches(self._train.examples, self._starts, self.sizes, *how)
        sizes = within.client_sizes
        places = draw_batches(within.examples, starts_of(sizes), sizes, *how)
        return replace(places, index=within.index[within.entries][places.index])

    def epochs(self, count: int) -> Indices:
        """The steps that each client needs for `count` passes over its examples."""
        return count * steps_per_epoch(self.sizes, self.setup.work.batch_size)

    @cached_property
    def training_rows(self) -> Batches:
        """All of each client's training examples as one batch."""
        index = expand_ranges(self._starts, self.sizes)
        return Batches.whole(self._train.examples, index, self.sizes, self.keys("all"))

    @cached_property
    def validation_rows(self) -> Batches:
        """All of each client's validation examples as one batch."""
        return self.setup.population.parts["validation"].whole(self.indices)

    def pooled_rows(self) -> Batches:
        """The examples of all training clients, as one batch for each of these clients."""
        index = self._train.index(np.arange(self.setup.clients))
        steps, keys = np.ones(len(self), dtype=np.int64), self.keys("pool")
        return Batches(self._train.examples, steps, 0 * steps, len(index) * steps, keys, index)

    def expand(self, rows: Tensor) -> Tensor:
        """A view with a row for each client."""
        shape = len(self.indices), self.layout.size
        return rows if rows.shape == shape else rows.expand(shape)

    def descend(
        self,
        rows: Tensor,
        batches: Batches | None = None,
        *,
        lr: PerClient | None = None,
        pull: PerClient = 0.0,
        anchor: Tensor | None = None,
        shift: Tensor | None = None,
        mask: Tensor | None = None,
        optimizer: Optimizer | None = None,
        objective: ObjectiveFunction | None = None,
        context: Mapping[str, Tensor] | None = None,
        trained: Sequence[str] = (),
        never_sent: bool = False,
        as_change: bool = False,
    ) -> Tensor:
        """Steps along `gradient + pull * (row - anchor) + shift`, one for each batch.

        Only entries where `mask` is true move. Batches, rate and optimizer default to the round's.

        The gradient is that of the run's loss, or of `objective(step, context)`, which gets one
        client's `Step` and its row of each tensor in `context`. It returns one number, or one for
        each example. The entries of `context` that `trained` names descend too, in place.

        `never_sent` promises that the result shapes no message, so privacy spares it the noise.
        `as_change` gives the result minus `rows`, which is quicker than subtracting them.
        """
        if not isinstance(pull, Tensor) and pull == 0:
            anchor = None
        elif anchor is None:
            raise FedgaugeError("descend() got a pull but no anchor to pull toward")
        batches = self.draw() if batches is None else batches
        rate = self.lr if lr is None else lr
        descent = Descent(rate, optimizer or self.optimizer, pull, anchor, shift, mask)
        self.gradient_evaluations += len(batches.sizes)
        if objective is None and (context or trained):
            raise FedgaugeError("descend() got a context but no objective to read it")
        own = None if objective is None else self._objective(objective, context or {}, trained)
        descend = self._descend if never_sent else self._descend_for_sending
        if as_change and own is None and descend == self._descend:  # So never under privacy.
            return self.setup.engine.change(self.expand(rows), batches, descent)
        moved = descend(self.expand(rows), batches, descent, own)
        return moved.sub_(rows) if as_change else moved

    def _descend(
        self, rows: Tensor, batches: Batches, descent: Descent, objective: Objective | None
    ) -> Tensor:
        if objective is None:
            return self.setup.engine.descend(rows, batches, descent)
        rows, passes = self.setup.engine.descend_by_best(objective, rows, batches, descent)
        self.gradient_evaluations += (passes + 1) // 2
        return rows

    _descend_for_sending = _descend

    def _objective(
        self, function: ObjectiveFunction, context: Mapping[str, Tensor], trained: Sequence[str]
    ) -> Objective:
        for name, values in context.items():
            if not isinstance(values, Tensor) or values.shape[:1] != (len(self),):
                got = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
                raise FedgaugeError(
                    f"the context's {name!r} must be a tensor with a row for each of {len(self)} "
                    f"clients, not {got}; clients.each(values) gives all the same one"
                )
        for name in (trained := (trained,) if isinstance(trained, str) else tuple(trained)):
            check_choice("entry of the context", name, context)
            if not context[name].is_floating_point() or is_shared(context[name]):
                raise FedgaugeError(f"to train {name!r}, give each client real numbers of its own")
        return Objective(function, context, trained)

    def each(self, values: Tensor | float) -> Tensor:
        """A view that gives every client these same values, as a `context` needs them."""
        values = values if isinstance(values, Tensor) else self.setup.model.new_tensor(values)
        return values.as_strided((len(self), *values.shape), (0, *values.stride()))

    def gradient(self, rows: Tensor, batch: Batches) -> Tensor:
        """The loss's gradient on one batch a client; zero for a client without one."""
        self._count(batch, 1)
        return self.setup.engine.gradient(self.expand(rows), batch)

    def hessian_product(self, rows: Tensor, vectors: Tensor, batch: Batches) -> Tensor:
        """Counts as two gradient evaluations, as its finite-difference form would."""
        self._count(batch, 2)
        return self.setup.engine.hessian_product(self.expand(rows), self.expand(vectors), batch)

    def _count(self, batch: Batches, cost: int) -> None:
        if batch.longest > 1:
            raise FedgaugeError("pass one batch a client, such as batches.step(0)")
        self.gradient_evaluations += cost * len(batch.sizes)

    def predict(self, rows: Tensor, batches: Batches) -> Tensor:
        """Outputs for every example of every client, in order."""
        return self.setup.engine.predict(self.expand(rows), batches)

    def features(self, rows: Tensor, batches: Batches) -> Tensor:
        """As `predict`, but the last layer's inputs."""
        return self.setup.engine.predict(self.expand(rows), batches, features=True)

    def loss(self, rows: Tensor, batches: Batches | None = None) -> Tensor:
        """Each client's mean loss, by default on all its training examples.

        Several models at once, as `[models, 1 or clients, size]`, give a line of losses each.
        """
        rows = rows.expand(*rows.shape[:-2], len(self), self.layout.size)
        return self.setup.engine.loss(rows, batches or self.training_rows)

    def stepper(
        self, optimizer: Optimizer | None = None
    ) -> Callable[[Tensor, Tensor, PerClient], None]:
        """The run's optimizer, for directions that an algorithm computes itself.

        `step(rows, direction, lr)` moves `rows` in place and overwrites `direction`.
        """
        stepper, rule = Stepper(self.layout), optimizer or self.optimizer
        return lambda rows, direction, lr: stepper.step_(rows, direction, Descent(lr, rule))

    def rate_on(self, batch: Batches, lr: float | None = None) -> PerClient:
        """`lr` for the clients that have this batch, and 0 for those that have finished."""
        rate = self.lr if lr is None else lr
        return rate if batch.steps.all() else self.column(batch.steps * rate)[:, 0]

    def track(self, rows: Tensor, batches: Batches) -> Tensor:
        """`rows` with their buffers updated on these batches, which `gradient` does not do."""
        if not self.layout.has_buffers:
            return rows
        return self.setup.engine.descend(self.expand(rows), batches, Descent(lr=0.0))

    def fine_tune(
        self,
        rows: Tensor,
        *,
        steps: int | Indices | None = None,
        lr: float | None = None,
        only: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Personalize `rows`. The arguments are the algorithm's defaults; the user's `FineTune`
        takes precedence, and applies to all clients rather than `only` some.
        """
        asked = self._personalization or FineTune()
        counts = asked._steps(self.epochs(1), self.steps if steps is None else steps)
        if self._personalization is None and only is not None:
            counts = counts * only.cpu().numpy()
        if isinstance(asked, Shortened):
            counts = np.ceil(counts * asked.shares).astype(np.int64)
        if not np.count_nonzero(counts):
            return self.expand(rows)
        return self.descend(
            rows,
            self.draw(counts),
            lr=lr if asked.lr is None else asked.lr,
            pull=asked.pull,
            anchor=rows,
            mask=self.layout.head if asked.part == "head" else mask,
        )
