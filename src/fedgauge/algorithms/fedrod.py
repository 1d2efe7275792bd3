"""Federated robust decoupling."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor

from fedgauge.algorithms.core import Algorithm, Clients, Setup, Shared, Step, Update
from fedgauge.algorithms.core.classes import check_linear_head, class_counts


@final
@dataclass(frozen=True)
class FedRoD(Algorithm):
    """A shared model learns as if classes were balanced, and each client's second head adds what
    is its own (Chen and Chao, 2022, with the linear personal head).

        CE(g + log n, y) + CE(stop(g) + W stop(z) + b, y)

    g are the shared logits, z the last layer's input and n the client's class counts. Every
    client, unseen or not, takes one more round of these steps from w, and adds the two heads.
    """

    private_units = ("client",)

    def start(self, setup: Setup) -> Shared:
        check_linear_head(self.name, setup)
        return super().start(setup)

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"head": torch.zeros_like(setup.model[setup.layout.head])}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        return Update(delta=self._train(server, clients) - server.model)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        rows = (
            clients.expand(server.model) if clients.follows_user else self._train(server, clients)
        )
        rows = rows.clone()
        rows[:, clients.layout.head] += clients.state.head
        return clients.fine_tune(rows) if clients.follows_user else rows

    def _train(self, server: Shared, clients: Clients) -> Tensor:
        own = {"head": clients.state.head, "prior": class_counts(clients).clamp(min=1e-9).log()}
        return clients.descend(server.model, objective=_objective, context=own, trained=["head"])


def _objective(step: Step, own: Mapping[str, Tensor]) -> Tensor:
    classes = len(own["prior"])
    weight, bias = own["head"][:-classes].view(classes, -1), own["head"][-classes:]
    personal = step.outputs.detach() + step.features.detach() @ weight.T + bias
    both = (step.outputs + own["prior"]).log_softmax(-1) + personal.log_softmax(-1)
    return -both.gather(1, step.targets[:, None])[:, 0]
