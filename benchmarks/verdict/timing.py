"""The wall time of `fedgauge compare` with its defaults, report and models included.

    FEDGAUGE_DATA=... python benchmarks/verdict/timing.py [OTHER_CHECKOUT] [TABLE ...]

With another checkout, such as a `git worktree` of an earlier release, the two take turns.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parents[2]
MADE_UP = {"30-columns": (3000, 30, 10, 2), "200-classes": (3000, 10, 6, 200)}
REPEATS = {"heart": 3, "30-columns": 3, "200-classes": 1}


def made_up(rows, columns, sites, classes):
    """A linear rule, with an offset for each site and class."""
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=(rows, columns)), rng.integers(sites, size=rows)
    scores = x @ rng.normal(size=(columns, classes)) + rng.normal(size=(sites, classes))[site]
    y = (scores + 2 * rng.gumbel(size=scores.shape)).argmax(1)
    frame = pd.DataFrame(x.round(3)).add_prefix("x")
    return frame.assign(site=[f"s{each}" for each in site], y=[f"c{each}" for each in y])


def seconds(checkout, name, *options):
    with tempfile.TemporaryDirectory() as folder:
        if name in MADE_UP:
            made_up(*MADE_UP[name]).to_csv(path := Path(folder, "rows.csv"), index=False)
            words = [path, "--client=site", "--target=y"]
        else:
            path = Path(os.environ["FEDGAUGE_DATA"], "tables/heart.csv")
            words = [path, "--client=hospital", "--target=disease"]
        command = [sys.executable, "-m", "fedgauge", "compare", *words, f"--out={folder}/out"]
        environment = os.environ | {"PYTHONPATH": str(Path(checkout, "src"))}
        started = time.perf_counter()
        subprocess.run([*command, *options], env=environment, check=True, capture_output=True)
        return time.perf_counter() - started


def main(*words):
    checkouts = [HERE, *(word for word in words if word not in REPEATS)]
    for checkout in checkouts:
        seconds(checkout, "heart", "--rounds=1")  # Compiles the kernels.
    print("Seconds for", *checkouts)
    for name in [word for word in words if word in REPEATS] or REPEATS:
        turns = [[seconds(each, name) for each in checkouts] for _ in range(REPEATS[name])]
        print(
            name, *(f"{statistics.median(own):.1f}" for own in zip(*turns, strict=True)), flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
