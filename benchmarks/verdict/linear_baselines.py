"""Is the recommendation as good as scikit-learn's linear models, on the same splits of real tables?

FEDGAUGE_DATA=... python benchmarks/verdict/linear_baselines.py
"""

import argparse
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedgauge.data.tables.loading import read_table
from fedgauge.data.tables.options import roles_and_dialect
from fedgauge.execution.runner import Runner
from fedgauge.selection.folds import for_table
from fedgauge.selection.shortlist import Shortlist

# File, client, target, columns left out, time column.
TABLES = {
    "heart": ("heart.csv", "hospital", "disease", [], None),
    "parkinsons": (
        "parkinsons_updrs.data",
        "subject#",
        "total_UPDRS",
        ["motor_UPDRS"],
        "test_time",
    ),
    "radon": ("radon.csv", "county", "log.radon", ["rownames", "county.name"], None),
}


def split(frame, client, time, seed):
    """60/20/20 within each client. In time order, the history ends at a random 70% to 100%."""
    rng = np.random.default_rng(seed)
    order = frame[time] if time else pd.Series(rng.random(len(frame)))
    by_client = order.groupby(frame[client])
    place = (by_client.rank(method="average") - 0.5) / by_client.transform("size")
    place /= rng.uniform(0.7, 1.0) if time else 1
    parts = np.select([place < 0.6, place < 0.8], ["train", "validation"], "test")
    return frame.assign(part=parts)[place <= 1].reset_index(drop=True)


def scikit_learn(frame, client, target):
    """Default logistic or ridge regression, fitted on the training and validation rows."""
    x, y = frame.drop(columns=[client, target, "part"]), frame[target]
    classifies, fits = y.nunique() == 2, frame["part"] != "test"

    def fit(rows):
        model = LogisticRegression() if classifies else Ridge()
        if classifies and y[rows].nunique() < 2:
            model = DummyClassifier()
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        return make_pipeline(imputer, StandardScaler(), model).fit(x[rows], y[rows])

    def score(model, rows):
        guess = model.predict(x[rows])
        return np.mean(guess == y[rows]) if classifies else np.mean((guess - y[rows]) ** 2) ** 0.5

    pooled = fit(fits)
    clients = [frame[client] == name for name in frame.loc[~fits, client].unique()]
    return {
        "sklearn pooled": np.mean([score(pooled, own & ~fits) for own in clients]),
        "sklearn alone": np.mean([score(fit(own & fits), own & ~fits) for own in clients]),
    }


def fedgauge(frame, client, target):
    table = read_table(frame, *roles_and_dialect(client=client, target=target, split="part"))
    design = for_table(table, [0])
    shortlist = Shortlist(design, None, {})
    plan = shortlist.procedure(None, with_references=False).plan()
    found = Runner(threads=1).carry_out(plan)
    alone = found.contenders["separate"].personal
    recommended = alone if found.recommended.label == "separate" else found.federated_test
    return {
        "recommended": found.scorer.overall(recommended[0]),
        "separate": found.scorer.overall(alone[0]),
    }, found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.tables:
        file, client, target, dropped, time = TABLES[name]
        path = Path(os.environ["FEDGAUGE_DATA"]) / "tables" / file
        frame = pd.read_csv(path, na_values="?").drop(columns=dropped)
        rows = []
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.splits):
            parted = split(frame, client, time, seed)
            rows.append(fedgauge(parted, client, target)[0] | scikit_learn(parted, client, target))
        scores = pd.DataFrame(rows)
        print(name, scores.mean().round(4).to_dict())
        for ours, theirs in [(o, t) for o in scores.columns[:2] for t in scores.columns[2:]]:
            gap = scores[ours] - scores[theirs]
            print(f"  {ours} - {theirs}: {gap.mean():+.4f} (standard error {gap.sem():.4f})")


if __name__ == "__main__":
    main()
