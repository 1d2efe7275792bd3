"""The base of the algorithms whose clients keep a part of the model to themselves."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from fedgauge.algorithms.core.algorithm import Algorithm
from fedgauge.algorithms.core.checks import warn_reduces, warn_without_body
from fedgauge.algorithms.core.clients import Clients
from fedgauge.algorithms.core.messages import Shared, Update
from fedgauge.algorithms.core.setup import Setup
from fedgauge.errors import FedgaugeError
from fedgauge.models.layout import Layout
from fedgauge.models.patterns import Patterns, split_patterns


class PartlyShared(Algorithm):
    """FedAvg on the columns outside `private`; those inside never leave their client.

    A client stores its private part as an offset from the server's copy, which stays put. One
    that has none yet fine-tunes that part of the server's copy.
    """

    has_global_model: ClassVar[bool] = False

    @abstractmethod
    def private(self, layout: Layout) -> Tensor:
        """A boolean row."""

    def is_sharing_everything(self, server: Shared) -> bool:
        """Whether the round that starts from `server` averages the private part too."""
        return False

    def _averaged(self, server: Shared, layout: Layout) -> Tensor:
        return ~self.private(layout) | self.is_sharing_everything(server)

    def train(self, rows: Tensor, clients: Clients) -> Tensor:
        return clients.descend(rows)

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"private": torch.zeros_like(setup.model[self.private(setup.layout)])}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        delta = self.train(self._assemble(server, clients), clients).sub_(server.model)
        for columns, offset in self._pieces(clients):
            offset.copy_(delta[:, columns])
            delta[:, columns] = 0
        return Update(delta=delta)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        private, rows = self.private(clients.layout), self._assemble(server, clients)
        if not private.any():
            return clients.fine_tune(rows)
        has_none = ~clients.state.private.any(dim=1)
        rows = self.prepare_newcomers(rows, clients, has_none)
        # A `FineTune` of the user's applies to everyone, and to the part that it names.
        mask = None if clients.follows_user else private
        return clients.fine_tune(rows, only=has_none, mask=mask)

    def prepare_newcomers(self, rows: Tensor, clients: Clients, newcomers: Tensor) -> Tensor:
        return rows

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        numbers = int((~self.private(setup.layout)).sum())
        return numbers, numbers

    def _assemble(self, server: Shared, clients: Clients) -> Tensor:
        rows = clients.expand(server.model).clone()
        for columns, offset in self._pieces(clients):
            rows[:, columns].add_(offset)
        return rows

    def _pieces(self, clients: Clients) -> list[tuple[slice, Tensor]]:
        """Each run of private columns with its view of the state; a mask would index far slower."""
        mask = np.concatenate([[False], self.private(clients.layout).cpu().numpy(), [False]])
        runs = (mask[1:] != mask[:-1]).nonzero()[0].reshape(-1, 2).tolist()
        pieces, used = [], 0
        for start, stop in runs:
            offset = clients.state.private[:, used : used + stop - start]
            pieces.append((slice(start, stop), offset))
            used += stop - start
        return pieces


@dataclass(frozen=True)
class SplitByName(PartlyShared):
    """The private part is the last layer, unless the user names it or the rest."""

    personal: Patterns | None = field(default=None, kw_only=True)
    """Patterns of the names of what stays with each client, such as "*.lora_B"."""
    shared: Patterns | None = field(default=None, kw_only=True)
    """Or of what is averaged."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("personal", "shared"):
            if (given := getattr(self, name)) is not None:
                # As one text, the algorithm can be hashed, and a study takes it for one value.
                object.__setattr__(self, name, ", ".join(split_patterns(name, given)))
        if self.personal is not None and self.shared is not None:
            raise FedgaugeError("name either the personal parameters or the shared ones, not both")

    def private(self, layout: Layout) -> Tensor:
        if self.personal is not None:
            return layout.named("personal", self.personal)
        return layout.head if self.shared is None else ~layout.named("shared", self.shared)

    def start(self, setup: Setup) -> Shared:
        if self.personal is None and self.shared is None:
            warn_without_body(self.name, "training alone", setup.layout)
        elif self.private(setup.layout).all():
            warn_reduces(self.name, "training alone", "no parameter is shared")
        return super().start(setup)
