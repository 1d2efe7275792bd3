"""Does the outlook come true on real tables whose further sites and rows are known?

    python benchmarks/verdict/outlook.py record    # resumes; needs what real_tables.py needs
    python benchmarks/verdict/outlook.py summarize

A pilot is a few sites of a table, drawn at random. If it is too close to call, as many of the other
sites are added as its outlook asks for, or all there are. Only `mixed` federates, to save time.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from real_tables import METRIC_OF, table_file, write

import fedgauge as fg

TABLES = ("exam", "contraception", "dutch_schools", "star", "immunization", "crashes")
PILOT_SITES = 4


def compare(rows, metric):
    options = {"algorithms": ["mixed"], "metric": metric, "threads": 1}
    return fg.compare(rows.drop(columns="part"), client="site", target="y", **options).summary


def width(summary):
    return float(np.ptp(summary["federation"]["interval"]))


def follow(table, metric, draw):
    rng = np.random.default_rng(draw)
    sites = rng.permutation(table["site"].unique())
    rows = table[table["site"].isin(sites[:PILOT_SITES])]
    pilot = compare(rows, metric)
    outlook = pilot["outlook"]
    half = compare(rows.groupby("site").sample(frac=0.5, random_state=draw), metric)
    found = {
        "status": outlook["status"],
        "gain": pilot["federation"]["gain"],
        "foreseen_at_half": outlook["by_size"][1]["gain"],
        "at_half": half["federation"]["gain"],
        "alone": pilot["algorithms"]["separate"]["score"],
    }
    if outlook["more_clients"] is None:
        return found
    grown = sites[: PILOT_SITES + outlook["more_clients"]]
    later = compare(table[table["site"].isin(grown)], metric)
    return found | {
        "has_them": len(grown) == PILOT_SITES + outlook["more_clients"],
        "width_over_foreseen": width(later) / width(pilot) * (len(grown) / PILOT_SITES) ** 0.5,
        "later": later["verdict"],
    }


def summarize(paths):
    found = pd.DataFrame(json.loads(path.read_text()) for path in paths if path.exists())
    print(f"{len(found)} pilots: {found['status'].value_counts().to_dict()}")
    ratios = found["width_over_foreseen"].dropna()
    quartiles = ratios.quantile([0.25, 0.5, 0.75]).round(2).tolist()
    print(f"Width over the foreseen width, quartiles of {len(ratios)}: {quartiles}")
    asked = found[(found["status"] == "within_reach") & found["has_them"].eq(True)]
    print("Verdicts with the sites that were asked for, by the sign of the pilot's gain:")
    print(pd.crosstab(np.sign(asked["gain"]), asked["later"]))
    shares = found[["gain", "foreseen_at_half", "at_half"]].div(found["alone"], axis=0)
    print("Mean gains, as a share of the error alone, with their standard errors:")
    print(shares.agg(["mean", "sem"]).round(4))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("step", choices=["record", "summarize"])
    parser.add_argument("--draws", type=int, default=3, help="Pilots of each table.")
    parser.add_argument("--cache", type=Path, default=Path("results/real-tables"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    planned = {
        arguments.cache / "outlook" / f"{name}-{draw}.json": (name, draw)
        for draw in range(arguments.draws)
        for name in TABLES
    }
    if arguments.step == "summarize":
        summarize(planned)
        return
    for path, (name, draw) in planned.items():
        if not path.exists():
            table = pd.read_csv(table_file(name, arguments.cache), dtype={"site": str})
            write(path, json.dumps(follow(table, METRIC_OF[name], draw)))
            print(path.stem, flush=True)


if __name__ == "__main__":
    main()
