"""A shared representation, trained in turn with personal heads."""

from dataclasses import dataclass
from typing import ClassVar, final

from torch import Tensor

from fedgauge.algorithms.core import Clients, Grid
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.partly_shared import SplitByName


@final
@dataclass(frozen=True)
class FedRep(SplitByName):
    """Clients fit their head on the frozen body, then the body under it (Collins et al., 2021).

        h_i ← steps on f_i(φ, ·),   φ_i ← steps on f_i(·, h_i) from φ,   φ ← mean(φ_i)

    The body takes the round's steps, and the head `head_ratio` times as many. (φ, h_i) is scored.
    Clients that never trained, unseen ones included, fine-tune the initial head on φ. As in
    `FedPer`, `personal` or `shared` may name another head than the last layer.
    """

    head_ratio: int = checked(2)

    grid: ClassVar[Grid] = {"head_ratio": (1, 2, 5)}
    private_units = ("client",)

    def train(self, rows: Tensor, clients: Clients) -> Tensor:
        for_head = clients.draw(self.head_ratio * clients.steps, draw="head")
        rows = clients.descend(rows, for_head, mask=(head := self.private(clients.layout)))
        return clients.descend(rows, mask=~head)
