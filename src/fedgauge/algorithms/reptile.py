"""Reptile, with an optional weight-clustering penalty."""

from dataclasses import dataclass
from typing import ClassVar, Literal, final

import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked, warn_reduces
from fedgauge.algorithms.core.rows import penalized_gradient, without_penalties
from fedgauge.algorithms.fedavg import FedAvg
from fedgauge.models.layout import Entry, Layout


@final
@dataclass(frozen=True)
class Reptile(Algorithm):
    """Clients descend from w, and w ← w + ε mean(θ_i − w), unweighted (Nichol et al., 2018).

    ε is `server_lr`, which with `anneal` falls linearly to 0 over the run.

    `clustering`, c, penalizes the filter-normalized distance from θ̄, the cohort's mean before each
    local step (Goldblum et al., 2020):

        (c/2) Σ_f ‖θ_if − θ̄_f‖² / ‖θ̄_f‖²

    A filter f is one slice along a weight's first axis, such as a unit's incoming weights; biases
    and other vectors go free. c / ‖θ̄_f‖² is capped at 1/η, where a plain step would reach θ̄_f. The
    clients exchange models at every step, and traffic counts that.

    Every client, unseen or not, fine-tunes w without the penalty.
    """

    server_lr: float = checked(1.0, above=0)
    anneal: bool = checked(True)
    clustering: float = checked(0.0, at_least=0)

    grid: ClassVar[Grid] = {"server_lr": (0.5, 1.0, 2.0)}
    weighting: ClassVar[Literal["equal"]] = "equal"
    private_units = ("row", "client")

    @property
    def in_lockstep(self) -> bool:  # type: ignore[override]
        return self.clustering > 0

    def start(self, setup: Setup) -> Shared:
        if self.in_lockstep and not _weights(setup.layout):
            reason = "the model has only vectors, and so no filters"
            warn_reduces(f"reptile(clustering={self.clustering:g})", "clustering=0", reason)
        return super().start(setup)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        if not self.in_lockstep:
            return FedAvg().client_step(server, clients)
        local, batches = clients.expand(server.model).clone(), clients.draw()
        step = clients.stepper(without_penalties(clients.optimizer))
        equal_shares = local.new_full((len(clients),), 1 / len(clients))
        for batch in batches.each_step():
            mean = equal_shares @ local
            pulls = self._pulls(clients, mean)
            direction = penalized_gradient(clients, local, batch, 0, mean)
            direction.addcmul_(local, pulls).sub_(mean * pulls)
            step(local, direction, clients.rate_on(batch))
        return Update(delta=clients.track(local, batches).sub_(server.model))

    def _pulls(self, clients: Clients, mean: Tensor) -> Tensor:
        """The penalty's strength on each column."""
        pulls = torch.zeros_like(mean)
        for entry in _weights(clients.layout):
            filters = mean[entry.columns].view(entry.shape[0], -1)
            strengths = self.clustering / filters.square().sum(dim=1, keepdim=True)
            pulls[entry.columns].view_as(filters).copy_(strengths.clamp_(max=1 / clients.lr))
        return pulls

    def server_step(self, server: Shared, mean: Update) -> Shared:
        left = 1 - mean.cohort.round / mean.cohort.setup.rounds if self.anneal else 1
        return server.replace(model=server.model + self.server_lr * left * mean.delta)

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        exchanges = setup.mean_steps if self.in_lockstep else 1
        numbers = setup.layout.size + round((exchanges - 1) * setup.layout.parameter_count)
        return numbers, numbers


def _weights(layout: Layout) -> list[Entry]:
    return [e for e in layout.entries if len(e.shape) > 1 and e.size and not e.is_buffer]
