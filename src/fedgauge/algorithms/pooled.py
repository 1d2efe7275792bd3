"""Central training, as a reference."""

from dataclasses import dataclass
from typing import ClassVar, Literal, final

from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Setup, Shared, Update
from fedgauge.algorithms.core.rows import as_trained


@final
@dataclass(frozen=True)
class Pooled(Algorithm):
    """One model trained on all clients' rows in one place: what federation tries to match.

    A round takes as many steps as the sampled clients would take together, on average. Every
    client, unseen or not, is scored with that model as it is. Moving the rows is not counted
    as traffic.
    """

    takes_part: ClassVar[Literal["one"]] = "one"

    def client_step(self, server: Shared, clients: Clients) -> Update:
        setup = clients.setup
        steps = max(1, round(setup.participation * int(setup.work.steps_for(setup.sizes).sum())))
        batches = clients.draw(steps, within=clients.pooled_rows())
        return Update(delta=clients.descend(server.model, batches, as_change=True))

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        return as_trained(clients, server.model)

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        return 0, 0
