"""A learned client embedding as an extra input."""

from dataclasses import dataclass
from typing import ClassVar, final

import torch
from torch import Tensor

from fedgauge import _random
from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.rows import copy_buffers_
from fedgauge.engines.optimizer import Descent, Stepper
from fedgauge.errors import FedgaugeError
from fedgauge.models.layout import Entry, Layout


@final
@dataclass(frozen=True)
class Contextualization(Algorithm):
    """FedAvg with a learned embedding e_i of the client as an input (see Mansour et al., 2020).

        first layer:   W x + U e_i + b

    An extra input that is constant within a client only shifts that layer's bias, so any module
    works unchanged and personal models have U e_i folded in. U is averaged with the model; e_i
    starts at 0 and never leaves its client. The layer is the first whose bias no BatchNorm cancels.
    Clipping treats (U, e_i) apart from the model.

    The global model has e = 0. Clients that never trained, unseen ones included, fine-tune its b.
    """

    dimension: int = checked(8)

    grid: ClassVar[Grid] = {"dimension": (2, 8, 32)}

    def start(self, setup: Setup) -> Shared:
        shape = (self.dimension, _first_bias(setup.layout).size)
        normal = _random.generator(setup.seed, "context").standard_normal(shape)
        return Shared(setup.model, projection=setup.model.new_tensor(normal / self.dimension**0.5))

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"embedding": setup.model.new_zeros(self.dimension)}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        local, batches = clients.expand(server.model).clone(), clients.draw()
        columns = _first_bias(clients.layout).columns
        # One table, so that one optimizer moves Uᵀ and, in the last column, e_i.
        shared = server.projection.expand(len(clients), -1, -1)
        table = torch.cat([shared, clients.state.embedding[:, :, None]], dim=2)
        projection, embedding, bias = table[..., :-1], table[..., -1:], local[:, columns]
        slopes = torch.empty_like(table)
        step, table_stepper = clients.stepper(), Stepper(_layout_of(table[0]))
        for batch in batches.each_step():
            plain, rate = bias.clone(), clients.rate_on(batch)
            bias += (projection * embedding).sum(dim=1)
            gradient = clients.gradient(local, batch)
            bias.copy_(plain)
            error = gradient[:, None, columns]
            torch.mul(embedding, error, out=slopes[..., :-1])
            slopes[..., -1] = (projection * error).sum(dim=2)
            descent = Descent(rate, clients.optimizer)
            table_stepper.step_(table.flatten(1), slopes.flatten(1), descent)
            step(local, gradient, rate)
        clients.state.embedding = embedding[..., 0]
        if clients.layout.has_buffers:
            whole = _folded(clients, local, projection)
            copy_buffers_(clients, local, clients.track(whole, batches))
        return Update(delta=local.sub_(server.model), projection=projection)

    def server_step(self, server: Shared, mean: Update) -> Shared:
        return Shared(server.model + mean.delta, projection=mean.projection)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        rows, bias = _folded(clients, server.model, server.projection), _first_bias(clients.layout)
        mask = None if clients.follows_user else clients.layout.mask(lambda entry: entry == bias)
        return clients.fine_tune(rows, only=clients.is_new, mask=mask)

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        numbers = setup.layout.size + server.projection.numel()
        return numbers, numbers


def _folded(clients: Clients, rows: Tensor, projection: Tensor) -> Tensor:
    rows = clients.expand(rows).clone()
    shift = (projection * clients.state.embedding[:, :, None]).sum(dim=1)
    rows[:, _first_bias(clients.layout).columns] += shift
    return rows


def _first_bias(layout: Layout) -> Entry:
    norms = {entry.layer for entry in layout.entries if entry.is_batch_norm}
    biases = {e.layer: e for e in layout.entries if e.name.rpartition(".")[2] == "bias"}
    for layer, following in zip(layout.layers, (*layout.layers[1:], None), strict=True):
        if layer in biases and following not in norms:
            return biases[layer]
    raise FedgaugeError(
        "contextualization feeds its embedding in through a bias, but no layer of the model has "
        "one that trains; build a layer with bias=True"
    )


def _layout_of(table: Tensor) -> Layout:
    return Layout((Entry("table", tuple(table.shape), 0, False, False),), ("",), table.device)
