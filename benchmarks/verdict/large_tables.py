"""The time and the peak memory, over all its processes, of `fedgauge compare` on 200,000 rows.

python benchmarks/verdict/large_tables.py
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

ROWS, NUMBERS = 200_000, 14
TABLES = {
    "two classes": {"sites": 50, "categories": (3, 5, 8, 12, 30, 2000), "has_classes": True},
    "regression": {"sites": 1000, "categories": (3, 5, 8), "has_classes": False},
}


def table(sites, categories, has_classes):
    """Sites of uneven size, with slopes and levels of their own, a wave and an interaction."""
    rng = np.random.default_rng(0)
    shares = rng.lognormal(size=sites)
    site = rng.choice(sites, ROWS, p=shares / shares.sum())
    x = rng.normal(size=(ROWS, NUMBERS)) + 0.3 * rng.normal(size=(sites, NUMBERS))[site]
    slopes = 0.4 * rng.normal(size=NUMBERS) + 0.1 * rng.normal(size=(sites, NUMBERS))[site]
    y = (x * slopes).sum(axis=1) + np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2]
    y += 0.5 * rng.normal(size=sites)[site]
    frame = pd.DataFrame(x.round(3)).add_prefix("x")
    for at, levels in enumerate(categories):
        codes = rng.integers(levels, size=ROWS)
        frame[f"c{at}"] = [f"v{code}" for code in codes]
        y += 0.4 * rng.normal(size=levels)[codes]
    if has_classes:
        return frame.assign(site=site, y=np.where(y + rng.logistic(size=ROWS) > 0, "yes", "no"))
    return frame.assign(site=site, y=y + rng.normal(size=ROWS))


def measure(command):
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            everyone = [process, *process.children(recursive=True)]
            # RSS counts a page that forks share once for each. Linux's PSS is exact, but slow.
            if sum(each.memory_info().rss for each in everyone) > peak:
                peak = max(peak, sum(each.memory_full_info().pss for each in everyone))
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.perf_counter() - started, peak


if __name__ == "__main__":
    for name, shape in TABLES.items():
        with tempfile.TemporaryDirectory() as folder:
            table(**shape).to_csv(path := Path(folder) / "rows.csv", index=False)
            options = ["--client", "site", "--target", "y", "--out", Path(folder) / "out"]
            seconds, peak = measure([sys.executable, "-m", "fedgauge", "compare", path, *options])
            print(f"{name}: {seconds:.0f} s, {peak / 1e9:.2f} GB", flush=True)
