import csv
import json

import pandas as pd
import pytest
from execution import cases

import fedgauge as fg
from fedgauge.report.sweep.figures import sweep_figures
from fedgauge.studyfile.reading import read_sweep
from fedgauge.verdict.sentences import format_gain

GRID = '[sweep]\ndata.model_similarity = [1.0, 0.3]\n"training.local_epochs" = [1, 2, 6]\n'


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    study = cases.write_study(folder, GRID)
    printed = cases.command("run", study, "--out", folder / "out", "--threads", 1, "--json").stdout
    return study, fg.load(folder / "out"), json.loads(printed)


def test_a_point_is_the_single_study_with_those_values(grid):
    study, result, printed = grid
    assert printed == result.summary
    assert len(result.summary["points"]) == 6
    point = result.summary["points"][5]
    assert point["values"] == {"data.model_similarity": 0.3, "training.local_epochs": 6}
    alone = fg.run_study(study, overrides=[f"{k}={v}" for k, v in point["values"].items()])
    assert "sweep" not in alone.summary
    assert (point["algorithms"], point["verdict"]) == (alone.summary["algorithms"], alone.verdict)
    rows = result.tables["rounds"].query(
        "`data.model_similarity` == 0.3 and `training.local_epochs` == 6"
    )
    pd.testing.assert_frame_equal(rows.iloc[:, 2:].reset_index(drop=True), alone.tables["rounds"])


def test_validation_picks_the_winner_and_intervals_the_ties(grid):
    _, result, _ = grid
    for point in result.summary["points"]:
        entries, winner = point["algorithms"], point["winner"]
        assert entries[winner]["validation"] == max(e["validation"] for e in entries.values())
        # Against training alone, the summary has the same interval from the other side.
        if winner != "separate":
            assert ("separate" in point["tied"]) == (entries[winner]["interval"][0] <= 0)
        else:
            rivals = entries.keys() - {"separate"}
            assert set(point["tied"]) == {n for n in rivals if entries[n]["interval"][1] >= 0}
    table = result.tables["algorithms"]
    assert list(table.query("winner").algorithm) == [p["winner"] for p in result.summary["points"]]


def test_maps_put_each_point_in_its_own_cell(grid):
    summary = json.loads(json.dumps(grid[1].summary))
    first, last = summary["points"][0], summary["points"][-1]
    first |= {"winner": "fedavg", "tied": ["scaffold"]}
    last |= {"winner": "scaffold", "tied": []}
    first["algorithms"]["fedavg"] |= {"gain": 0.02, "interval": [-0.01, 0.05]}
    last["algorithms"]["fedavg"] |= {"gain": -0.04, "interval": [-0.06, -0.02]}
    last["algorithms"]["scaffold"] |= {"gain": None, "interval": None, "status": "diverged"}

    def corners(axes):
        texts = {text.get_position(): text.get_text() for text in axes.texts}
        return texts[1, 2], texts[0, 0]

    figures = sweep_figures(summary)
    winners = figures["winners"].axes[0]
    assert corners(winners) == ("fedavg\n≈ scaffold", "scaffold")
    assert [bool(winners.patches[at].get_hatch()) for at in (-1, 0)] == [True, False]
    fedavg, scaffold, _ = figures["gain-maps"].axes
    assert corners(fedavg) == ("(+2.0)", "-4.0")
    assert corners(scaffold)[1] == "diverged"


def test_the_report_is_drawn_again_from_the_folder_alone(grid):
    _, result, _ = grid
    page = result.folder / "report.html"
    before = page.read_text()
    page.unlink()
    shown = cases.command("report", result.folder).stdout
    assert page.read_text() == before
    assert before.count("<img") == 2
    assert (
        format_gain(result.summary["points"][0]["algorithms"]["fedavg"]["gain"], "accuracy")
        in before
    )
    assert "Of 6 points" in shown
    with pytest.raises(fg.FedgaugeError, match="a sweep keeps no models"):
        result.global_model()


@pytest.mark.parametrize("saved", ["summary.json", "study.toml"])
def test_the_saved_study_gives_the_same_points(grid, saved):
    study, result, _ = grid
    assert read_sweep(result.folder / saved) == read_sweep(study)


def test_widening_runs_only_the_new_trials_and_keeps_the_earlier_result(tmp_path):
    study, out = cases.write_study(tmp_path, "[sweep]\ndata.input_shift = [5, 0]\n"), tmp_path / "o"
    first = fg.run_study(study, out=out, threads=1)
    before, asked = cases.stored(out / "trials"), []
    wider = fg.run_study(
        study, overrides=["sweep.data.input_shift=[5, 0, 9]"], out=out, on_trial=asked.append
    )
    after = cases.stored(out / "trials")
    assert before.items() <= after.items()
    new = {f"{t['id']}.safetensors" for t in asked if t["point"] == {"data.input_shift": 9}}
    assert new == after.keys() - before.keys() != set()
    assert wider.summary["points"][:2] == first.summary["points"]
    assert fg.load(out / "earlier" / "1").summary == first.summary
    gains = [wider.summary["points"][at]["algorithms"]["fedavg"]["gain"] for at in (1, 0, 2)]
    (axes,) = sweep_figures(wider.summary)["gain-lines"].axes
    assert list(axes.lines[1].get_ydata()) == gains


def test_points_share_the_trials_that_a_key_does_not_touch(tmp_path):
    study, asked = cases.write_study(tmp_path, "[sweep]\nalgorithms.fedprox.mu = [0.1, 1]\n"), []
    fg.run_study(study, threads=1, on_trial=asked.append)

    def ids(algorithm, mu):
        at = {"algorithms.fedprox.mu": mu}
        return {t["id"] for t in asked if (t["algorithm"], t["point"]) == (algorithm, at)}

    assert ids("separate", 0.1) == ids("separate", 1) != set()
    assert ids("fedprox", 0.1).isdisjoint(ids("fedprox", 1))


def test_three_keys_of_any_kind_give_a_table_in_which_text_stays_text(tmp_path):
    label = "=1+1<script>../$x$"
    sweep = f"""[sweep]
        algorithms = [["fedavg"], {{"{label}" = {{use = "fedavg"}}}}]
        model = [{{kind = "linear"}}, {{hidden = [4]}}]
        metric = ["accuracy", "log_loss"]
        seeds = [1]
    """
    study = cases.write_study(tmp_path, sweep)
    result = fg.run_study(study, out=tmp_path / "out", threads=1)
    assert result.summary["metric"] is None
    assert read_sweep(result.folder / "summary.json") == read_sweep(study)
    for page in ((result.folder / "report.html").read_text(), result._repr_html_()):
        assert "<img" not in page
        assert "<script>" not in page
        assert "=1+1&lt;script&gt;" in page
    with (result.folder / "tables" / "algorithms.csv").open() as file:
        assert f"'{label}" in {row["algorithm"] for row in csv.DictReader(file)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data.input_shfit = [1, 2]", "did you mean 'input_shift'"),
        ("data.input_shift = 3", "sweep.data.input_shift must be a list"),
        ("data.input_shift = []", "must be a list of values"),
        ("data.input_shift = [1, 1.0]", "lists 1.0 twice"),
        ("data.input_shift = [nan]", "finite numbers"),
        ('data.clients = [3]\n"data.clients" = [4]', "given twice"),
        ('name = ["a", "b"]', "cannot be swept"),
        ("seeds.first = [1]", "seeds is a value, not a table"),
        ("training.rounds = [4, 0]", "at training.rounds = 0: training.rounds is 0"),
        ("data.model_similarity = [1, 7]", "at data.model_similarity = 7: data: "),
        (
            'training.optimizer = ["sgd", "adam"]',
            "at training.optimizer = adam: algorithms.scaffold",
        ),
    ],
)
def test_a_mistake_at_any_point_is_refused_before_anything_is_written(line, message, tmp_path):
    with pytest.raises(fg.FedgaugeError, match=message):
        fg.run_study(cases.write_study(tmp_path, f"[sweep]\n{line}\n"), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_dry_run_counts_the_trials_and_writes_nothing(grid, tmp_path):
    study, result, _ = grid

    def estimate(out, *more):
        words = ("run", study, "--dry-run", "--json", "--threads", 1, "--out", out, *more)
        return json.loads(cases.command(*words).stdout)

    fresh = estimate(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert (fresh["points"], fresh["finished_trials"], fresh["processes"]) == (6, 0, 1)
    assert fresh["trials"] == pytest.approx(len(cases.stored(result.folder / "trials")), rel=0.2)
    assert fresh["seconds"] > 0
    assert fresh["memory_bytes"] > 10**8
    wider = estimate(result.folder, "--set", "sweep.training.local_epochs=[1, 2, 6, 7]")
    finished = len(cases.stored(result.folder / "trials"))
    assert (wider["points"], wider["finished_trials"]) == (8, finished)


def test_tensorboard_gets_each_curve_once_inside_the_folder(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    study, out, asked = cases.write_study(tmp_path), tmp_path / "out", []
    overrides = ['algorithms={"../../up" = {use = "fedavg"}}', "seeds=1"]
    for _ in range(2):
        asked.clear()
        fg.run_study(study, overrides=overrides, out=out, on_trial=asked.append, tensorboard=True)
    logs = list(tmp_path.rglob("events.*"))
    assert len(logs) == len(asked)
    assert all(log.is_relative_to(out / "trials" / "tensorboard") for log in logs)
    (log,) = (log for log in logs if asked[-1]["id"][:12] in log.parent.name)
    curve = events.EventAccumulator(str(log)).Reload().Scalars("personal_validation")
    history = asked[-1]["history"]
    assert [point.step for point in curve] == list(history["round"])
    assert [point.value for point in curve] == pytest.approx(list(history.personal_validation))
