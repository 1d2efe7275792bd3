"""What a careful analyst gets from scikit-learn on a table with `site`, `y` and `part`.

Each method is scored on the validation rows. The winner is refitted with them, and scored on the
test rows. Methods that pool the rows are allowed, since this is only a yardstick.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import SplineTransformer, StandardScaler

MOST_TREE_LEVELS = 250
FEWEST_CURVED_VALUES = 11


@dataclass(frozen=True)
class Inputs:
    """One table's features in each form that a method needs, learnt from the `known` rows."""

    linear: sparse.csr_array
    splines: sparse.csr_array
    for_trees: pd.DataFrame
    site: np.ndarray

    @classmethod
    def of(cls, table, known):
        features = table.drop(columns=["site", "y", "part"])
        numbers = features.select_dtypes("number")
        filled = numbers.fillna(numbers[known].median()).fillna(0)
        gaps = numbers.isna().loc[:, numbers[known].isna().any()]
        measured = np.hstack([filled, gaps]).astype(float)
        linear, for_trees = [StandardScaler().fit(measured[known]).transform(measured)], {}
        for name in features.columns.difference(numbers.columns):
            labels = features[name].astype(object).fillna("missing").astype(str)
            levels = labels[known].value_counts().index
            codes = levels.get_indexer(labels)
            linear.append(codes[:, None] == np.arange(len(levels)))
            for_trees[name] = pd.Categorical.from_codes(
                codes.clip(max=MOST_TREE_LEVELS - 1), range(MOST_TREE_LEVELS)
            )
        curved = filled.loc[:, numbers.nunique() >= FEWEST_CURVED_VALUES]
        splines = curved.to_numpy()
        if splines.size:
            splines = SplineTransformer(5, knots="quantile").fit(curved[known]).transform(curved)
        return cls(
            sparse.csr_array(np.hstack(linear)),
            sparse.csr_array(splines),
            numbers.assign(**for_trees),
            pd.factorize(table["site"])[0],
        )


class Target:
    """Fits estimators to the target. A prediction is a row: a value, or each class's chance."""

    def __init__(self, column, metric):
        self.metric, self.is_number = metric, metric == "rmse"
        self.y = column.to_numpy(float) if self.is_number else pd.factorize(column, sort=True)[0]
        self.width = 1 if self.is_number else self.y.max() + 1

    def guess(self, known):
        if self.is_number:
            return self.y[known].mean()
        counts = 0.5 + np.bincount(self.y[known], minlength=self.width)
        return counts / counts.sum()

    def linear(self, x, known, asked, penalty):
        model = (
            Ridge(penalty) if self.is_number else LogisticRegression(C=1 / penalty, max_iter=300)
        )
        return self._predict(model, x, known, asked)

    def boosted(self, x, known, asked, leaves, trees):
        kind = HistGradientBoostingRegressor if self.is_number else HistGradientBoostingClassifier
        model = kind(
            max_iter=trees,
            max_leaf_nodes=leaves,
            learning_rate=0.06,
            l2_regularization=1.0,
            min_samples_leaf=10,
            categorical_features="from_dtype",
            early_stopping=False,
            random_state=0,
        )
        return self._predict(model, x.loc[:, x[known].nunique() > 1], known, asked)

    def _predict(self, model, x, known, asked):
        if not x.shape[1] or np.ptp(self.y[known]) == 0:
            return self.guess(known)
        model.fit(x[known], self.y[known])
        if self.is_number:
            return model.predict(x[asked])[:, None]
        return model.predict_proba(x[asked]) @ np.eye(self.width)[model.classes_]

    def error(self, predictions, site, asked):
        """The mean over sites."""
        predictions, y = predictions[asked], self.y[asked]
        if self.is_number:
            losses = (predictions[:, 0] - y) ** 2
        elif self.metric == "accuracy":
            losses = predictions.argmax(axis=1) != y
        else:
            losses = -np.log(np.maximum(np.take_along_axis(predictions, y[:, None], 1)[:, 0], 1e-7))
        means = pd.Series(losses).groupby(site[asked]).mean()
        return float(np.mean(np.sqrt(means) if self.is_number else means))


@dataclass(frozen=True)
class Guess:
    pools = False

    def predict(self, inputs, target, known, asked):
        return target.guess(known)


@dataclass(frozen=True)
class Linear:
    penalty: float
    pools = False

    def predict(self, inputs, target, known, asked):
        return target.linear(inputs.linear, known, asked, self.penalty)


@dataclass(frozen=True)
class Boosting:
    leaves: int
    trees: int
    pools: bool

    def predict(self, inputs, target, known, asked):
        x = inputs.for_trees.assign(site=pd.Categorical(inputs.site))
        return target.boosted(x, known, asked, self.leaves, self.trees)


@dataclass(frozen=True)
class Mixed:
    """Stretching a block of inputs widens its prior, so one ridge penalty serves all blocks."""

    spline_weight: float
    penalty: float
    intercept_spread: float
    slope_spread: float
    pools = True

    def predict(self, inputs, target, known, asked):
        members = inputs.site[:, None] == np.unique(inputs.site)
        blocks = [inputs.linear, sparse.csr_array(members * self._weight(self.intercept_spread))]
        if self.spline_weight:
            blocks.append(inputs.splines * self.spline_weight)
        if weight := self._weight(self.slope_spread):
            blocks += [sparse.diags_array(weight * own) @ inputs.linear for own in members.T]
        return target.linear(sparse.hstack(blocks, format="csr"), known, asked, self.penalty)

    def _weight(self, spread):
        return spread * np.sqrt(self.penalty)


METHODS = [
    Guess(),
    *map(Linear, [0.1, 1, 10, 100, 1000]),
    *(Boosting(8, trees, pools=False) for trees in [15, 50, 150]),
    *(Mixed(*each) for each in product([0, 2], [1, 10, 100], [0.1, 0.4, 2], [0, 0.06, 0.2])),
    *(Boosting(*each, pools=True) for each in product([6, 24], [30, 100, 300])),
]


def errors(methods, table, metric, known_parts, asked_part):
    known, asked = (table["part"].isin(parts).to_numpy() for parts in (known_parts, [asked_part]))
    inputs, target = Inputs.of(table, known), Target(table["y"], metric)
    each_site = [inputs.site == site for site in np.unique(inputs.site[asked])]
    found = {}
    for method in methods:
        predictions = np.zeros((len(table), target.width))
        for own in [True] if method.pools else each_site:
            predictions[asked & own] = method.predict(inputs, target, known & own, asked & own)
        found[method] = target.error(predictions, inputs.site, asked)
    return found


def analyse(table, metric):
    """The test scores of the best method, and of the best that keeps to each site's own rows."""
    validation = errors(METHODS, table, metric, ["train"], "validation")
    ranked = sorted(METHODS, key=validation.get)
    best, alone = ranked[0], next(method for method in ranked if not method.pools)
    test = errors({best, alone}, table, metric, ["train", "validation"], "test")
    scores = {
        method: 1 - error if metric == "accuracy" else error for method, error in test.items()
    }
    return {"best": scores[best], "alone": scores[alone], "method": repr(best)}
