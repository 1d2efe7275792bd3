"""Two small real results, and a hard one grown from the first without more training."""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedgauge as fg
from fedgauge.report.document import report_files
from fedgauge.report.exports import write_files

STUDY = """
name = "Small study"
seeds = 2
min_gain = 0.02
[data]
source = "teacher"
clients = 4
unseen_clients = 2
test_rows = 40
[model]
kind = "linear"
[training]
rounds = 6
lr = 0.05
evaluate_every = 2
engine = "reference"
local_epochs = 1
batch_size = 32
[tuning]
trials = 1
[algorithms.fedavg]
"""
HOSTILE = (
    '<script id="planted">document.title = "ran"</script>',
    '"><img id="planted" src="absent.png">',
    "=SUM(1,2)",
    r"$\frac{$ 100% a_b \input{absent}",
    "../../escaped",
    "東京\x00\x1b\u202e",
    "W" * 150,
)


@dataclass
class Drawn:
    summary: dict
    tables: dict
    folder: Path

    @property
    def page(self):
        return (self.folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="session")
def hostile():
    return HOSTILE


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    (folder / "small.toml").write_text(STUDY)
    result = fg.run_study(folder / "small.toml", out=folder / "out")
    return Drawn(result.summary, result.tables, folder / "out")


@pytest.fixture
def editable(small, tmp_path):
    return Drawn(copy.deepcopy(small.summary), copy.deepcopy(small.tables), tmp_path)


@pytest.fixture(scope="session")
def regression(tmp_path_factory):
    """From `compare`, on a table whose client and column names are hostile."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("regression")
    x = rng.normal(size=90)
    table = pd.DataFrame(
        {HOSTILE[0]: np.repeat(HOSTILE[1:4], 30), "x": x, "y": 3 * x + rng.normal(size=90)}
    )
    settings = {
        "rounds": 4,
        "lr": [0.1],
        "local_epochs": 1,
        "engine": "reference",
        "batch_size": 32,
    }
    result = fg.compare(
        table,
        fg.models.mlp((1,), (), 1),
        client=HOSTILE[0],
        target="y",
        algorithms=["fedavg"],
        out=folder,
        **settings,
    )
    return Drawn(result.summary, result.tables, folder)


@pytest.fixture(scope="session")
def crowded(small, tmp_path_factory):
    """30 algorithms and 4,000 clients, with hostile names wherever a user can give one."""
    summary, tables = copy.deepcopy(small.summary), dict(small.tables)
    labels = [*HOSTILE, *(f"algorithm_{number}" for number in range(21))]
    fedavg, rounds = summary["algorithms"]["fedavg"], tables["rounds"]
    own, parts = rounds[rounds.algorithm == "fedavg"], [rounds]
    for number, label in enumerate(labels, 1):
        loss = number / 200
        summary["algorithms"][label] = fedavg | {
            "gain": fedavg["gain"] - loss,
            "interval": [end - loss for end in fedavg["interval"]],
            "validation": fedavg["validation"] - loss,
            "settings": {label: label},
        }
        parts.append(own.assign(algorithm=label, personal_test=own.personal_test - loss))
    unscored = {"score": None, "gain": None, "interval": None, "validation": None}
    summary["algorithms"][labels[-1]] |= unscored | {"status": "diverged", "diverged_round": 3}
    summary["references"] = {
        "guess": fedavg | {"role": "reference", "gain": -7.0, "interval": [-7.1, -6.9]},
        "boosting_pooled": fedavg
        | unscored
        | {"role": "reference", "status": "skipped", "note": "The data is too large."},
    }
    words = " ".join(HOSTILE)
    summary |= {"name": words, "command": words, "warnings": [words], "clients": 4000}
    summary["explanation"].append(words)
    summary["data"] |= {"name": words, "notes": [words], "checksums": {words: "0" * 64}}
    gain = np.linspace(0.3, -0.1, 4000)
    tables["rounds"] = pd.concat(parts[:-1], ignore_index=True)
    tables["gains"] = pd.DataFrame(
        {
            "algorithm": "federation",
            "client": [*HOSTILE[:4], *map(str, range(3993)), *HOSTILE[4:]],
            "train_rows": 50,
            "test_rows": 10,
            "score": 0.5 + gain,
            "alone": 0.5,
            "gain": gain,
            "gain_low": gain - 0.05,
            "gain_high": gain + 0.05,
            "outcome": np.select([gain > 0.05, gain < -0.05], ["helped", "harmed"], "undetermined"),
        }
    )
    folder = tmp_path_factory.mktemp("crowded") / "in" / "side"
    write_files(report_files(summary, tables), folder)
    return Drawn(summary, tables, folder)
