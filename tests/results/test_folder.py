"""Damage, newer formats, other writers and changed inputs: a clear message, and nothing lost."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from execution import cases

import fedgauge as fg
from fedgauge.execution import store as store_module
from fedgauge.execution.store import TrialStore
from fedgauge.results.folder import claim
from fedgauge.results.model_files import SavedModels


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: flip(content, len(content) - 1),
        lambda content: flip(content, content.index(b"fused")),
        lambda content: content.replace(b'"F64"', b'"I64"', 1),
    ],
    ids=["empty", "cut", "bit in an array", "bit in the facts", "other type"],
)
def test_a_damaged_trial_is_named_and_run_again(damage, tmp_path):
    trial, store, watcher = cases.trial(), TrialStore(tmp_path), cases.Notes()
    wanted = cases.run_here([trial], store)
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    cases.assert_same_results(cases.run_here([trial], store, watcher), wanted)
    assert watcher.notes == [f"{file} is damaged, so that trial runs again."]
    assert store.get(trial.key, pytest.fail)


def test_one_trials_file_does_not_pass_for_anothers(tmp_path):
    first, second, store = cases.trial(), cases.trial(lr=0.2), TrialStore(tmp_path)
    cases.run_here([first], store)
    shutil.copy(tmp_path / f"{first.key}.safetensors", tmp_path / f"{second.key}.safetensors")
    cases.assert_same_results(cases.run_here([second], store), cases.run_here([second]))


def test_a_trial_in_a_newer_format_is_refused_and_left_alone(tmp_path, monkeypatch):
    trial, store = cases.trial(), TrialStore(tmp_path)
    with monkeypatch.context() as newer:
        newer.setattr(store_module, "FORMAT", 2)
        cases.run_here([trial], store)
    before = cases.stored(tmp_path)
    with pytest.raises(fg.FedgaugeError, match=r"has format 2.*upgrade fedgauge"):
        cases.run_here([trial], store)
    assert cases.stored(tmp_path) == before


def test_a_folder_in_a_newer_format_is_refused(tmp_path):
    (tmp_path / ".fedgauge").write_text('{"format": 2}')
    with pytest.raises(fg.FedgaugeError, match="upgrade fedgauge"), claim(tmp_path):
        pass


def test_a_second_writer_is_refused(tmp_path):
    study, out = cases.write_study(tmp_path), tmp_path / "out"
    with claim(out), pytest.raises(fg.FedgaugeError, match="another fedgauge is writing"):
        fg.run_study(study, out=out)


def write_outputs(folder, summary):
    with claim(folder) as claimed:
        kept = claimed.make_room(summary)
        for name in ("summary.json", "report.html"):
            (folder / name).write_text(json.dumps(summary))
    return kept


def test_only_a_different_result_moves_the_last_one_away(tmp_path):
    assert write_outputs(tmp_path, {"score": 1}) is None
    assert write_outputs(tmp_path, {"score": 1, "command": "another way to ask"}) is None
    (tmp_path / ".fedgauge").write_text("damaged")
    assert write_outputs(tmp_path, {"score": 2}) == tmp_path / "earlier" / "1"
    assert write_outputs(tmp_path, {"score": 3}) == tmp_path / "earlier" / "2"
    assert json.loads((tmp_path / "earlier/1/summary.json").read_text())["score"] == 1


def test_a_move_that_is_cut_short_does_not_split_the_earlier_result(tmp_path, monkeypatch):
    write_outputs(tmp_path, {"score": 1})
    rename = Path.rename

    def rename_and_stop(path, target):
        rename(path, target)
        raise KeyboardInterrupt

    with monkeypatch.context() as interrupted, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        interrupted.setattr(Path, "rename", rename_and_stop)
        write_outputs(tmp_path, {"score": 2})
    kept = write_outputs(tmp_path, {"score": 2})
    assert sorted(file.name for file in kept.iterdir()) == ["report.html", "summary.json"]


def test_changed_data_is_never_served_old_trials(tmp_path):
    rows = np.random.default_rng(0).normal(size=(160, 3))
    study = tmp_path / "study.toml"
    study.write_text(
        'seeds = 1\nalgorithms = ["fedavg"]\ntraining = {rounds = 2, lr = 0.1}\ntuning.trials = 1\n'
        'data = {source = "npz", path = "rows.npz", clients = 4, partition = "iid"}\n'
    )
    seen = []

    def ids(*overrides):
        asked = []
        np.savez(tmp_path / "rows.npz", x=rows, y=(rows[:, 0] > 0).astype(int))
        fg.run_study(study, overrides=overrides, on_trial=asked.append)
        seen.append({trial["id"] for trial in asked})

    ids()
    ids("data.partition=dirichlet", "data.concentration=5")
    ids("data.partition=dirichlet", "data.concentration=6")
    rows[7, 2] += 0.001
    ids()
    assert len(set().union(*seen)) == sum(map(len, seen)) >= 8


def test_a_changed_model_file_is_never_served_old_trials(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    study = cases.write_study(tmp_path)

    def ids(slope):
        (tmp_path / "net.py").write_text(
            "import torch\n"
            f"def bend(x): return torch.nn.functional.leaky_relu(x, {slope})\n"
            "class Net(torch.nn.Linear):\n"
            "    def forward(self, x): return super().forward(bend(x))\n"
            "def build(): return Net(4, 10)\n"
        )
        # As a new command would find it.
        for name in [name for name in sys.modules if name.startswith("_fedgauge_user_")]:
            del sys.modules[name]
        asked, overrides = [], ['model={factory = "net.py:build"}', "seeds=1", "training.rounds=1"]
        fg.run_study(study, overrides=overrides, threads=1, on_trial=asked.append)
        return {trial["id"] for trial in asked}

    first = ids(0.1)
    assert first == ids(0.1) != set()
    assert first.isdisjoint(ids(0.2))


@pytest.mark.parametrize("name", ["global.safetensors", "personal.safetensors"])
def test_a_changed_weight_is_refused_by_the_files_name(name, tmp_path):
    weights = {"0/weight": torch.ones(3)}
    facts = dict.fromkeys(["task", "class_names", "target_scale", "preprocessing", "clients"])
    SavedModels(facts | {"personal": None, "global": None}, weights, weights).write(tmp_path)
    assert SavedModels.read(tmp_path).shared.keys() == weights.keys()
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(flip(content, len(content) - 2))
    with pytest.raises(fg.FedgaugeError, match=f"{name} is missing or damaged"):
        SavedModels.read(tmp_path)
