"""A trial that stops after any round goes on to exactly the uninterrupted result."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from execution import cases
from torch import nn

import fedgauge as fg
from fedgauge.algorithms.registry import BUILT_IN
from fedgauge.execution import store as stores
from fedgauge.execution.store import TrialStore
from fedgauge.training import checkpoint
from fedgauge.training.checkpoint import Checkpointer
from fedgauge.training.checkpoint_format import pack, unpack
from fedgauge.training.loop import Runtime


def run_a_round_at_a_time(trial, folder):
    """Every round is run by a new call, from the file that the last one left."""
    store = TrialStore(folder)

    def save_and_stop(packed):
        store.put_checkpoint("key", packed)
        raise KeyboardInterrupt

    for stops in range(trial.learner.round_budget + 1):
        saved = store.get_checkpoint("key", pytest.fail)
        with suppress(KeyboardInterrupt):
            return trial.run(Runtime(1, checkpointer=Checkpointer(save_and_stop, 0, saved))), stops
    raise AssertionError("it does not get on")


@pytest.mark.filterwarnings("ignore::fedgauge.FedgaugeWarning")
@pytest.mark.parametrize("name", BUILT_IN)
def test_every_algorithm(name, tmp_path):
    trial = cases.trial(BUILT_IN[name], rounds=4, participation=0.6)
    result, stops = run_a_round_at_a_time(trial, tmp_path)
    assert stops == 4
    cases.assert_same_results([result], [trial.run(Runtime(1))])


@pytest.mark.filterwarnings("ignore::fedgauge.FedgaugeWarning")
@pytest.mark.parametrize(
    "rule", [fg.switch.Auto(0.05, probe_share=0.6), fg.switch.Plateau(3), fg.switch.Threshold(0.99)]
)
def test_every_switch_rule(rule, tmp_path):
    trial = cases.trial(fg.algorithms.Scaffold(), rounds=30, lr=0.2, switch=rule)
    result, _ = run_a_round_at_a_time(trial, tmp_path)
    assert result.switch["probes"] > 1
    if rule.name == "plateau":
        assert result.switch["round"] < result.switch["rounds_run"], "it went back to its best"
    cases.assert_same_results([result], [trial.run(Runtime(1))])


@pytest.mark.parametrize("engine", ["reference", "fused"])
def test_dropout_and_batch_norm(engine, tmp_path):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 10))
    trial = cases.trial(fg.algorithms.FedBN(), model, rounds=3, engine=engine)
    result, _ = run_a_round_at_a_time(trial, tmp_path)
    cases.assert_same_results([result], [trial.run(Runtime(1))])


def test_values_keep_their_types():
    state = {("a", 1): [np.float32(0.1), float("inf"), None, (True,)], "empty": np.zeros((0, 2))}
    tensors = [torch.tensor(1.5, dtype=torch.bfloat16), torch.arange(3).expand(2, 3), torch.ones(0)]
    back, tensors_back = unpack(pack([state, tensors]), torch.device("cpu"))
    assert repr(back) == repr(state)
    torch.testing.assert_close(tensors_back, tensors, rtol=0, atol=0)
    with pytest.raises(TypeError, match="cannot be stored"):
        pack({"code": print})


class StopsInRoundFive(cases.Notes):
    def working_on(self, label, done):
        if done == 5 / 6:
            raise KeyboardInterrupt


@pytest.mark.parametrize(("is_damaged", "rounds_left"), [(False, 2), (True, 6)])
def test_the_runner_resumes_within_a_trial(is_damaged, rounds_left, tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_TRAINING_PER_SAVE", 0)
    trial, store, watcher = cases.trial(), TrialStore(tmp_path), cases.Notes()
    with pytest.raises(KeyboardInterrupt):
        cases.run_here([trial], store, StopsInRoundFive())
    (file,) = tmp_path.iterdir()
    if is_damaged:
        file.write_bytes(file.read_bytes()[:-1])
    cases.assert_same_results(cases.run_here([trial], store, watcher), cases.run_here([trial]))
    assert watcher.rounds == rounds_left
    assert any(f"{file} is damaged" in note for note in watcher.notes) == is_damaged
    assert not file.exists()
