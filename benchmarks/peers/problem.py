"""A workload as files, so that peers need nothing of fedgauge's to run it."""

import json
import sys
import time
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Problem:
    folder: str
    layers: tuple[tuple[str, float], ...]
    """Each layer's class name, and its padding or dropout rate. Pooling halves the size."""
    rounds: int
    threads: int
    lr: float
    local_epochs: int
    batch_size: int

    def save(self, x, y, weights):
        Path(self.folder, "problem.json").write_text(json.dumps(asdict(self)))
        np.savez(Path(self.folder, "problem.npz"), x, y, *weights)

    def arrays(self):
        """Inputs and labels, both indexed by client and row, then the starting weights."""
        x, y, *weights = _load_once(Path(self.folder, "problem.npz"))
        return x, y, weights

    def result(self):
        """Seconds of each round but the first, which warms up, and the final weights."""
        ends, *weights = _load(Path(self.folder, "result.npz"))
        return np.diff(ends), weights


def _load(path):
    with np.load(path) as stored:
        return [stored[f"arr_{at}"] for at in range(len(stored))]


_load_once = cache(_load)


def solve(train):
    """A peer's main function. `train(problem, after_round)` returns the weights, or None."""
    folder, ends = Path(sys.argv[1]), []
    stored = json.loads((folder / "problem.json").read_text())
    problem = Problem(**stored | {"layers": tuple(map(tuple, stored["layers"]))})
    weights = train(problem, lambda: ends.append(time.perf_counter()))
    if weights is not None:
        np.savez(folder / "result.npz", ends, *weights)
