"""Adaptive local aggregation."""

from dataclasses import dataclass
from typing import ClassVar, final

import numpy as np
import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.models.layout import Layout

_WINDOW, _MOST_PASSES = 10, 100


@final
@dataclass(frozen=True)
class FedALA(Algorithm):
    """FedAvg, but in its top layers a client starts from a learned blend of its last model and
    the global one (Zhang et al., 2023).

        θ̂ = θ_i + W ⊙ (w − θ_i),   W ← clip(W − η (w − θ_i) ⊙ ∇f_i(θ̂), 0, 1)

    η is `blend_lr`. W starts at 1, and each round takes a pass over a `sample` of the client's
    rows, in whole batches. The first time, passes go on until the last ten losses have a standard
    deviation below `tolerance`.

    θ̂ is scored. Clients that never trained, unseen ones included, fine-tune w.
    """

    layers: int = checked(1)
    blend_lr: float = checked(1.0, at_least=0)
    sample: float = checked(0.8, above=0, at_most=1)
    tolerance: float = checked(0.1, above=0)

    grid: ClassVar[Grid] = {"layers": (1, 2), "blend_lr": (0.1, 1.0, 10.0)}
    private_units = ("client",)

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        top = setup.model[self._top(setup.layout)]
        return {"top": top, "blend": torch.ones_like(top), "has_blended": top.new_zeros(())}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        rows = clients.descend(self._blended(server, clients))
        clients.state.top = rows[:, self._top(clients.layout)]
        return Update(delta=rows - server.model)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        return clients.fine_tune(self._blended(server, clients), only=clients.is_new)

    def _top(self, layout: Layout) -> Tensor:
        names = layout.layers[-self.layers :]
        mask = layout.mask(lambda entry: entry.layer in names and not entry.is_buffer)
        return mask.nonzero()[:, 0]

    def _blended(self, server: Shared, clients: Clients) -> Tensor:
        state, top, is_learning = clients.state, self._top(clients.layout), ~clients.is_new
        rows, gap = clients.expand(server.model).clone(), server.model[top] - state.top
        rows[:, top] = server.model[top] - (1 - state.blend) * gap
        whole = self.sample * clients.sizes // clients.setup.work.batch_size
        sample = clients.draw(np.maximum(whole, 1).astype(np.int64), draw="blend")
        losses: list[Tensor] = []
        while is_learning.any() and len(losses) < _MOST_PASSES:
            batches = sample.between(0, sample.steps * is_learning.cpu().numpy())
            for batch in batches.each_step():
                slope = clients.gradient(rows, batch)[:, top] * gap
                state.blend.sub_(slope, alpha=self.blend_lr).clamp_(0, 1)
                rows[:, top] = server.model[top] - (1 - state.blend) * gap
            is_learning &= state.has_blended == 0
            if is_learning.any():
                losses.append(clients.loss(rows, batches.step(batches.steps - 1)))
            if len(losses) > _WINDOW:
                is_learning &= torch.stack(losses[-_WINDOW:]).std(0, correction=0) >= self.tolerance
        state.has_blended = (~clients.is_new).to(rows.dtype)
        return rows
