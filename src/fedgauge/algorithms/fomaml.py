"""First-order model-agnostic meta-learning."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, final

from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.maml import MAML, adapting_steps, meta_update, support_and_query


@final
@dataclass(frozen=True)
class FOMAML(Algorithm):
    """MAML without the Hessians: the gradient after adaptation is applied at w (Finn et al., 2017).

        θ_0 = w,   θ_{k+1} = θ_k − α g(θ_k; B_k),   w ← w − η mean(g(θ_K; query))

    The batches, rates and optimizer settings are used as in `MAML`. Every client, unseen or not,
    takes the adapting steps from w.
    """

    inner_lr: float = checked(0.05, at_least=0)
    disjoint: bool = checked(False)

    grid: ClassVar[Grid] = MAML.grid
    weighting: ClassVar[Literal["equal"]] = "equal"
    private_units = ("client",)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        support, query = support_and_query(clients, self.disjoint)
        unclipped = replace(clients.optimizer, clip=None)
        adapted = clients.descend(server.model, support, lr=self.inner_lr, optimizer=unclipped)
        return meta_update(server, clients, clients.gradient(adapted, query), adapted)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        return clients.fine_tune(server.model, steps=adapting_steps(clients), lr=self.inner_lr)
