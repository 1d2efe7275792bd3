"""Federated learning by model distillation."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, final

import numpy as np
import torch
from torch import Tensor

from fedgauge import _random
from fedgauge.algorithms.core import Algorithm, Clients, Grid, Setup, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.data.split import Indices
from fedgauge.engines.batches import Batches, Examples
from fedgauge.errors import FedgaugeError

_NEWCOMER_EPOCHS = 10


@final
@dataclass(frozen=True)
class FedMD(Algorithm):
    """Clients keep their own models and share only outputs on public inputs (Li and Wang, 2019).

        θ_i ← steps toward the consensus c on X, then steps on its own rows;   c ← mean(θ_i(X))

    Each of the two phases takes the round's steps; there is no consensus in the first round. The
    target is softmax(c) under the run's loss, where the authors fit logits by absolute error.

    The paper has a separate public data set, and pretrains on its labels. Here X is `public_rows`
    inputs drawn once from the training clients' training rows, without labels. Those inputs leave
    their owners, and traffic does not count them.

    θ_i is scored. Clients that never trained, unseen ones included, fit the initial model to the
    consensus for ten epochs and then fine-tune it.
    """

    public_rows: int = checked(256)

    grid: ClassVar[Grid] = {"public_rows": (64, 256, 1024)}
    weighting: ClassVar[Literal["equal"]] = "equal"
    has_global_model: ClassVar[bool] = False
    allows_server_optimizer: ClassVar[bool] = False

    def start(self, setup: Setup) -> Shared:
        if setup.federation.task == "classification" and setup.engine.objective.name == "custom":
            raise FedgaugeError(
                "fedmd trains on class probabilities, which a loss of your own may not accept; "
                "use loss='cross_entropy'"
            )
        pool = setup.population.train.index(np.arange(setup.clients))
        rng = _random.generator(setup.seed, "public rows")
        public = rng.choice(pool, min(self.public_rows, len(pool)), replace=False)
        return Shared(setup.model, public=torch.from_numpy(public), consensus=setup.model[:0])

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        return {"personal": setup.model}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        rows = clients.descend(_digest(server, clients, clients.state.personal, clients.steps))
        clients.state.personal = rows
        outputs = clients.predict(rows, _public_batch(server, clients))
        return Update(outputs=outputs.reshape(len(clients), -1, *outputs.shape[1:]))

    def server_step(self, server: Shared, mean: Update) -> Shared:
        return server.replace(consensus=mean.outputs)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        epoch = math.ceil(len(server.public) / clients.setup.work.batch_size)
        steps = _NEWCOMER_EPOCHS * epoch * clients.is_new.cpu().numpy()
        rows = _digest(server, clients, clients.state.personal, steps)
        return clients.fine_tune(rows, only=clients.is_new)

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        width = setup.engine.network.traits.outputs[0].numel()
        return server.consensus.numel(), len(server.public) * width


def _public_batch(server: Shared, clients: Clients) -> Batches:
    """All the public inputs for each client, with blank targets."""
    train, ones = clients.setup.population.train.examples, np.ones(len(clients), dtype=np.int64)
    examples = Examples(train.x[server.public], torch.zeros_like(train.y[server.public]))
    count = len(server.public)
    return Batches(examples, ones, 0 * ones, count * ones, clients.keys("public"), np.arange(count))


def _digest(server: Shared, clients: Clients, rows: Tensor, steps: Indices) -> Tensor:
    if not len(server.consensus):
        return rows
    batches = clients.draw(steps, draw="digest", within=_public_batch(server, clients))
    if clients.setup.federation.task == "classification":
        targets = clients.setup.form.logits(server.consensus).softmax(dim=-1)
    else:
        targets = server.consensus.reshape(batches.examples.y.shape)
    return clients.descend(rows, replace(batches, soft_targets=targets[batches.index]))
