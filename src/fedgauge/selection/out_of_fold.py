"""Puts each fold's test predictions in one order, by client and row, for every seed."""

from collections.abc import Callable

import numpy as np

from fedgauge.data.split import Indices
from fedgauge.data.transforms.rebuild import groups_of
from fedgauge.scoring.predictions import Predictions
from fedgauge.selection.comparison import Repeats
from fedgauge.selection.designs import Design, Fold


class OutOfFold:
    def __init__(self, design: Design) -> None:
        self._design = design
        self._orders = {}
        for seed, folds in design.folds.items():
            sizes = [_test_sizes(fold) for fold in folds]
            owners = np.concatenate([np.repeat(np.arange(len(each)), each) for each in sizes])
            self._orders[seed] = np.lexsort((np.concatenate([f.tested for f in folds]), owners))
        self.rows = np.concatenate([fold.tested for fold in folds])[self._orders[seed]]

    def join(self, predict: Callable[[int, int], Predictions | None]) -> Repeats:
        """`predict` takes a seed and a fold's number. If any fold has nothing, so has the whole."""
        repeats = []
        for seed, order in self._orders.items():
            found = [predict(seed, number) for number in range(len(self._design.folds[seed]))]
            parts = [each for each in found if each is not None]
            if len(parts) < len(found):
                return ()
            outputs = np.concatenate([each.outputs for each in parts])[order]
            targets = np.concatenate([each.targets for each in parts])[order]
            repeats.append(Predictions(outputs, targets, np.sum([p.sizes for p in parts], axis=0)))
        return repeats


def _test_sizes(fold: Fold) -> Indices:
    return np.concatenate([group.test.sizes for group in groups_of(fold.refitting)])
