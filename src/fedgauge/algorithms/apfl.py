"""Adaptive personalized federated learning."""

from dataclasses import dataclass
from typing import ClassVar, final

import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.rows import as_trained, copy_buffers_, dot
from fedgauge.engines.optimizer import Optimizer


@final
@dataclass(frozen=True)
class APFL(Algorithm):
    """FedAvg on θ, beside a personal v_i and a learned mixture m = a v_i + (1 − a) θ
    (Deng et al., 2020). On each batch, all from the values before the step:

        θ ← θ − η g(θ),   v_i ← v_i − η a g(m),   a ← clip₀₁(a − η ⟨v_i − θ, g(m)⟩)

    v_i starts at the first global model that the client receives. Every client, unseen or not,
    takes one more round of these steps from the final w, and m is scored: a small a leans on θ,
    which is personal only after them. A `FineTune` starts from m with θ = w instead.
    """

    mixing: float = checked(0.5, at_least=0, at_most=1)
    """The first value of a."""
    adaptive: bool = checked(True)

    grid: ClassVar[Grid] = {"mixing": (0.25, 0.5, 0.75)}
    private_units = ("client",)

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"personal": setup.model, "mixing": setup.model.new_tensor(self.mixing)}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        local = clients.expand(server.model).clone()
        personal, mixing = clients.kept("personal", server.model), clients.state.mixing
        step_local, step_personal = clients.stepper(), clients.stepper()
        mixture = torch.empty_like(local)
        batches = clients.draw()
        # Without optimizer state or buffers, a step needs two fewer passes over the rows.
        is_plain = clients.optimizer == Optimizer() and not clients.layout.has_buffers
        for batch in batches.each_step():
            rate = clients.rate_on(batch)
            torch.lerp(local, personal, mixing[:, None], out=mixture)
            at_mixture = clients.gradient(mixture, batch)
            slope = dot(personal, at_mixture) - dot(local, at_mixture)
            if is_plain:
                step_personal(personal, at_mixture, rate * mixing)
                local = clients.descend(local, batch)
            else:
                step_personal(personal, at_mixture.mul_(mixing[:, None]), rate)
                step_local(local, clients.gradient(local, batch), rate)
            if self.adaptive:
                mixing = (mixing - rate * slope).clamp_(0, 1)
        clients.state.personal, clients.state.mixing = personal, mixing
        return Update(delta=clients.track(local, batches).sub_(server.model))

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        if clients.follows_user:
            local, personal = server.model, clients.kept("personal", server.model)
        else:
            local = server.model + self.client_step(server, clients).delta
            personal = clients.state.personal
        mixture = local.lerp(personal, clients.state.mixing[:, None])
        # BatchNorm statistics do not mix as weights do, so they are measured on the mixture.
        copy_buffers_(clients, mixture, server.model)
        return as_trained(clients, clients.track(mixture, clients.draw(draw="statistics")))
