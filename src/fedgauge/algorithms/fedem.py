"""Federated expectation-maximization."""

from dataclasses import dataclass, replace
from typing import ClassVar, final

import numpy as np
import torch
from torch import Tensor

from fedgauge import _random
from fedgauge.algorithms.core import Algorithm, Clients, Grid, Personal, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.rows import as_trained
from fedgauge.engines.batches import Batches
from fedgauge.engines.losses import quotient
from fedgauge.errors import FedgaugeError

_LEAST_WEIGHT = 1e-12
"""A batch's weighted mean needs weights that do not all round to zero."""
_LEAST_SCALE = 0.01
"""So that components differ even where the given weights are all the same."""


@final
@dataclass(frozen=True)
class FedEM(Algorithm):
    """Each client's rows come from its own mixture of shared models (Marfoq et al., 2021).

        q_m(x, y) ∝ π_m exp(−ℓ(w_m; x, y)),   π_m ← mean q_m,   w_m ← mean(steps on q_m ℓ from w_m)

    The first component starts as the given model. The others add noise to each of its tensors, of
    `spread` times that tensor's standard deviation.

    Every client, unseen or not, updates its π once more, and predicts Σ_m π_m p_m(y | x). Personal
    models return log probabilities, or for regression the weighted mean of the outputs.
    """

    components: int = checked(3)
    spread: float = checked(1.0, above=0)

    grid: ClassVar[Grid] = {"components": (2, 3, 4)}
    has_global_model: ClassVar[bool] = False
    allows_server_optimizer: ClassVar[bool] = False

    def start(self, setup: Setup) -> Shared:
        if not setup.engine.objective.is_per_example:
            raise FedgaugeError(
                "fedem needs a loss that returns one value a row (reduction='none')"
            )
        models = setup.model.repeat(self.components, 1)
        generator = _random.generator(setup.seed, "components")
        for entry in (entry for entry in setup.layout.entries if not entry.is_buffer):
            noise = torch.from_numpy(generator.standard_normal((self.components - 1, entry.size)))
            scale = setup.model[entry.columns].std(correction=0).clamp(min=_LEAST_SCALE)
            models[1:, entry.columns] += self.spread * scale * noise.to(models)
        return Shared(setup.model, models=models)

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"shares": setup.model.new_full((self.components,), 1 / self.components)}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        own, batches = clients.training_rows, clients.draw()
        # Sorted to look up each drawn row's q, since a chunk's clients may come in any order.
        order = np.argsort(own.index)
        drawn = self._expect(server, clients)[order[own.index[order].searchsorted(batches.index)]]
        weighted = (replace(batches, weights=q.clamp(min=_LEAST_WEIGHT)) for q in drawn.T)
        pairs = zip(server.models, weighted, strict=True)
        return Update(changes=torch.stack([_train(clients, w, on) - w for w, on in pairs], dim=1))

    def server_step(self, server: Shared, mean: Update) -> Shared:
        return server.replace(models=server.models + mean.changes)

    def personalize(self, server: Shared, clients: Clients) -> Personal:
        self._expect(server, clients)
        first, *others = (as_trained(clients, model) for model in server.models)
        return Personal(first, others=others, shares=clients.state.shares)

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        return server.models.numel(), server.models.numel()

    def _expect(self, server: Shared, clients: Clients) -> Tensor:
        """q for each training row. It also updates π, for the clients that have rows."""
        shares = clients.state.shares
        losses = [_losses_by_row(clients, model) for model in server.models]
        owners = torch.repeat_interleave(torch.from_numpy(clients.sizes)).to(shares.device)
        q = (shares.log()[owners] - torch.stack(losses, dim=1)).softmax(dim=1)
        sums, sizes = (
            torch.zeros_like(shares).index_add_(0, owners, q),
            clients.column(clients.sizes),
        )
        clients.state.shares = (sums / sizes).where(sizes > 0, shares)
        return q


def _train(clients: Clients, model: Tensor, batches: Batches) -> Tensor:
    """`descend` would divide a batch's loss by the sum of its weights, instead of by its size."""
    assert batches.weights is not None
    rows, step = clients.expand(model).clone(), clients.stepper()
    sums = np.add.reduceat(batches.weights.cpu().numpy(), batches.starts)
    means = np.zeros((batches.longest, len(clients)))
    means.T[np.arange(batches.longest) < batches.steps[:, None]] = sums / batches.sizes
    for batch, mean in zip(batches.each_step(), means, strict=True):
        step(rows, clients.gradient(rows, batch).mul_(clients.column(mean)), clients.rate_on(batch))
    return clients.track(rows, batches)


def _losses_by_row(clients: Clients, model: Tensor) -> Tensor:
    engine, found = clients.setup.engine, []
    for piece in clients.training_rows.pieces(engine.examples_at_once):
        targets, singly = piece.examples.y[piece.device_index], np.ones_like(piece.index)
        sums = engine.objective.sums(clients.predict(model, piece), targets, None, singly)
        found.append(quotient(*sums))
    return torch.cat(found)
