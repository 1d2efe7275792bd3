import json

import numpy as np
import pandas as pd
import pytest
import torch
from study_cases import STUDY, command, write_study

import fedgauge as fg
from fedgauge.results.model_files import SavedModels
from fedgauge.sites.evaluator import Evaluation
from fedgauge.studyfile.reading import read_study
from fedgauge.training.history import History, Record


def run(folder, *overrides, text=STUDY, **options):
    return fg.run_study(write_study(folder, text), overrides=overrides, threads=1, **options)


def test_the_command_writes_a_folder_that_repeats_itself(tmp_path, capsys):
    out = tmp_path / "out"
    status, printed, _ = command(
        capsys, "run", write_study(tmp_path), "--out", out, "--json", "--threads", 1
    )
    summary = json.loads(printed)
    assert status == 0
    assert summary == json.loads((out / "summary.json").read_text()) == fg.load(out).summary
    assert list(summary["algorithms"]) == ["separate", "fedavg", "scaffold"]
    assert summary["algorithms"]["separate"]["global_score"] is None
    assert "<img" in (out / "report.html").read_text()
    clients = pd.read_csv(out / "tables" / "clients.csv").query("algorithm == 'fedavg'")
    assert len(clients) == 2 * 3 * 6  # seeds, evaluated rounds, clients
    for saved in ("summary.json", "study.toml"):
        assert fg.run_study(out / saved, threads=1).summary["algorithms"] == summary["algorithms"]


def test_the_score_is_that_of_the_round_that_validation_rows_chose(tmp_path):
    result = run(tmp_path, "training.evaluate_every=1", "training.lr=[0.3, 1.0]")
    rounds = result.tables["rounds"].query("algorithm == 'fedavg'")
    chosen = rounds.loc[rounds.groupby("seed")["personal_validation"].idxmax()]
    entry = result.summary["algorithms"]["fedavg"]
    assert entry["score"] == pytest.approx(chosen["personal_test"].mean())
    assert entry["gain"] == pytest.approx(
        entry["score"] - result.summary["algorithms"]["separate"]["score"]
    )


def test_the_best_test_round_is_not_what_is_reported():
    def record(number, validation, test):
        scores = {("personal", "validation"): validation, ("personal", "test"): test}
        scores = {key: np.array([score]) for key, score in scores.items()}
        evaluation = Evaluation(scores, {}, np.array([False]), *[None] * 5)
        return Record(number, 0, 0, evaluation, {"personal": validation})

    history = History(None)
    for number, scores in enumerate([(0.6, 0.9), (0.8, 0.7), (0.7, 0.8)], start=1):
        history.add(record(number, *scores))
    best = history.best["personal"]
    assert (best.round, best.evaluation.score("personal", "test")) == (2, 0.7)


def test_the_order_of_algorithms_changes_nothing(tmp_path):
    first, second = (
        run(tmp_path).summary,
        run(tmp_path, 'algorithms=["scaffold", "fedavg"]').summary,
    )
    assert (first["algorithms"], first["recommended"]) == (
        second["algorithms"],
        second["recommended"],
    )


def test_budgets_are_equal_and_an_edge_is_named(tmp_path):
    summary = run(
        tmp_path,
        'algorithms=["fedavg", "fedprox"]',
        "training.lr=[1e-5, 1e-4, 1e-3]",
        "tuning.trials=5",
    ).summary
    assert (
        summary["algorithms"]["fedavg"]["trials"] == summary["algorithms"]["fedprox"]["trials"] == 5
    )
    assert summary["algorithms"]["fedavg"]["at_edge"] == ["lr"]
    assert any("edge" in warning for warning in summary["warnings"])


def test_training_alone_gets_more_rounds_until_it_converges(tmp_path):
    summary = run(tmp_path, "training.lr=[0.001]", "metric=log_loss").summary
    assert (
        summary["algorithms"]["separate"]["rounds"] > summary["algorithms"]["fedavg"]["rounds"] == 6
    )


def test_a_diverged_algorithm_has_no_score_and_stops_nothing(tmp_path):
    summary = run(tmp_path, "algorithms.scaffold.lr=1e38").summary
    scaffold = summary["algorithms"]["scaffold"]
    assert (scaffold["status"], scaffold["score"], scaffold["gain"]) == ("diverged", None, None)
    assert scaffold["diverged_round"] == 1
    assert summary["recommended"] in ("fedavg", "separate")


@pytest.mark.parametrize(
    ("match", "column", "rounds"),
    [
        ("gradients", "gradient_evaluations", {"apfl": 3, "scaffold": 6}),
        ("bytes", "bytes_sent", {"apfl": 6, "scaffold": 3}),
    ],
)
def test_comparisons_can_be_matched_by_cost(tmp_path, match, column, rounds):
    overrides = [
        'algorithms=["fedavg", "scaffold", "apfl"]',
        "tuning.round=last",
        f"training.match={match}",
    ]
    entries = run(tmp_path, *overrides).summary["algorithms"]
    for label, expected in rounds.items():
        assert (entries[label]["rounds"], entries[label][column]) == (
            expected,
            entries["fedavg"][column],
        )


def test_a_switch_rule_and_a_nested_algorithm_come_from_the_file(tmp_path):
    text = STUDY.replace('algorithms = ["fedavg", "scaffold"]', "")
    text += '[switch]\nrule = "threshold"\nscore = 1.0\n'
    text += '[algorithms.fast]\nuse = "fedavgm"\nclient = {use = "fedprox", mu = 0.5}\n'
    summary = run(tmp_path, text=text).summary
    assert summary["algorithms"]["fast"]["settings"]["client"] == {"use": "fedprox", "mu": 0.5}
    assert summary["switch_curve"]["marks"][0]["round"] == 6
    assert any(warning.startswith("fast, seed 0") for warning in summary["warnings"])


def test_a_model_factory_of_the_users(tmp_path):
    (tmp_path / "nets.py").write_text(
        "from torch import nn\n"
        "def make(input_shape, outputs, width):\n"
        "    first, last = nn.Linear(input_shape[0], width), nn.Linear(width, outputs)\n"
        "    return nn.Sequential(first, nn.BatchNorm1d(width), last)\n"
    )
    text = STUDY.replace('kind = "linear"', 'factory = "nets:make"\narguments = {width = 5}')
    result = run(tmp_path, "seeds=1", 'algorithms=["fedavg"]', text=text)
    assert result.summary["algorithms"]["fedavg"]["engine"] == "fused"
    assert result.global_model()[1].num_batches_tracked > 0
    result._models.write(tmp_path / "models")
    saved = SavedModels.read(tmp_path / "models")
    with pytest.raises(fg.FedgaugeError, match="a model of your own"):
        saved.global_model()
    blank = torch.nn.Sequential(
        torch.nn.Linear(4, 5), torch.nn.BatchNorm1d(5), torch.nn.Linear(5, 10)
    )
    assert saved.global_model(blank)[1].num_batches_tracked > 0


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.rouds=3", "training: unknown key 'rouds'; did you mean 'rounds'?"),
        ("seed=3", "did you mean 'seeds'?"),
        ("data.client=3", "did you mean 'clients'?"),
        ("data.source=teachr", "did you mean 'teacher'?"),
        ('algorithms=["fed_avg"]', "did you mean 'fedavg'?"),
        ("algorithms.fedprox.muu=1", "algorithms.fedprox: unknown key 'muu'; did you mean 'mu'?"),
        ("algorithms.fedprox.mu=[0.1, -1]", "mu must be a number at least 0, not -1"),
        ("algorithms.fedprox.mu=[0.1, 1]", "set tuning.trials = 3"),
        ("training.rounds=0", "training.rounds is 0, but should be greater than or equal to 1"),
        ("training.batch_size=big", "should be a valid integer or 'all'"),
        ("training.optimizer=adam", "scaffold cannot use Adam"),
        ("metric=acuracy", "did you mean 'accuracy'?"),
        ("model.hidden=[3]", 'hidden applies only to kind = "mlp"'),
        ("switch.rule=at_round", "round"),
        ("personalization.step=1", "did you mean 'steps'?"),
        ("data.validation_rows=0", "validation rows"),
        ("format=2", "upgrade fedgauge"),
        ("rounds", "--set needs key=value"),
    ],
)
def test_a_bad_study_gets_one_message_and_status_2(tmp_path, capsys, override, message):
    out = tmp_path / "out"
    status, printed, errors = command(
        capsys, "run", write_study(tmp_path), "--set", override, "--out", out
    )
    assert (status, printed, errors.strip().count("\n")) == (2, "", 0)
    assert message in errors
    assert not out.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_study_saved_on_windows_reads_the_same(tmp_path, encoding):
    plain = read_study(write_study(tmp_path))
    (tmp_path / "tiny.toml").write_bytes(STUDY.replace("\n", "\r\n").encode(encoding))
    assert read_study(tmp_path / "tiny.toml") == plain


def test_the_mnist_example_runs_on_the_fused_engine(real_data, request):
    path = request.config.rootpath / "examples" / "mnist.toml"
    short = [
        "seeds=1",
        "training.rounds=3",
        "training.lr=0.2",
        "tuning.trials=1",
        "tuning.round=last",
        "model.hidden=[16]",
    ]
    summary = fg.run_study(path, overrides=short, threads=1).summary
    assert (summary["clients"], summary["rows"]["used"]) == (100, 70_000)
    assert {entry["engine"] for entry in summary["algorithms"].values()} == {"fused"}
    assert np.min([entry["score"] for entry in summary["algorithms"].values()]) > 0.5


def test_an_algorithm_can_set_its_own_evaluations_and_fine_tuning(tmp_path):
    changes = [
        "algorithms.fedavg.evaluate_every=3",
        "algorithms.fedavg.personalization={steps = 0}",
        "algorithms.separate.rounds=4",
        "tuning.round=last",
    ]
    rounds = fg.run_study(write_study(tmp_path), overrides=changes, threads=1).tables["rounds"]
    evaluated = {label: sorted(set(own)) for label, own in rounds.groupby("algorithm")["round"]}
    assert evaluated == {"fedavg": [3, 6], "scaffold": [2, 4, 6], "separate": [2, 4]}
    is_unchanged = (rounds["distance"] == 0).groupby(rounds["algorithm"]).all()
    assert (is_unchanged["fedavg"], is_unchanged["scaffold"]) == (True, False)


@pytest.mark.parametrize(
    ("change", "message"),
    [("rounds=3", "'rounds'"), ("personalization=[{steps = 1}]", "must be one table")],
)
def test_own_rounds_and_lists_of_fine_tuning_are_refused(change, message, tmp_path):
    with pytest.raises(fg.FedgaugeError, match=message):
        fg.run_study(write_study(tmp_path), overrides=[f"algorithms.fedavg.{change}"])


def test_the_switch_curve_is_that_of_a_run_already_made(tmp_path):
    result = fg.run_study(write_study(tmp_path), threads=1)
    curve, rounds = result.summary["switch_curve"], result.tables["rounds"]
    runs = rounds[rounds["algorithm"] == curve["algorithm"]].groupby("seed")["personal_test"]
    assert curve["rounds"] == [2, 4, 6]
    assert any(list(own) == pytest.approx(curve["scores"]["personal_test"]) for _, own in runs)


def test_a_study_can_do_without_models(tmp_path):
    out = tmp_path / "out"
    fg.run_study(write_study(tmp_path), overrides=["save_models=false"], out=out, threads=1)
    assert not (out / "models").exists()
    with pytest.raises(fg.FedgaugeError, match="holds no models"):
        fg.load(out).global_model()
