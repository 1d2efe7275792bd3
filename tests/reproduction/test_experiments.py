"""Every shipped study runs through the command, at a tiny scale and on made-up images."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from data_cases import grey_files, write_files
from study_cases import command

import fedgauge as fg
from fedgauge.algorithms.registry import BUILT_IN
from fedgauge.report import figures
from fedgauge.reproduction.catalog import EXPERIMENTS, study_file
from fedgauge.reproduction.findings import Findings
from fedgauge.reproduction.synthetic import authors_draw
from fedgauge.studyfile.build import candidates_of
from fedgauge.studyfile.reading import read_study, read_sweep

ONE_SETTING = ["seeds=1", "training.lr=0.05", "algorithms.separate.rounds=1"]
TEACHER = [
    *ONE_SETTING,
    *("data.clients=4", "data.unseen_clients=2", "data.test_rows=16", "data.validation_rows=8"),
    *("model.hidden=[8]", "training.rounds=4", "training.evaluate_every=2"),
    "algorithms.separate.weight_decay=0",
]
IMAGES = [*ONE_SETTING, "data.clients=5", "data.max_train_rows=8", "training.participation=0.2"]
SHORT = [*IMAGES, "training.rounds=4", "training.evaluate_every=2"]
CORNERS = ["sweep.data.model_similarity=[0.75, 0.95]", "sweep.data.input_shift=[0, 10]"]
TINY = {
    **{name: TEACHER for name in EXPERIMENTS if name.startswith("behrens")},
    "behrens-shift": [*TEACHER, "sweep.data.input_shift=[0, 10]"],
    "behrens-grid": [*TEACHER, *CORNERS],
    "behrens-teachers": [*TEACHER, "sweep.data.seed=[1]"],
    "behrens-emnist": [*SHORT, "sweep.data.sorted_share=[0.0, 0.5, 1.0]"],
    "behrens-emnist-sorted": [*SHORT, "data.model_similarity=0.5"],
    "liu-cnn": [
        *IMAGES,
        "training.lr=0.01",
        "data.max_train_rows=2",
        "data.test_share=0.02",
    ],
    "liu-mlp": [*IMAGES, "training.lr=0.01", "model.hidden=[8]"],
    "mcmahan-iid": SHORT,
    "mcmahan-shards": SHORT,
    "scaffold": SHORT,
    "pfedme": ["seeds=1", "training.rounds=2", "algorithms.separate.rounds=1"],
    "map": [
        *("training.rounds=2", "data.clients=6", "data.train_rows=32", "data.test_rows=16"),
        *("model.hidden=[8]", "data.model_similarity=0.5", "sweep.data.input_shift=[0]"),
    ],
}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for name, start, classes in (
        ("mnist", "train", 10),
        ("mnist", "t10k", 10),
        ("emnist", "emnist-balanced-train", 47),
    ):
        labels = np.arange(470) % classes
        pictures = rng.integers(256, size=(470, 28, 28), dtype=np.uint8)
        names = (f"{start}-{kind}-ubyte.gz" for kind in ("images-idx3", "labels-idx1"))
        write_files(folder / name, grey_files(*names, pictures, labels))
    return folder


@pytest.fixture(autouse=True)
def _only_the_findings_are_drawn(monkeypatch):
    """A study's own report, and three formats of a figure, take longer than these tiny studies."""
    monkeypatch.setattr(fg.Result, "_report_files", lambda *_: {})
    encoded = figures._encoded
    monkeypatch.setattr(figures, "_encoded", lambda f, to: encoded(f, to) if to == "pdf" else b"")


def reproduce(capsys, name, out, *more, changes=None):
    words = [word for each in changes or TINY[name] for word in ("--set", each)]
    return command(capsys, "reproduce", name, "--out", out, "--threads", 1, *words, *more)


def saved(out):
    return Findings.model_validate_json((out / "findings" / "findings.json").read_text())


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_measures_all_its_claims_and_draws_its_figures(
    name, images, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("FEDGAUGE_DATA", str(images))
    status, printed, errors = reproduce(capsys, name, tmp_path)
    assert status == 0, errors
    findings = saved(tmp_path)
    assert findings.claims or findings.tables
    assert [c for claim in findings.claims for c in claim.checks if c.measured == "n/a"] == []
    assert findings.figures
    for figure in findings.figures:
        assert (tmp_path / "findings" / f"{figure.name}.pdf").stat().st_size
    assert "no test of the paper" in printed
    assert fg.load(tmp_path).summary["command"] == findings.command


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_a_study_is_valid_at_both_scales(name):
    for overrides in ((), EXPERIMENTS[name].quick):
        for point in read_sweep(study_file(name), overrides).points:
            assert candidates_of(point.study, None)[0].is_baseline


def test_the_map_has_every_algorithm_that_its_page_does_not_name_as_absent():
    listed = {*read_study(study_file("map")).algorithms, "separate", "separate_matched"}
    page = (Path(__file__).parents[2] / "docs/choosing.md").read_text("utf-8")
    absent = re.findall(r"`(\w+)`", page.partition("Not on the map:")[2].partition("\n\n")[0])
    assert set(BUILT_IN) - listed == set(absent)


def test_claims_about_points_that_were_left_out_are_not_measured(tmp_path, capsys):
    changes = [*TEACHER, "data.model_similarity=0.95"]
    status, printed, _ = reproduce(capsys, "behrens-similarity", tmp_path, changes=changes)
    verdicts = {claim.says: claim.verdict for claim in saved(tmp_path).claims}
    assert status == 0
    assert verdicts["At 0.75, SCAFFOLD does not beat Separate."] == "not measured"
    assert verdicts["At 0.95, SCAFFOLD beats FedAvg and FedProx."] != "not measured"
    assert "Not measured: At 0.75" in printed


def test_a_diverged_algorithm_counts_as_neither_beaten_nor_tied(tmp_path, capsys):
    changes = [*TINY["behrens-grid"], "algorithms.scaffold.lr=1e30"]
    reproduce(capsys, "behrens-grid", tmp_path, changes=changes)
    findings = saved(tmp_path)
    assert {c.verdict for c in findings.claims if "SCAFFOLD" in c.says} == {"not measured"}
    (winners,) = (figure for figure in findings.figures if figure.name == "winners")
    assert "SCAFFOLD" not in str(winners.panels)


def test_a_change_reaches_the_tables_that_a_sweep_lists():
    points = read_sweep(study_file("behrens-epochs"), ["data.clients=7"]).points
    assert {(p.study.data.clients, p.study.data.input_shift) for p in points} == {(7, 0), (7, 10)}


def test_earlier_findings_are_kept_with_their_result(tmp_path, capsys):
    reproduce(capsys, "behrens-central", tmp_path)
    first = saved(tmp_path)
    printed = reproduce(capsys, "behrens-central", tmp_path, "--set", "seeds=2", "--json")[1]
    assert json.loads(printed)["method"]["seeds"] == [0, 1]
    assert saved(tmp_path / "earlier" / "1") == first != saved(tmp_path)


def test_report_draws_the_findings_again_from_the_result_alone(tmp_path, capsys):
    def drawn():
        return {path.name: path.read_bytes() for path in (tmp_path / "findings").iterdir()}

    reproduce(capsys, "behrens-central", tmp_path)
    before = drawn()
    shutil.rmtree(tmp_path / "findings")
    assert command(capsys, "report", tmp_path)[0] == 0
    assert drawn() == before
    assert before.keys() == {"findings.html", "findings.json", "central.png", "central.pdf"}

    summary = json.loads((tmp_path / "summary.json").read_text())
    (tmp_path / "summary.json").write_text(json.dumps(summary | {"command": "fedgauge run"}))
    (tmp_path / "findings" / "findings.html").unlink()
    command(capsys, "report", tmp_path)
    assert drawn() == before


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["behrens-grd"], "behrens-grid"),
        (["map", "--scale", "full"], "paper"),
        (["map", "--set", "metric=log_loss"], "another metric"),
        (["map", "--set", "switch.rule=auto"], "a switch rule"),
        (["map", "--set", "sweep.data.clients=[5, 6]"], "a further swept key"),
    ],
)
def test_what_cannot_be_judged_is_refused(words, hint, capsys):
    status, _, errors = command(capsys, "reproduce", *words)
    assert (status, hint in errors) == (2, True)


def test_the_authors_synthetic_data_has_their_sizes():
    """As their generator gives with its seed: 250 to 25,810 rows a client."""
    federation = authors_draw()
    sizes = sum(split.sizes for split in federation.parts.values())
    assert (len(sizes), sizes.min(), sizes.max(), sizes.sum()) == (100, 250, 25_810, 205_795)
