"""Servers that a minority of wild clients cannot drag far."""

from dataclasses import dataclass
from typing import ClassVar, Literal, final

from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked, warn_reduces


class _Robust(Algorithm):
    # A client could overstate its rows, so they buy it no weight.
    weighting: ClassVar[Literal["equal"]] = "equal"
    needs_every_row: ClassVar[bool] = True
    private_units = ("row",)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        return Update(delta=clients.descend(server.model, as_change=True))


@final
@dataclass(frozen=True)
class FedMedian(_Robust):
    """Clients descend from w, and w ← w + median(θ_i − w) in each coordinate (Yin et al., 2018).

    An even cohort gives the mean of the middle two. Every client, unseen or not, fine-tunes w.
    """

    def server_step(self, server: Shared, sent: Update) -> Shared:
        return server.replace(model=server.model + _middle(sent.delta, (len(sent.delta) - 1) // 2))


@final
@dataclass(frozen=True)
class FedTrimmedMean(_Robust):
    """Clients descend from w, and w ← w + mean(θ_i − w), leaving out each coordinate's ⌊βm⌋
    largest and ⌊βm⌋ smallest values (Yin et al., 2018).

    β is `trim`, and m counts the clients that reported. Every client, unseen or not, fine-tunes w.
    """

    trim: float = checked(0.2, at_least=0, below=0.5)

    grid: ClassVar[Grid] = {"trim": (0.1, 0.2, 0.4)}

    def start(self, setup: Setup) -> Shared:
        cohort = max(1, round(setup.participation * int((setup.sizes > 0).sum())))
        if self.trim and not self._cut(cohort):
            reason = f"trim={self.trim:g} of at most {cohort} clients a round is less than one"
            warn_reduces(self.name, "fedavg with equal weights", reason)
        return super().start(setup)

    def server_step(self, server: Shared, sent: Update) -> Shared:
        return server.replace(model=server.model + _middle(sent.delta, self._cut(len(sent.delta))))

    def _cut(self, cohort: int) -> int:
        # In floating point, 0.29 × 100 falls just short of 29.
        return min(int(self.trim * cohort + 1e-9), (cohort - 1) // 2)


def _middle(rows: Tensor, cut: int) -> Tensor:
    """Each column's mean, without its `cut` largest and `cut` smallest values."""
    return rows.sort(dim=0).values[cut : len(rows) - cut].mean(dim=0)
