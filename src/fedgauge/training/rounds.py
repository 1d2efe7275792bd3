"""The server's half of a round: pick the clients, ask them for a step, and take its own."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from fedgauge.algorithms.core import Shared, Update
from fedgauge.algorithms.core.messages import Cohort
from fedgauge.algorithms.core.state import ClientStore
from fedgauge.data.split import Indices
from fedgauge.errors import FedgaugeError, check_number
from fedgauge.settings import Schedule
from fedgauge.sites.trainees import Trainees, all_finite
from fedgauge.training.capacity import check_cohort_fits, check_state_fits
from fedgauge.training.participation import Sampler, Turn


@dataclass
class Progress:
    """Everything that rounds change. Random draws are keyed by round, so they need no state."""

    server: Shared
    store: ClientStore
    round: int = 0
    """Rounds done."""
    gradient_evaluations: int = 0
    bytes_sent: int = 0
    diverged: bool = False
    stand_in: str | None = None
    """The engine that ran the algorithm's own objective, if it has one."""

    def snapshot(self) -> "Progress":
        return replace(self, store=self.store.copy())


class Rounds:
    def __init__(self, trainees: Trainees, sampler: Sampler, schedule: Schedule) -> None:
        setup, algorithm = trainees.setup, trainees.algorithm
        if setup.work.optimizer.is_adam and not algorithm.allows_adam:
            raise FedgaugeError(
                f"{algorithm.name} cannot use Adam: its update rule holds only for SGD steps, "
                "so use optimizer='sgd', with momentum if you like"
            )
        self._trainees, self._setup, self._algorithm = trainees, setup, algorithm
        self._sampler, self._schedule = sampler, schedule
        weights = setup.sizes if algorithm.weighting == "rows" else setup.sizes > 0
        self._weights = weights / weights.sum()
        everyone = sampler.everyone
        fixed = {"sampled": None, "everyone": Turn(everyone), "one": Turn(everyone[:1])}
        self._fixed_turn = fixed[algorithm.takes_part]

    def start(self) -> Progress:
        setup, algorithm = self._setup, self._algorithm
        everyone = len(self._sampler.everyone)
        cohort = len(self._fixed_turn.clients) if self._fixed_turn else self._sampler.count
        check_cohort_fits(setup, algorithm, cohort)
        with algorithm._seeded(setup, "start"):
            server = algorithm.start(setup)
            store = ClientStore(algorithm.client_state(setup), len(setup.population.names))
        check_state_fits(algorithm, store, min(everyone, cohort * setup.rounds))
        return Progress(server, store)

    def advance(self, progress: Progress) -> None:
        turn = self._fixed_turn or self._sampler.turn(progress.round)
        down, up = self._algorithm.traffic(progress.server, self._setup)
        numbers = (down + up) * len(turn.clients) + down * turn.dropped
        progress.bytes_sent += int(numbers) * self._setup.model.element_size()
        if len(turn.clients) or self._trainees.steps_when_empty:
            cohort = self._cohort(progress.round, turn)
            with self._algorithm._seeded(self._setup, "round", progress.round):
                self._exchange(progress, cohort, turn)
        progress.round += 1

    def _exchange(self, progress: Progress, cohort: Cohort, turn: Turn) -> None:
        update, cost = self._trainees.step(progress.server, progress.store, cohort, turn.effort)
        progress.gradient_evaluations += cost
        progress.stand_in = self._setup.engine.stand_in or progress.stand_in
        # Server steps may cluster or solve, which fails on NaN instead of passing it on.
        if update is not None:
            progress.server = self._server_step(progress.server, update)
        progress.diverged = update is None or not all_finite(progress.server.tensors)
        if self._algorithm._unseen_train_too:
            self._trainees.step_unseen(progress.server, progress.store, cohort)

    def _cohort(self, round_: int, turn: Turn) -> Cohort:
        factor = self._schedule(round_, self._setup.rounds)
        check_number("the lr_schedule's factor", factor, above=0)
        is_everyone = turn.clients is self._sampler.everyone
        indices, weights, share = self._everyone if is_everyone else self._members(turn.clients)
        lr = self._setup.work.lr * factor
        return Cohort(self._setup, round_, lr, indices, weights.clone(), share)

    @cached_property
    def _everyone(self) -> tuple[Tensor, Tensor, float]:
        return self._members(self._sampler.everyone)

    def _members(self, clients: Indices) -> tuple[Tensor, Tensor, float]:
        weights, model = self._weights[clients], self._setup.model
        share = float(weights.sum())
        within = torch.from_numpy(weights / share).to(model.device, model.dtype)
        return torch.from_numpy(clients).to(model.device), within, share

    def _server_step(self, server: Shared, update: Update) -> Shared:
        new, layout = self._algorithm.server_step(server, update), self._setup.layout
        if not isinstance(new, Shared):
            raise FedgaugeError(f"server_step must return a Shared, not {type(new).__name__}")
        if not layout.has_buffers or "delta" not in update.tensors or new.model is server.model:
            return new
        # Statistics must not overshoot what clients report: a variance could fall below zero.
        old = server.model[layout.buffers]
        buffers = old + update.delta[..., layout.buffers]
        if self._algorithm.needs_every_row:
            lowest, highest = torch.cat([old[None], buffers]).aminmax(dim=0)
            buffers = new.model[layout.buffers].clamp(lowest, highest)
            moved = new.model != server.model
            if moved.any() and not moved[layout.buffers].any():
                # The step moved only the parameters, and left the statistics to the mean.
                buffers = old + update.cohort.weights @ update.delta[:, layout.buffers]
        return new.replace(model=torch.cat([new.model[layout.parameters], buffers]))
