"""The gain against ε on real tables, as a table and as docs/images/gain-by-epsilon.png.

FEDGAUGE_DATA=... python benchmarks/verdict/budgets.py [FOLDER]    # resumes
"""

import os
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fedgauge as fg

BUDGETS = 0.1, 1, 10, 100
SITES = {"client": "site", "target": "y", "drop": ["part"]}
TABLES = {
    # FLamby's δ.
    "heart": ("tables/heart.csv", {"client": "hospital", "target": "disease", "delta": 1e-4}),
    "exam": ("sites/exam.csv", SITES),
    "contraception": ("sites/contraception.csv", SITES | {"metric": "log_loss"}),
    "ames": ("sites/ames.csv", SITES),
}
FIGURE = Path(__file__).parents[2] / "docs/images/gain-by-epsilon.png"


def points_of(name, folder):
    """One for each budget, and last the verdict without privacy."""
    file, options = TABLES[name]
    path, out = Path(os.environ["FEDGAUGE_DATA"]) / file, Path(folder) / name
    private = fg.compare(path, epsilon=BUDGETS, out=out / "private", **options).summary
    options = {key: value for key, value in options.items() if key != "delta"}
    free = fg.compare(path, out=out / "free", **options).summary
    last = free["personalization"] | free["federation"]
    last |= {"epsilon": "none", "verdict": free["verdict"]}
    return free["metric"], [*private["privacy"]["by_epsilon"], last]


def main(folder="results/budgets"):
    figure = Figure(figsize=(10, 2.7), layout="constrained")
    print("| Table | ε | Algorithm | Federated | Global | Gain | 95% interval | Verdict |")
    print("|---|---|---|---|---|---|---|---|")
    for name, axes in zip(TABLES, figure.subplots(1, len(TABLES)), strict=True):
        metric, points = points_of(name, folder)
        for p in points:
            figures = f"{p['score']:.3g} | {p['global_score']:.3g} | {p['gain']:+.2g}"
            interval = " to ".join(f"{end:+.2g}" for end in p["interval"])
            cells = name, p["epsilon"], p["algorithm"], figures, interval, p["verdict"]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
        gains, ends = (np.array([p[key] for p in points]) for key in ("gain", "interval"))
        axes.axhline(0, color="black", linewidth=1)
        axes.errorbar([*map(str, BUDGETS), "none"], gains, abs(ends.T - gains), fmt="o")
        axes.set(title=name, xlabel="budget ε", ylabel=f"gain in {metric.replace('_', ' ')}")
        axes.margins(x=0.12)
    figure.savefig(FIGURE, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
