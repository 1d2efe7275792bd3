"""Time and peak memory of reading a table, by format and number of rows.

    python benchmarks/tables.py [--rows 100000 1000000] [--formats csv parquet]

Every step runs in a process of its own, so that one's peak memory does not hide another's.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from fedgauge.data.tables.assignment import assign
from fedgauge.data.tables.loading import read_table
from fedgauge.data.tables.options import Roles

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv-decimal-comma": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def write(path: Path, rows: int, form: str) -> None:
    """20 columns: id, client, target, a date, 4 of categories, 12 of numbers with 5% missing."""
    random = np.random.default_rng(0)
    columns = {
        "id": np.arange(rows),
        "site": np.char.add("site ", random.integers(1_000, size=rows).astype(str)),
        "outcome": random.choice(["no", "yes"], rows),
        "visit": (np.datetime64("2020-01-01") + random.integers(1_500, size=rows)).astype(str),
    }
    for index in range(4):
        columns[f"kind {index}"] = random.choice(["red", "green", "blue", "grey", "white"], rows)
    for index in range(12):
        values = random.normal(50, 20, rows).round(2)
        columns[f"value {index}"] = np.where(random.random(rows) < 0.05, np.nan, values)
    WRITERS[form](pd.DataFrame(columns), path)


def measure(path: Path) -> tuple[float, float, float]:
    """Seconds to read, seconds to split and preprocess, and the process's peak megabytes."""
    start = time.perf_counter()
    table = read_table(path, Roles(client="site", target="outcome"))
    read = time.perf_counter()
    table.federation(assign(table))
    end = time.perf_counter()
    unit = 1 if sys.platform == "darwin" else 1024
    return read - start, end - read, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    arguments = parser.parse_args()
    print("| Format | Rows | File, MB | Read, s | Split and preprocess, s | Peak memory, MB |")
    print("|---|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh,
    ):
        path = Path(folder, "table")
        for form in arguments.formats:
            for rows in arguments.rows:
                fresh.submit(write, path, rows, form).result()
                read, prepare, peak = fresh.submit(measure, path).result()
                size = path.stat().st_size / 1e6
                print(
                    f"| {form} | {rows:,} | {size:.0f} | {read:.1f} | {prepare:.2f} | {peak:,.0f} |"
                )


if __name__ == "__main__":
    main()
