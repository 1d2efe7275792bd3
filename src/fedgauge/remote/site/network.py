"""A site's half of training one network."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from fedgauge import models
from fedgauge.algorithms import Separate
from fedgauge.algorithms.core import Shared
from fedgauge.algorithms.core.messages import Cohort
from fedgauge.algorithms.core.state import ClientStore
from fedgauge.data import Federation
from fedgauge.data.split import Split
from fedgauge.data.transforms.rebuild import map_splits
from fedgauge.engines.batches import Batches
from fedgauge.engines.engine import Engine
from fedgauge.learners.network import NetworkLearner, TrainedNetwork
from fedgauge.remote.messages import Enrol, Moment, Train, Trained
from fedgauge.remote.policy import Policy, RefusedError
from fedgauge.remote.site.cuts import Cuts
from fedgauge.remote.site.vetting import check_parameters
from fedgauge.scoring.predictions import Model, Predictions
from fedgauge.sites.evaluator import Evaluation
from fedgauge.sites.simulated import SimulatedSites
from fedgauge.sites.sites import Sites
from fedgauge.training.history import History, Record
from fedgauge.training.rounds import Progress
from fedgauge.training.run import Run


class OwnNetwork:
    def __init__(self, cuts: Cuts, asked: Enrol, policy: Policy) -> None:
        algorithm, fewest = asked.algorithm, policy.smallest_cell
        settings = replace(asked.settings, device="cpu", engine="auto")
        if sends := not isinstance(algorithm, Separate):
            check_parameters(sum(map(torch.numel, asked.weights)), len(cuts.table), policy)
            if (settings.batch_size or fewest) < fewest:
                raise RefusedError(f"its policy needs batches of at least {fewest} rows")
        sites: Sites = SimulatedSites(_among(cuts.federation(asked.cut, sends), cuts.sites))
        sites = sites if asked.with_test_rows else sites.without_test_rows()
        self.cut, self._own = asked.cut, np.array([cuts.sites.index(cuts.name)])
        self._learner = NetworkLearner(_network(asked.weights), algorithm, settings)
        self._trainees = sites.enrol(self._learner.model, algorithm, settings, threads=1)
        setup = self._setup = self._trainees.setup
        if sends:
            _skip_short_batches(setup.engine, fewest)
        self._form = self._form_of(algorithm.start(setup).tensors)
        self._store = ClientStore(algorithm.client_state(setup), len(cuts.sites))
        self._probed: dict[int, ClientStore] = {}

    def _form_of(self, server: dict[str, Tensor]) -> dict[str, object]:
        """The fused kernel does not check that a row has the model's width."""
        row = (self._setup.layout.size,)
        return {name: (t.dtype, t.ndim, t.shape[-1:] == row) for name, t in server.items()}

    def _at(self, moment: Moment) -> tuple[Shared, ClientStore]:
        """A switch rule may go back to a round at which it probed."""
        if not self._form.items() <= self._form_of(moment.server).items():
            raise ValueError("the coordinator's tensors do not fit the model")
        rounds = moment.rounds_trained[self._own].item()
        is_latest = rounds == self._store.rounds_trained[self._own].item()
        return Shared(**moment.server), self._store if is_latest else self._probed[rounds]

    def train(self, asked: Train) -> Trained | None:
        if self._own.item() not in asked.sites:
            return None
        own = torch.from_numpy(self._own), torch.ones(1)
        cohort = Cohort(self._setup, asked.round, asked.lr, *own, share=1.0)
        update, cost = self._trainees.step(*self._at(asked.moment), cohort, asked.effort)
        return Trained(None if update is None else update.tensors, int(cost))

    def probe(self, moment: Moment, model: Model, is_asked: bool) -> tuple[Predictions, int] | None:
        server, store = self._at(moment)
        self._probed[store.rounds_trained[self._own].item()] = store.copy()
        return (
            self._trainees.evaluator._probed(server, store, model, self._own) if is_asked else None
        )

    def evaluate(self, moment: Moment) -> Evaluation:
        return self._trainees.evaluator.evaluate(*self._at(moment), self._own)

    def fitted(self, moment: Moment) -> TrainedNetwork:
        final, history = Record(0, 0, 0, self.evaluate(moment), {}), History(self._setup.population)
        run = Run(self._trainees, Progress(*self._at(moment)), history, final)
        return TrainedNetwork(self._learner, run)


def _network(weights: Sequence[Tensor]) -> nn.Module:
    *hidden, outputs = map(len, weights[::2])
    model = models.mlp(weights[0].shape[1], hidden, outputs)
    model.load_state_dict(dict(zip(model.state_dict(), weights, strict=True)))
    return model


def _among(federation: Federation, sites: tuple[str, ...]) -> Federation:
    """The other sites as clients without rows, since some algorithms go by a client's place."""
    is_own = np.array(sites) == federation.clients[0]

    def widen(_: str, split: Split) -> Split:
        sizes = is_own * split.sizes
        return replace(split, clients=sites, starts=np.cumsum(sizes) - sizes, sizes=sizes)

    return map_splits(federation, widen)


def _skip_short_batches(engine: Engine, fewest: int) -> None:
    """An epoch's last batch may be a single row, which its bare gradient would give away."""
    gradient = engine.gradient

    def guarded(rows: Tensor, batch: Batches) -> Tensor:
        return gradient(rows, batch) * torch.from_numpy(batch.client_sizes >= fewest)[:, None]

    engine.gradient = guarded  # type: ignore[method-assign]
