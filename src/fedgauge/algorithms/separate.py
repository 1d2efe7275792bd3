"""Training alone."""

from dataclasses import dataclass
from typing import ClassVar, Literal, final

from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked


@final
@dataclass(frozen=True)
class Separate(Algorithm):
    """Each client trains its own model on its own rows, and nothing is sent.

    By default every client trains in every round, which is the baseline that gains are measured
    against. With `matched`, a client trains only when it would have been sampled, and gets the
    usual personalization steps at the end (Behrens, section 3).

    Unseen clients train alone for just as long, since they need nobody for that. With `matched`,
    they take only the personalization steps, from the initial model.
    """

    matched: bool = checked(False)

    grid: ClassVar[Grid] = {"weight_decay": (0.0, 0.001, 0.01, 0.1)}
    has_global_model: ClassVar[bool] = False
    allows_server_optimizer: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return "separate_matched" if self.matched else "separate"

    @property
    def takes_part(self) -> Literal["sampled", "everyone"]:  # type: ignore[override]
        return "sampled" if self.matched else "everyone"

    @property
    def _unseen_train_too(self) -> bool:  # type: ignore[override]
        return not self.matched

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"model": setup.model}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        clients.state.model = clients.descend(clients.state.model)
        return Update()

    def server_step(self, server: Shared, mean: Update) -> Shared:
        return server

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        return clients.fine_tune(clients.state.model, only=None if self.matched else clients.is_new)

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        return 0, 0
