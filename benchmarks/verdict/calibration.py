"""How often is the verdict right on simulated tables, and do its intervals cover the true gain?

    python benchmarks/verdict/calibration.py record    # about 45 minutes of one core; resumes
    python benchmarks/verdict/calibration.py summarize

The true gain is that of the final federated models over the final models trained alone, on a large
fresh sample from the same clients. Several `record --part K/N` can run side by side.
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from simulated import KINDS, world

from fedgauge.data.split import Split, starts_of
from fedgauge.data.tables.encoding.new_rows import transform
from fedgauge.data.tables.encoding.preprocessing import Preprocessing
from fedgauge.data.tables.loading import read_table
from fedgauge.data.tables.options import roles_and_dialect
from fedgauge.execution.runner import Runner
from fedgauge.scoring.gains import Jackknife
from fedgauge.scoring.metrics import METRICS
from fedgauge.scoring.predictions import Predictions
from fedgauge.selection.folds import for_table
from fedgauge.selection.shortlist import Shortlist
from fedgauge.sites.simulated import SimulatedSites
from fedgauge.verdict.assessment import decide

FRESH_ROWS = 40_000
NEAR_ZERO, LARGE = 0.02, 0.05
RELATED = "related clients"
MODELS = ("federated", "shared", "alone")


def record(kind, seed, path):
    source = world(kind, seed)
    table = read_table(source.table(), *roles_and_dialect(client="site", target="label"))
    design = for_table(table, [0])
    shortlist = Shortlist(design, None, {})
    plan = shortlist.procedure(None, with_references=False).plan()
    found = Runner(threads=1).carry_out(plan)
    tests = [found.federated_test, found.global_test, found.contenders["separate"].personal]
    np.savez(
        path.with_suffix(".partial.npz"),
        true_gain=true_gain(source, found),
        targets=tests[0][0].targets,
        sizes=tests[0][0].sizes,
        overlap=found.design.overlap,
        **{name: test[0].outputs for name, test in zip(MODELS, tests, strict=True)},
    )
    path.with_suffix(".partial.npz").rename(path)


def true_gain(source, found):
    federation, clients = found.federation, len(source.sizes)
    fresh = source.table([FRESH_ROWS // clients] * clients, draw=1)
    rows = transform(Preprocessing.from_json(federation.origin.preprocessing), fresh)
    order = np.argsort(pd.Index(federation.clients).get_indexer(rows.clients), kind="stable")
    labels = pd.Index(federation.class_names).get_indexer(fresh["label"])
    sizes = np.full(clients, FRESH_ROWS // clients)
    test = Split(federation.clients, rows.x[order], labels[order], starts_of(sizes), sizes)
    sites = SimulatedSites(replace(federation, test=test))
    federated, alone = (
        pick.learner_for(sites.about, 0).fit(sites).run.score(pick.model)
        for pick in (found.federated, found.alone)
    )
    return federated - alone


def assess(path):
    kept = np.load(path)
    tests = [Predictions(kept[name], kept["targets"], kept["sizes"]) for name in MODELS]
    jackknife = Jackknife(
        METRICS["classification"]["accuracy"], tests[0], None, float(kept["overlap"])
    )
    federated, shared, alone = (jackknife.score([test]) for test in tests)
    gain, personal = (jackknife.gain(federated, over, slice(None)) for over in (alone, shared))
    (low, high), truth = gain.interval, float(kept["true_gain"])
    return {
        "true gain": truth,
        "estimate": gain.mean,
        "federate": decide(gain, personal, 0.0).startswith("federate"),
        "covered": low <= truth <= high,
        "width": high - low,
    }


def summarize(tables):
    scores = pd.DataFrame(
        [{"kind": kind, **assess(path)} for kind, _, path in tables if path.exists()]
    )
    near_zero = (scores["kind"] != RELATED) & (scores["true gain"].abs() <= NEAR_ZERO)
    large = (scores["kind"] == RELATED) & (scores["true gain"] >= LARGE)
    groups = {
        **dict(list(scores.groupby("kind", sort=False))),
        "true gain within 2 points of zero": scores[near_zero],
        "true gain within 1 point of zero": scores[near_zero & (scores["true gain"].abs() <= 0.01)],
        "true gain of 5 points or more": scores[large],
        "true gain of 5 to 8 points": scores[large & (scores["true gain"] <= 0.08)],
        "all": scores,
    }
    rows = {
        name: {"tables": len(g), **100 * g.drop(columns="kind").mean()}
        for name, g in groups.items()
    }
    print(pd.DataFrame(rows).T.round(1).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["record", "summarize"])
    parser.add_argument("--first-seed", type=int, default=100, help="Lower ones shaped the method.")
    parser.add_argument("--draws", type=int, default=48, help="Of each kind without a gain.")
    parser.add_argument("--part", default="1/1")
    parser.add_argument("--cache", type=Path, default=Path("results/calibration"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    first, draws = arguments.first_seed, arguments.draws
    tables = [
        (kind, first + draw, arguments.cache / f"{number}-{first + draw}.npz")
        for draw in range(5 * draws // 3)
        for number, kind in enumerate(KINDS)
        if draw < draws or kind == RELATED
    ]
    if arguments.step == "summarize":
        return summarize(tables)
    arguments.cache.mkdir(parents=True, exist_ok=True)
    part, parts = map(int, arguments.part.split("/"))
    for kind, seed, path in tables:
        if seed % parts == part - 1 and not path.exists():
            record(kind, seed, path)
    return None


if __name__ == "__main__":
    main()
