"""What the page says."""

import html
import re
import subprocess
import sys

import pandas as pd
import pytest

from fedgauge.report.comparison import tables
from fedgauge.report.comparison.wording import entries, verdict_gains
from fedgauge.report.document import notebook_view, report_files
from fedgauge.report.exports import write_files


def words(page):
    body = re.sub(r"<(style|title)>.*?</\1>", "", page, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def cells(table, name):
    row = next(row for row in table.rows if row.name == name)
    return dict(zip(table.headings[1:], row.cells, strict=True))


def test_the_verdict_comes_first_and_the_method_last(small):
    text, summary = words(small.page), small.summary
    in_order = [
        *summary["explanation"],
        *summary["warnings"],
        "Gain over training alone",
        "Who gains and who loses",
        "Unseen clients",
        summary["diagnosis"]["summary"],
        "Test accuracy by round",
        "The equivalent threshold",
        "Gradient evaluations",
        "simulation on data gathered in one place, and it gives no privacy guarantee",
        summary["command"],
        summary["data"]["fingerprint"],
    ]
    places = [text.index(phrase) for phrase in in_order]
    assert places == sorted(places)


def test_each_score_stands_under_its_own_model_and_weighting(editable):
    fedavg = editable.summary["algorithms"]["fedavg"]
    fedavg |= {"score": 0.5, "row_weighted_score": 0.827, "worst_tenth": 0.1, "global_score": 0.4}
    fedavg["validation"], fedavg["metrics"]["log_loss"] = None, 0.693
    fedavg["unseen"] |= {"score": 0.3, "global_score": 0.2}
    assert cells(tables.scores_table(editable.summary), "fedavg") == {
        "Personal, client mean": "0.500",
        "Personal, row-weighted": "0.827",
        "Personal, worst tenth": "0.100",
        "Global, client mean": "0.400",
        "Log loss, personal": "0.693",
        "Validation, client mean": "n/a",
    }
    unseen = cells(tables.unseen_table(editable.summary), "fedavg")
    assert (unseen["Personal"], unseen["Global"]) == ("0.300", "0.200")


def test_a_few_harmed_clients_do_not_round_to_none(editable):
    editable.summary["federation"] |= {"helped": 0.999, "harmed": 0.001}
    shares = cells(tables.gains_table(editable.summary), "federated choice")
    assert (shares["Helped"], shares["Harmed"]) == (">99%", "<1%")


def test_algorithms_are_ranked_on_validation_rows(editable):
    algorithms = editable.summary["algorithms"]
    algorithms["fedavg"] |= {"validation": 0.8, "score": 0.7}
    algorithms["lucky"] = algorithms["fedavg"] | {"validation": 0.6, "score": 0.9}
    assert [each.label for each in entries(editable.summary)] == ["separate", "fedavg", "lucky"]
    editable.summary["higher_is_better"] = False
    assert [each.label for each in entries(editable.summary)] == ["separate", "lucky", "fedavg"]


def test_diverged_and_skipped_entries_say_so(crowded):
    text = words(crowded.page)
    assert "algorithm_20 diverged by round 3" in text
    assert "untuned pooled boosting skipped: The data is too large." in text


def test_thousands_of_clients_make_a_short_light_page(crowded):
    text = words(crowded.page)
    assert "3,988 more clients" in text
    assert "Clients harmed 500 of 4,000" in text
    assert len(crowded.page) < 1_000_000


def test_a_client_without_a_score_is_not_given_a_zero(editable):
    gains = editable.tables["gains"]
    is_first = gains["client"] == gains["client"][0]
    gains.loc[is_first, ["score", "alone", "gain", "gain_low", "gain_high"]] = float("nan")
    gains.loc[is_first, "outcome"] = "unscored"
    last = tables.clients_table(editable.summary, verdict_gains(editable.tables)).rows[-1]
    assert (last.name, last.cells, last.remark[:3]) == (gains["client"][0], (), "n/a")


def test_a_cross_validated_regression(regression):
    text = words(regression.page)
    assert "judged by RMSE (lower is better)" in text
    assert "Gains are falls in held-out RMSE" in text
    assert f"cut into {regression.summary['method']['folds']} folds" in text
    assert "each client's majority or mean guess" in text
    assert "boosting is untuned and does not see the client" in text
    assert "hollow marks" not in text
    assert "Unseen clients" not in text


def test_no_federated_result_leaves_no_stale_files(editable):
    summary, folder = editable.summary, editable.folder
    stale = [folder / "figures" / "gains.png", folder / "tables" / "gains.tex"]
    for path in stale:
        path.parent.mkdir()
        path.touch()
    del summary["algorithms"]["fedavg"]
    summary["algorithms"]["separate"] |= {"status": "diverged", "score": None, "validation": None}
    summary |= dict.fromkeys(
        ("federation", "recommended", "recommendation", "diagnosis", "switch_curve")
    )
    summary["explanation"] = ["No verdict."]
    empty = pd.DataFrame({"algorithm": []})
    write_files(report_files(summary, editable.tables | {"gains": empty, "rounds": empty}), folder)
    assert "No gain was measured" in words(editable.page)
    assert "separate (alone) diverged" in words(editable.page)
    assert not any(path.exists() for path in stale)


def test_the_notebook_view_styles_only_itself(small):
    fragment = notebook_view(small.summary, small.tables)
    assert small.summary["explanation"][0] in words(fragment)
    assert fragment.count("<img") == 2
    assert not re.search("<(html|body|head|script)[ >]", fragment)
    (style,) = re.findall("<style>(.*)</style>", fragment, flags=re.S)
    rules = [rule.strip() for rule in re.findall(r"([^{}]+)\{", style)]
    selectors = [one for rule in rules if not rule.startswith("@media") for one in rule.split(",")]
    assert {selector.split()[0] for selector in selectors} == {".fedgauge"}


@pytest.mark.parametrize(
    ("module", "library"), [("results.result", "matplotlib"), ("report.document", "torch")]
)
def test_importing_does_not_load_a_slow_library(module, library):
    code = f"import sys, fedgauge.{module}; sys.exit('{library}' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
