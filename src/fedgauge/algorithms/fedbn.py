"""Federated averaging with personal BatchNorm layers."""

from dataclasses import dataclass
from typing import ClassVar, Literal, final

from torch import Tensor

from fedgauge.algorithms.core import Clients, Setup, Shared
from fedgauge.algorithms.core.checks import warn_reduces
from fedgauge.algorithms.core.partly_shared import PartlyShared
from fedgauge.models.layout import Layout

_SETTLING_BATCHES = 50
"""At PyTorch's momentum of 0.1, this leaves half a percent of the initial statistics."""


@final
@dataclass(frozen=True)
class FedBN(PartlyShared):
    """FedAvg in which BatchNorm's scales, shifts and statistics b_i stay local (Li et al., 2021).

        (θ_i, b_i) ← local steps from (w, b_i),   w ← mean(θ_i), unweighted

    (w, b_i) is scored. Clients that never trained, unseen ones included, measure their statistics
    and fine-tune the initial scales and shifts on w.
    """

    weighting: ClassVar[Literal["equal"]] = "equal"

    def private(self, layout: Layout) -> Tensor:
        return layout.mask(lambda entry: entry.is_batch_norm)

    def start(self, setup: Setup) -> Shared:
        if not self.private(setup.layout).any():
            warn_reduces(self.name, "unweighted fedavg", "the model has no BatchNorm that trains")
        return super().start(setup)

    def prepare_newcomers(self, rows: Tensor, clients: Clients, newcomers: Tensor) -> Tensor:
        steps = _SETTLING_BATCHES * newcomers.cpu().numpy()
        return clients.track(rows, clients.draw(steps, draw="statistics"))
