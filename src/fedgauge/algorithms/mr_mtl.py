"""Mean-regularized multi-task learning."""

from dataclasses import dataclass
from typing import ClassVar, final

from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.rows import copy_buffers_


@final
@dataclass(frozen=True)
class MRMTL(Algorithm):
    """Each client trains one model, pulled toward the mean of all (Liu, Hu, Wu and Smith, 2022).

        v_i ← v_i − η [g(v_i) + λ(v_i − w)],   w ← w + Σ_S p_i Δv_i

    λ is `pull`, so λ = 0 is training alone, and p_i is the client's share of all training rows, so
    w stays the weighted mean of all v_i under partial participation. v_i is what is scored. Its
    changes are sent, so under privacy it carries noise, unlike Ditto's. Clients that never
    trained, unseen ones included, fine-tune w.
    """

    pull: float = checked(0.1, at_least=0)

    name = "mr_mtl"
    grid: ClassVar[Grid] = {"pull": (0.01, 0.1, 1.0)}
    allows_server_optimizer: ClassVar[bool] = False
    private_units = ("row",)

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"personal": setup.model}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        before = clients.state.personal
        after = clients.state.personal = clients.descend(
            before, pull=self.pull, anchor=server.model
        )
        # The server's statistics are a plain mean.
        return Update(delta=after - copy_buffers_(clients, before, server.model))

    def server_step(self, server: Shared, mean: Update) -> Shared:
        return server.replace(model=server.model + mean.cohort.share * mean.delta)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        return clients.fine_tune(clients.kept("personal", server.model), only=clients.is_new)
