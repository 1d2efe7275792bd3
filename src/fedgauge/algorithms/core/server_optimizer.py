"""The base of the algorithms that change only how the server applies an update."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor

from fedgauge.algorithms.core.algorithm import Algorithm
from fedgauge.algorithms.core.clients import Clients
from fedgauge.algorithms.core.messages import Personal, Shared, Update
from fedgauge.algorithms.core.partly_shared import PartlyShared
from fedgauge.algorithms.core.setup import Setup
from fedgauge.errors import FedgaugeError
from fedgauge.models.layout import Layout

_TRAITS = (
    "weighting",
    "has_global_model",
    "needs_every_row",
    "allows_adam",
    "takes_part",
    "in_lockstep",
    "private_units",
)


class ServerOptimizer(Algorithm):
    """Runs `client`, and treats the change Δ that it would make to w as a negative gradient."""

    client: Algorithm
    server_lr: float

    allows_server_optimizer: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.client, Algorithm):
            raise FedgaugeError(
                f"client must be an algorithm such as FedProx(), not {self.client!r}"
            )
        if not self.client.allows_server_optimizer:
            raise FedgaugeError(
                f"{type(self).__name__} cannot take {self.client.name} as its client, whose server "
                "step is not a step on one shared model; use a rule such as fedavg or fedprox"
            )
        # The loop reads these as class attributes of other algorithms; here they are the client's.
        for trait in _TRAITS:
            object.__setattr__(self, trait, getattr(self.client, trait))

    @abstractmethod
    def first_moments(self, parameters: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def direction(self, server: Shared, delta: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """What to add to the parameters at a server rate of 1, and the new moments."""

    @property
    def name(self) -> str:
        return super().name + ("" if self.client.name == "fedavg" else f"_{self.client.name}")

    def start(self, setup: Setup) -> Shared:
        moments = self.first_moments(setup.model[setup.layout.parameters])
        return self.client.start(setup).replace(**moments)

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return self.client.client_state(setup)

    def _averaged(self, server: Shared, layout: Layout) -> Tensor:
        return self.client._averaged(server, layout)

    def client_step(self, server: Shared, clients: Clients) -> Update:
        return self.client.client_step(server, clients)

    def server_step(self, server: Shared, mean: Update) -> Shared:
        client, layout = self.client, mean.cohort.setup.layout
        proposed, columns = client.server_step(server, mean), layout.parameters
        direction, moments = self.direction(server, (proposed.model - server.model)[columns])
        if isinstance(client, PartlyShared):
            # Private parts are offsets from w, so momentum left from a warm-up would move them.
            direction = direction.masked_fill(~client._averaged(server, layout)[columns], 0)
        model = proposed.model.clone()
        model[columns] = server.model[columns].add(direction, alpha=self.server_lr)
        return proposed.replace(model=model, **moments)

    def personalize(self, server: Shared, clients: Clients) -> Tensor | Personal:
        return self.client.personalize(server, clients)

    def logged(self, server: Shared) -> Mapping[str, float | Tensor]:
        return self.client.logged(server)

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        return self.client.traffic(server, setup)
