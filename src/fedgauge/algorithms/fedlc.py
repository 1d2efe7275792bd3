"""Federated learning with logit calibration."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, final

from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Step, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.classes import check_classes, class_counts


@final
@dataclass(frozen=True)
class FedLC(Algorithm):
    """FedAvg whose clients demand a wider margin for their rare classes (Zhang et al., 2022).

        CE(g − τ n^(−1/4), y)

    g are the logits and n the client's class counts, so a class that it lacks drops out of the
    softmax. The true class stays in the denominator; without it the loss has no lower bound.

    Every client, unseen or not, fine-tunes w on the run's own loss.
    """

    tau: float = checked(1.0, at_least=0)

    grid: ClassVar[Grid] = {"tau": (0.1, 1.0, 5.0)}
    private_units = ("client",)

    def start(self, setup: Setup) -> Shared:
        check_classes(self.name, setup)
        return super().start(setup)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        # A missing class gets 10⁶τ, which acts as infinity does, but gives no NaN times zero.
        own = {"margins": self.tau * class_counts(clients).pow(-0.25).clamp(max=1e6)}
        rows = clients.descend(server.model, objective=_objective, context=own)
        return Update(delta=rows - server.model)


def _objective(step: Step, own: Mapping[str, Tensor]) -> Tensor:
    calibrated = (step.outputs - own["margins"]).log_softmax(-1)
    return -calibrated.gather(1, step.targets[:, None])[:, 0]
