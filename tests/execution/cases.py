"""Tiny studies and trials, shared by the tests and by the processes that they start."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import fedgauge as fg
from fedgauge.cli import app
from fedgauge.execution import local, store
from fedgauge.execution.runner import Runner
from fedgauge.execution.trial import Trial
from fedgauge.execution.watcher import Watcher
from fedgauge.learners import NetworkLearner
from fedgauge.scoring.metrics import METRICS
from fedgauge.settings import Settings
from fedgauge.sites.simulated import SimulatedSites
from fedgauge.training.checkpoint_format import pack

TESTS = Path(__file__).parents[1]
PATIENCE = 600
"""Seconds. Only a hang should reach it, however loaded the machine."""
STUDY = """
seeds = 2
algorithms = ["fedavg", "scaffold"]
[data]
source = "teacher"
clients = 4
unseen_clients = 0
train_rows = 32
validation_rows = 16
test_rows = 32
[model]
hidden = [8]
[training]
rounds = 4
lr = [0.03, 0.1]
evaluate_every = 2
[tuning]
trials = 2
round = "last"
"""


def write_study(folder, more=""):
    path = folder / "tiny.toml"
    path.write_text(STUDY + more, encoding="utf-8")
    return path


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def federation():
    return fg.data.teacher(
        clients=5, unseen_clients=1, train_rows=24, validation_rows=16, test_rows=16
    )


def trial(algorithm=None, model=None, data=None, seed=0, **settings):
    data = data or federation()
    model = model or fg.models.mlp(data.input_shape, (8,), data.outputs, seed=0)
    settings = {"rounds": 6, "lr": 0.05, "evaluate_every": 2, **settings}
    learner = NetworkLearner(
        model, algorithm or fg.algorithms.FedAvg(), Settings(seed=seed, **settings)
    )
    return Trial("label", SimulatedSites(data), learner, METRICS["classification"]["accuracy"])


def stage(trials):
    return (yield list(trials))


def run_here(trials, stored_in=None, watcher=None):
    return Runner(stored_in, watcher, threads=1).carry_out(stage(trials))


def assert_same_results(got, wanted):
    for one, other in zip(got, wanted, strict=True):
        mine, theirs = (pack(replace(each, seconds=0)) for each in (one, other))
        assert json.dumps(mine.facts) == json.dumps(theirs.facts)
        np.testing.assert_equal(mine.arrays, theirs.arrays)


class Notes(Watcher):
    def __init__(self):
        self.notes, self.rounds = [], 0

    def note(self, message):
        self.notes.append(message)

    def working_on(self, label, done):
        self.rounds += done > 0


def stored(folder):
    """Each finished trial's file, with a stamp that changes if it is written again."""
    files = (file for file in folder.glob("*.safetensors") if "checkpoint" not in file.name)
    return {file.name: file.stat().st_mtime_ns for file in files}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def script(name, *arguments):
    return [sys.executable, str(TESTS / "execution" / "scripts" / name), *map(str, arguments)]


def environment(**more):
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path} | more


def run_in_namespace(flags, setup, words, **options):
    """Runs `words` after the shell line `setup`, or skips the test where that is not allowed."""
    start = ["unshare", "--map-root-user", *flags, "sh", "-c", f'{setup} && exec "$@"', "sh"]
    try:
        subprocess.run([*start, "true"], check=True, capture_output=True, **options)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("namespaces are not available")
    done = subprocess.run(
        [*start, *words], capture_output=True, text=True, timeout=2 * PATIENCE, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def run_as_command(words, log):
    """The command in a process group of its own, with checkpoints and workers from the start."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with log.open("w") as file:
        os.dup2(file.fileno(), 2)
    store.CHECKPOINT_SECONDS, local.start_up_seconds = 0, lambda: 0
    try:
        app(words)
    except SystemExit as end:
        if end.code:
            raise
        time.sleep(PATIENCE)  # So that a signal which comes late still finds it.
