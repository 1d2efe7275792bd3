"""The files beside the page, and the manual that describes them."""

import csv
import re
from pathlib import Path

import pandas as pd
import pytest

from fedgauge.report.comparison.gains import gains_figure
from fedgauge.report.exports import as_csv
from fedgauge.report.figures import drawn, figure_style

MANUAL = [Path(__file__).parents[2] / "docs" / page for page in ("results.md", "models.md")]


def test_every_figure_on_the_page_is_also_a_png_and_a_pdf(small):
    pictures = list((small.folder / "figures").glob("*.png"))
    assert len(pictures) == small.page.count("<img") == 9
    for picture in pictures:
        assert picture.read_bytes().startswith(b"\x89PNG")
        assert picture.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_csv_files_hold_the_tables_with_gaps_left_empty(small):
    for name, table in small.tables.items():
        read = pd.read_csv(
            small.folder / "tables" / f"{name}.csv", dtype={"client": str, "class": "string"}
        )
        pd.testing.assert_frame_equal(read, table, check_dtype=False)
    with (small.folder / "tables" / "algorithms.csv").open() as file:
        assert next(csv.DictReader(file))["global_score"] == ""


@pytest.mark.parametrize(
    "name", ["=1+1", "+1+1", "-1+A1", "-A1", "--1", "-1\n=1", "@A1", "\t1", "\r1", "  =1", "＝1"]
)
def test_a_spreadsheet_takes_no_name_for_a_formula(name):
    written = as_csv(pd.DataFrame({name: [name, "a;=1"], "gain": [-0.5, 1.5]})).decode()
    assert written == f'"\'{name}","gain"\n"\'{name}",-0.5\n"a;=1",1.5\n'


@pytest.mark.parametrize("name", ["-1", "+1", "-0.5", "-0,5", "-.5", "-1e-3", "+", "-", "--"])
def test_a_name_that_is_a_number_or_only_signs_is_written_as_it_is(name):
    assert as_csv(pd.DataFrame({name: [name, None]})).decode() == f'"{name}"\n"{name}"\n\n'


@pytest.mark.parametrize(("name", "rows"), [("algorithms", 32), ("gains", 4000)])
def test_names_stay_text_in_latex(crowded, name, rows):
    source = (crowded.folder / "tables" / f"{name}.tex").read_text(encoding="utf-8")
    assert r"\$\textbackslash{}frac\{\$ 100\% a\_b \textbackslash{}input\{absent\}" in source
    assert not re.search("[\x00\x1b\u202e<>]", source)
    assert len([line for line in source.splitlines() if line.endswith(r" \\")]) == 1 + rows


def test_names_never_reach_file_names(crowded):
    files = [path for path in crowded.folder.parents[1].rglob("*") if path.is_file()]
    assert files
    for path in files:
        name = path.relative_to(crowded.folder).as_posix()
        assert re.fullmatch(r"report\.html|(figures|tables)/[a-z-]+\.[a-z]+", name)


def test_the_manual_names_every_key_and_column(small, regression):
    text = "".join(page.read_text("utf-8") for page in MANUAL)
    named = set(re.findall(r"\w+", " ".join(re.findall("`([^`\n]+)`", text))))
    for result in (small, regression):
        summary = result.summary
        parts = ("federation", "personalization", "data", "method", "diagnosis", "switch_curve")
        holders = [summary, summary["algorithms"]["fedavg"], *result.tables.values()]
        parts += ("outlook", "new_client", "calibration")
        holders += [summary[part] or {} for part in parts] + summary["outlook"]["by_size"]
        holders += summary["switch_curve"]["marks"] + summary["switch_curve"]["gains"]
        assert {key for holder in holders for key in holder} - named == set()


def test_a_figure_is_drawn_once_for_each_format(small):
    draws = []
    with figure_style():
        figure = gains_figure(small.summary)
        figure.canvas.mpl_connect("draw_event", draws.append)
        drawn({"gains": figure})
    assert len(draws) == len(["png", "pdf", "svg"])
