"""Fine-tuning on a mixture of a client's own rows and everyone's."""

from dataclasses import dataclass, replace
from typing import ClassVar, final

import numpy as np
from torch import Tensor

from fedgauge import _random
from fedgauge.algorithms.core import Algorithm, Clients, Grid, Shared, Update
from fedgauge.algorithms.core.checks import checked
from fedgauge.algorithms.core.rows import as_trained
from fedgauge.algorithms.fedavg import FedAvg
from fedgauge.data.split import expand_ranges


@final
@dataclass(frozen=True)
class DataInterpolation(Algorithm):
    """FedAvg, then steps from w on λ f_i + (1 − λ) f_all (Dapper in Mansour et al., 2020).

    Each example of a batch is the client's own with chance λ, `own_share`. Otherwise it comes from
    a sample, `ratio` times as large as the client's data, that is drawn with replacement from the
    training rows of all training clients. Those rows, labels included, leave their owners, and
    traffic does not count them.

    Every client, unseen or not, takes `ratio` epochs of such steps.
    """

    own_share: float = checked(0.5, at_least=0, at_most=1)
    ratio: int = checked(5)

    name = "data_interpolation"
    grid: ClassVar[Grid] = {"own_share": (0.25, 0.5, 0.75, 0.9)}

    def client_step(self, server: Shared, clients: Clients) -> Update:
        return FedAvg().client_step(server, clients)

    def personalize(self, server: Shared, clients: Clients) -> Tensor:
        own, pool = clients.draw(clients.epochs(self.ratio)), clients.pooled_rows().index
        owner = np.repeat(np.arange(len(clients)), own.client_sizes)
        place = expand_ranges(np.zeros_like(own.client_sizes), own.client_sizes)
        keys = _random.mix(clients.keys("mixture")[owner], place.astype(np.uint64))
        # A slot of a client's sample always maps to the same pooled row, so none need be stored.
        slot = (_random.uniform(keys, 0) * self.ratio * clients.sizes[owner]).astype(np.uint64)
        lot = _random.uniform(_random.mix(clients.keys("sample")[owner], slot), 0)
        borrowed = pool[(lot * len(pool)).astype(np.int64)]
        index = np.where(_random.uniform(keys, 1) < self.own_share, own.index, borrowed)
        return as_trained(clients, clients.descend(server.model, replace(own, index=index)))
