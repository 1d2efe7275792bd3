"""Pooled training that is told each row's client: a yardstick for personalization."""

from dataclasses import replace
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from fedgauge.data.split import Split
from fedgauge.data.transforms.rebuild import map_splits
from fedgauge.learners.network import NetworkLearner, TrainedNetwork
from fedgauge.sites.questions import flat
from fedgauge.sites.simulated import SimulatedSites
from fedgauge.sites.sites import Overview, Sites
from fedgauge.training.loop import Runtime

_IDS_TOLD_APART = 256
_MOST_VALUES_KEPT = 2**18


class WithClientIds(NetworkLearner):
    """Its model gets flat inputs, then an indicator for each of the largest training clients."""

    @staticmethod
    def input_shape(about: Overview) -> tuple[int]:
        return (int(np.prod(about.input_shape)) + min(len(about.clients), _IDS_TOLD_APART),)

    def fit_under(self, sites: Sites, runtime: Runtime) -> TrainedNetwork:
        values = sites.gathered().rows * self.input_shape(sites.about)[0]
        known = _SMALL if values <= _MOST_VALUES_KEPT else _IN_USE
        widened = known.get(sites) or known.setdefault(sites, _with_client_ids(sites))
        return super().fit_under(widened, runtime)


_SMALL: WeakKeyDictionary[Sites, Sites] = WeakKeyDictionary()
_IN_USE: WeakValueDictionary[Sites, Sites] = WeakValueDictionary()
"""Stacked trials must share their rows. Otherwise no large copy is kept."""


def _with_client_ids(sites: Sites) -> Sites:
    column = sites.about.largest(_IDS_TOLD_APART)

    def widen(_: str, split: Split) -> Split:
        own = next(split.pieces())
        ids = np.repeat([column.get(name, -1) for name in own.clients], own.sizes)
        columns = [flat(own.x), ids[:, None] == np.arange(len(column))]
        return replace(own, x=np.concatenate(columns, axis=1, dtype=np.float32))

    return SimulatedSites(map_splits(sites.gathered(), widen))
