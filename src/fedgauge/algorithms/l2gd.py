"""Loopless local gradient descent."""

from dataclasses import dataclass
from typing import ClassVar, Literal, final

import numpy as np
import torch
from torch import Tensor

from fedgauge import _random
from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked, warn_reduces
from fedgauge.algorithms.core.rows import copy_buffers_


@final
@dataclass(frozen=True)
class L2GD(Algorithm):
    """Minimizes Σ f_i(x_i) + (λ/2) Σ ‖x_i − x̄‖² (Hanzely and Richtárik, 2020). By a shared coin:

        with chance 1 − p:   x_i ← x_i − η g(x_i)
        with chance p:       x_i ← x_i − η λ (1 − p)/p (x_i − x̄)

    η is the paper's rate over N(1 − p). A round is one communication: a run of averaging steps,
    then a run of local steps. p, at most ½, is set so that local runs are on average as long as
    the round's steps. An averaging step is cut off at x̄. Absent clients keep their x_i and stay
    in x̄, which is unweighted.

    x_i is scored. Clients that never trained, unseen ones included, fine-tune x̄.
    """

    pull: float = checked(1.0, at_least=0)
    """λ."""

    grid: ClassVar[Grid] = {"pull": (0.01, 0.1, 0.3, 1.0)}
    weighting: ClassVar[Literal["equal"]] = "equal"
    allows_adam: ClassVar[bool] = False
    allows_server_optimizer: ClassVar[bool] = False

    def start(self, setup: Setup) -> Shared:
        if (reach := self._reach(setup, setup.work.lr)) > 1:
            reason = "its averaging steps would overshoot the mean; lower pull or lr"
            warn_reduces(f"l2gd(pull={self.pull:g})", f"pull={self.pull / reach:.3g}", reason)
        return super().start(setup)

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"personal": setup.model}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        setup, before = clients.setup, clients.state.personal
        coin = _random.generator(setup.seed, "l2gd coin", clients.round or 0)
        averaging, local_steps = coin.geometric([1 - _chance(setup), _chance(setup)])
        remaining = max(1 - self._reach(setup, clients.lr), 0) ** int(averaging)
        rows = copy_buffers_(clients, server.model.lerp(before, remaining), before)
        effort = clients.steps / setup.work.steps_for(clients.sizes)
        rows = clients.descend(rows, clients.draw(np.ceil(local_steps * effort).astype(np.int64)))
        clients.state.personal = rows
        copy_buffers_(clients, before, server.model)
        return Update(delta=torch.sub(rows, before, out=before))

    def server_step(self, server: Shared, mean: Update) -> Shared:
        return server.replace(model=server.model + mean.cohort.share * mean.delta)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        rows = clients.kept("personal", server.model)
        return clients.fine_tune(rows, only=clients.is_new)

    def _reach(self, setup: Setup, lr: float) -> float:
        """The part of the way to x̄ that one averaging step goes."""
        return lr * self.pull * (1 / _chance(setup) - 1)


def _chance(setup: Setup) -> float:
    return 1 / max(setup.mean_steps, 2)
