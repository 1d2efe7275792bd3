"""`advised.toml` runs from anywhere, and trains what `compare` chose and nothing else."""

import json
import tomllib
from dataclasses import replace

import pytest
import torch
from study_cases import command, table

import fedgauge as fg
from fedgauge.api import publishing
from fedgauge.learners import NetworkLearner
from fedgauge.selection.shortlist import SHORT_LIST
from fedgauge.studyfile.advised import advised_study
from fedgauge.verdict.assessment import Assessment

pytestmark = pytest.mark.filterwarnings("ignore::fedgauge.FedgaugeWarning")
ROWS = table(3, 9, 2).assign(part=["train", "validation", "test"] * 9)
ROLES = {"client": "site", "target": "y", "split": "part", "threads": 1}


@pytest.fixture(autouse=True)
def assessed(monkeypatch):
    """Those of every `compare` and `run`, which here draw no report."""
    found, summarize = [], publishing.summarize
    monkeypatch.setattr(fg.Result, "_report_files", lambda *_: {})
    monkeypatch.setattr(publishing, "summarize", lambda a, b: found.append(a) or summarize(a, b))
    return found


def trained(learner):
    if not isinstance(learner, NetworkLearner):
        return learner
    share = learner.settings.share_sampled
    unlike = {"evaluate_every": None, "metric": None, "participation": share}
    return learner.algorithm, replace(learner.settings, **unlike)


def check(advised, ran, pick):
    """One trial each, of the very learners that `compare` fits for its final models."""
    about = pick.fold.choosing().about
    rival = advised.comparison.federated if pick.label == "separate" else pick
    assert ran.comparison.contenders.keys() == {"separate", rival.label}
    for wanted in (advised.comparison.alone, pick):
        (attempt,) = ran.comparison.contenders[wanted.label].tuned.attempts
        learner = wanted.learner_for(about, 0)
        assert trained(attempt.learner) == trained(learner)
    if isinstance(learner, NetworkLearner):
        assert repr(attempt.learner.model) == repr(learner.model)
        assert attempt.outcome.models["personal"].round == pick.rounds


def test_each_of_the_short_list_runs_at_its_chosen_settings(
    tmp_path, monkeypatch, capsys, assessed
):
    monkeypatch.chdir(tmp_path)
    name, odd = 'a "b"\n[c].csv', 'x "0"] # \\'
    ROWS.assign(**{odd: 1}).to_csv(name, sep=";", decimal=",", index=False)
    options = {"drop": odd, "decimal": ",", "metric": "mae", "min_gain": 0.25, "rounds": 3}
    fg.compare(name, lr=0.03, out="out", **ROLES, **options)
    monkeypatch.chdir(tmp_path / "out" / "tables")
    status, printed, _ = command(capsys, "run", "../advised.toml", "--json", "--threads", 1)
    summary, (compared, ran) = json.loads(printed), assessed
    assert (status, summary["metric"], summary["min_gain"]) == (0, "mae", 0.25)
    assert summary["study"]["data"]["drop"] == [odd]
    check(compared, ran, compared.advice)

    assert compared.comparison.contenders.keys() >= SHORT_LIST.keys()
    for contender in compared.comparison.contenders.values():
        with monkeypatch.context() as patch:
            patch.setattr(Assessment, "advice", contender.pick)
            (tmp_path / "one.toml").write_text(
                advised_study(compared, "one", tmp_path / name, "mae")
            )
        fg.run_study(tmp_path / "one.toml", overrides=["save_models=false"], threads=1)
        check(compared, assessed[-1], contender.pick)


def test_it_says_what_to_supply_where_data_and_code_have_no_file(tmp_path, monkeypatch, assessed):
    def huber(outputs, targets):
        return torch.nn.functional.huber_loss(outputs, targets.reshape(outputs.shape))

    monkeypatch.setattr(Assessment, "advice", property(lambda self: self.comparison.federated))
    algorithm = fg.algorithms.FedAvgM(client=fg.algorithms.FedProx(mu=0.3))
    options = {
        "personalization": fg.FineTune(steps=2),
        "participation": fg.Participation(share=0.7, dropout=0.1),
        "batch_size": None,
        "local_steps": 1,
    }
    model, quick = torch.nn.Linear(2, 1), {"rounds": 1, "lr": 0.1, "out": tmp_path}
    fg.compare(ROWS, model, algorithms=[algorithm], loss=huber, **ROLES, **quick, **options)
    text = (tmp_path / "advised.toml").read_text()
    assert all(each in text for each in ("to_parquet", "define `huber`", "define `make_model`"))
    assert tomllib.loads(text)["data"]["path"] == "table.parquet"

    ROWS.to_parquet(tmp_path / "table.parquet")
    (tmp_path / "your_code.py").write_text(
        "import torch\ndef make_model(): return torch.nn.Linear(2, 1)\n"
        "def huber(a, b): return torch.nn.functional.huber_loss(a, b.reshape(a.shape))\n"
    )
    fg.run_study(tmp_path / "advised.toml", threads=1)
    learner = assessed[1].comparison.federated.attempt.learner
    assert (learner.algorithm, learner.settings.loss.__name__) == (algorithm, "huber")
    assert {key: getattr(learner.settings, key) for key in options} == options


def mean_error(outputs, targets):
    return (outputs.flatten() - targets.flatten()).abs().mean()


def test_it_names_the_users_metric_when_no_network_is_in_it(tmp_path):
    frame = table(6, 15, 2).assign(part=["train", "validation", "test"] * 30)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    options = {"algorithms": ["mixed"], "rounds": 1, "lr": 1e-6, "metric": mean_error}
    fg.compare(path, out=tmp_path / "out", **ROLES, **options)
    assert "model" not in tomllib.loads((tmp_path / "out/advised.toml").read_text())
    assert fg.run_study(tmp_path / "out/advised.toml", threads=1).summary["metric"] == "mean_error"


def test_a_network_alone_and_its_rival_keep_their_own_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr(Assessment, "advice", property(lambda self: self.comparison.alone))
    ROWS.to_csv(path := tmp_path / "rows.csv", index=False)
    options = {"algorithms": ["fedavg"], "rounds": 2, "lr": 1e-3, "out": tmp_path / "out"}
    compared = fg.compare(path, fg.models.linear(2, 1), **ROLES, **options).summary
    ran = fg.run_study(tmp_path / "out/advised.toml", threads=1).summary["algorithms"]
    rounds = [compared[side]["rounds"] for side in ("advice", "federation")]
    assert rounds[0] != rounds[1]
    assert [ran[label]["rounds"] for label in ("separate", "fedavg")] == rounds
