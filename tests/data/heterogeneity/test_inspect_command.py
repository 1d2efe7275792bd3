"""The command, and the folder that it writes."""

import base64
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedgauge as fg
from fedgauge.cli import app
from fedgauge.report.figures import figure_style
from fedgauge.report.inspection.figures import (
    images_figure,
    labels_figure,
    scatter_figure,
    sizes_figure,
)
from fedgauge.report.inspection.summary import summarize

NAMES = ["<b>x</b> -- y", "[/red] :fire:", r"$\nope{$ 東京", "bell\x07"]
COLUMNS = ("--client", "site", "--target", "outcome")


def run(*arguments):
    arguments = ["inspect", *map(str, arguments)]
    return CliRunner().invoke(app, arguments, env={"COLUMNS": "200"}, catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    x = np.random.default_rng(0).normal(size=(400, 3))
    frame = pd.DataFrame(x, columns=["<i>a</i>", "[bold]b", "c"])
    frame["site"] = np.repeat(NAMES, 100)
    frame["outcome"] = np.where((x[:, 0] > 0) == (np.arange(400) < 200), "_yes", "no")
    frame.loc[0, "outcome"] = None
    path = tmp_path_factory.mktemp("table") / "sites.csv"
    frame.to_csv(path, index=False)
    return path


@pytest.mark.filterwarnings("error")
def test_folder_is_self_contained_keeps_names_as_text_and_can_be_rewritten(table, tmp_path):
    (tmp_path / "summary.json").write_text("someone else's")
    (tmp_path / "inspect.json").write_text('{"made_by": "fedgauge inspect"}')
    (tmp_path / "inspect-figures").mkdir()
    (tmp_path / "inspect-figures/images.png").write_text("from other data")

    summary = json.loads(run(table, *COLUMNS, "--out", tmp_path, "--json"))

    assert summary == json.loads((tmp_path / "inspect.json").read_text())
    assert (summary["rows"]["read"], summary["rows"]["used"]) == (400, 399)
    assert sum(c["train"] + c["validation"] + c["test"] for c in summary["per_client"]) == 399
    assert summary["diagnosis"]["scenario"] == "B.2"
    assert (tmp_path / "summary.json").read_text() == "someone else's"
    figures = {path.name for path in (tmp_path / "inspect-figures").glob("*.png")}
    assert figures == {"sizes.png", "labels.png", "clients.png"}
    page = (tmp_path / "inspect.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert not re.search("<[bi]>", page)
    assert all(link.startswith("data:") for link in re.findall('(?:src|href)="(.*?)"', page))
    pictures = [
        ElementTree.fromstring(base64.b64decode(s)) for s in re.findall('base64,(.*?)"', page)
    ]
    assert [picture.tag.endswith("svg") for picture in pictures] == [True] * 3


def test_terminal_keeps_names_as_text(table):
    shown = run(table, *COLUMNS)
    assert all(name in shown for name in [*NAMES[:3], "[bold]b", "scenario B.2", "Rows dropped"])
    assert "\x07" not in shown


@pytest.mark.parametrize("name", ["inspect.html", "inspect.json", "inspect-figures"])
def test_a_strangers_file_is_not_overwritten(table, tmp_path, name):
    (tmp_path / name).write_text("[]")
    with pytest.raises(fg.FedgaugeError, match="not from fedgauge inspect"):
        run(table, *COLUMNS, "--out", tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "[]")]


def test_misused_options_are_named(table):
    for arguments, message in [
        ((table, "--client", "site"), "needs --target"),
        ((table, *COLUMNS, "--set", "a=1"), "--set is for study files"),
        ((table, *COLUMNS, "--out", table), "cannot write to"),
        (("study.toml", "--day-first"), "--set data.day_first="),
    ]:
        with pytest.raises(fg.FedgaugeError, match=message):
            run(*arguments)


def test_a_study_file_with_an_override(tmp_path):
    study = tmp_path / "study.toml"
    study.write_text('[data]\nsource = "teacher"\nclients = 5\n')
    assert json.loads(run(study, "--set", "data.clients=3", "--json"))["clients"] == 3


def test_padding_is_not_counted_or_drawn_as_a_label():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 3)), np.tile([0, 1, -100], (60, 1))
    data = fg.Federation.from_arrays({"a": (x, y), "b": (x, y)})
    summary = summarize(data, fg.data.inspect(data))
    assert summary["per_client"][0]["labels"] == {"0": 60, "1": 60}
    assert [text.get_text() for text in scatter_figure(data).legends[0].get_texts()] == ["1"]


def test_images_stand_under_their_own_labels():
    y = np.array([2, 0, 1])
    x = np.ones((3, 1, 4, 4)) * y[:, None, None, None]
    with figure_style():
        (axes,) = images_figure(fg.Federation.from_arrays({"a": (x, y), "b": (x, 2 - y)})).axes
    brightness = [2 * image.get_array().mean() for image in axes.images]
    assert [text.get_text() for text in axes.texts] == list("012012")
    assert brightness == [0, 1, 2, 2, 1, 0]


def test_label_mix_shows_each_clients_shares():
    x = np.zeros((4, 1))
    data = fg.Federation.from_arrays({"a": (x, [1, 1, 1, 0]), "b": (x, [0, 0, 0, 0])})
    with figure_style():
        axes = labels_figure(data).axes[0]
    names = [label.get_text() for label in axes.get_yticklabels()]
    shares = dict(zip(names, axes.images[0].get_array().tolist(), strict=True))
    assert shares == {"a": [0.25, 0.75], "b": [1, 0]}


@pytest.mark.parametrize(
    ("clients", "columns", "task"), [(1, 5, "classification"), (4000, 1, "regression")]
)
def test_figures_of_one_row_clients(clients, columns, task):
    rows = {c: (np.full((1, columns), c), [c]) for c in range(clients)}
    data = fg.Federation.from_arrays(rows, task=task)
    with figure_style():
        figures = [draw(data) for draw in (sizes_figure, labels_figure, scatter_figure)]
        for figure in figures:
            figure.draw_without_rendering()
    assert all(len(figure.axes[0].get_yticklabels()) < 15 for figure in figures)
    assert sum(bool(axes.get_title("left")) for axes in figures[2].axes) == 1 + min(clients, 8)
