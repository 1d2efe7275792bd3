"""Cells become the right values, and suspect columns and rows are reported."""

import re
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from fedgauge import FedgaugeError

NAN = np.nan


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1e-3", ".5", "+2", "−４"], {}, [0.001, 0.5, 2, -4]),
        (["1", "?", "NA", "", "#DIV/0!", "-", "inf", "2"], {}, [1, *[NAN] * 6, 2]),
        (["1.234", "0.5"], {}, [1.234, 0.5]),
        (["1.234", "0,5"], {}, [1234, 0.5]),
        (["1,234", "1,234,567"], {}, [1234, 1234567]),
        (["1\u00a0234,5", "1'000", "12,34,567"], {}, [1234.5, 1000, 1234567]),
        (["(1,200.50)", "30.5-", "7"], {}, [-1200.5, -30.5, 7]),
        (["1.234", "7"], {"separator": ","}, [1.234, 7]),
        (["1.234", "7"], {"decimal": ","}, [1234, 7]),
        (["1,234", "7"], {"decimal": ","}, [1.234, 7]),
        (["1.234", "7"], {"beside": ["0,5", "2"]}, [1234, 7]),
        (["12,5 kg", "3kg"], {}, [12.5, 3]),
        (["-$5", "$1,000.5"], {}, [-5, 1000.5]),
        (["($1,200.50)", "$ (30.5)", "$7"], {}, [-1200.5, -30.5, 7]),
        (["$950", "$1.2K", "$3m", "$2 bn"], {}, [950, 1200, 3e6, 2e9]),
        (["1,5 M€", "20 €", "3k €"], {"encoding": "utf-8"}, [1.5e6, 20, 3000]),
        (["1.5K", "2M", "950"], {}, [1500, 2e6, 950]),
        (["1.5m", "2m"], {}, [1.5, 2]),
        (["<0.5", *map(str, range(1, 90)), "90+"], {}, [0.5, *range(1, 91)]),
        (["007.5", "012.0"], {}, [7.5, 12]),
        (["1", ".a", ".Z", "._", "2"], {}, [1, NAN, NAN, NAN, 2]),
        (["1", "-999.0", "n.d.", "2"], {"missing": ("-999", "N.D.")}, [1, NAN, NAN, 2]),
    ],
)
def test_numbers(cells, options, expected, column_of):
    np.testing.assert_array_equal(column_of(cells, **options).values, expected)


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("2024-02-29", {}, (2024, 2, 29)),
        ("2024/2/9 7:05", {}, (2024, 2, 9, 7, 5)),
        ("2024-02-09T01:00:30.5-03:30", {}, (2024, 2, 9, 4, 30, 30, 500_000)),
        ("2024-02-09 23:00:00Z", {}, (2024, 2, 9, 23)),
        ("2/13/2024 12:30 AM", {}, (2024, 2, 13, 0, 30)),
        ("13.02.99 1:30 pm", {}, (1999, 2, 13, 13, 30)),
        ("9-Feb-24", {}, (2024, 2, 9)),
        ("Friday, February 9th, 2024", {}, (2024, 2, 9)),
        ("09FEB24:07:05:09", {}, (2024, 2, 9, 7, 5, 9)),
        ("2024m2", {}, (2024, 2, 1)),
        ("Sept 2024", {}, (2024, 9, 1)),
        ("01/02/2024", {"day_first": True}, (2024, 2, 1)),
        ("01/02/2024", {"day_first": False}, (2024, 1, 2)),
        ("01/02/2024", {"beside": ["31/01/2024", ""]}, (2024, 2, 1)),
    ],
)
def test_dates(cell, options, expected, column_of):
    column = column_of([cell, "1970-01-02"], **options)
    seconds = (datetime(*expected) - datetime(1970, 1, 1)).total_seconds()
    assert column.kind == "date"
    np.testing.assert_allclose(column.values * 86400, [seconds, 86400], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["7", "1.234"], "'1.234' in row 3 of table.csv, column 'v', .* set decimal"),
        (["1,234", "7"], "'1,234' in row 2 .* set decimal"),
        (["0.5", "0,5", "1.234"], "'1.234' in row 4 .* set decimal"),
        (["01/02/2024", "03/04/2024"], "row 2 .* set day_first"),
        (["1", "about 2", "3"], "'about 2' in row 3 .* not a number"),
        (["1 kg", "2 kg", "3 lb"], "'3 lb' in row 4 .* not a number in kg"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], "row 4 .* not a date"),
        (["not taken"] * 20 + [f"{n}.5" for n in range(10)], "'not taken' in row 2 .* missing"),
    ],
)
def test_doubtful_cells_are_refused(cells, message, column_of):
    with pytest.raises(FedgaugeError, match=message):
        column_of(cells)


@pytest.mark.parametrize(
    ("cells", "options", "labels"),
    [
        (["1st", "1st", "2nd"], {}, ("1st", "2nd")),
        (["none", "-", "+", "NA"], {}, ("+", "-", "none")),
        (["aa", "Aa", "aa", "b"], {}, ("aa", "b")),
        (["aa", "Aa", "aa", "b"], {"match_case": True}, ("Aa", "aa", "b")),
        (["0", "1", "2", ">2"], {}, ("0", "1", "2", ">2")),
        (["2", "1", "3+"], {}, ("1", "2", "3+")),
        (["10001", "00501", "94110"], {}, ("00501", "10001", "94110")),
        (["1.2.10", "1.2.9"], {}, ("1.2.9", "1.2.10")),
    ],
)
def test_categories(cells, options, labels, column_of):
    assert column_of(cells, **options).labels == labels


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["007", "7", "1.10", "1.1"], {"007", "7", "1.10", "1.1"}),
        (["NA", "EU", "NA", "?"], {"NA", "EU"}),
        (["1", "2.0", "2", "NA"], {"1", "2"}),
    ],
)
def test_client_ids_are_text(ids, expected, frame, save, load):
    path = save(frame.assign(site=ids * 15).to_csv(index=False))
    assert set(load(path).clients) == expected


def test_a_frames_types_are_kept(frame, read, save):
    long_ids = [2**60, 2**60 + 1, None] * 20
    frame = frame.assign(
        site=pd.array(long_ids, "Int64"),
        age=pd.Categorical([1, 2] * 30),
        cost=[1.5, "2.5", None] * 20,
        colour=pd.to_timedelta(frame.age, "min"),
        visit=frame.visit.dt.tz_localize("Asia/Tokyo"),
    )
    table = read(frame.set_index("site"))
    age, colour, cost, visit = table.features
    assert table.clients.labels == (str(2**60), str(2**60 + 1))
    assert age.labels == ("1", "2")
    assert colour.values[0] == frame.colour[0].total_seconds()
    assert cost.values[:2].tolist() == [1.5, 2.5]
    assert visit.values[0] * 86400 == pytest.approx(frame.visit[0].timestamp(), abs=1e-3)
    assert (
        read(save(frame.drop(columns="cost").to_parquet())).clients.labels == table.clients.labels
    )


@pytest.mark.parametrize(
    ("values", "task", "classes"),
    [
        ([10, 2, -1], None, ("-1", "2", "10")),
        ([0.5, 1.5], None, ("0.5", "1.5")),
        ([True, False], None, ("false", "true")),
        ([0.5, 1.5, 2.5], None, ()),
        (range(12), None, ()),
        (range(12), "classification", tuple(map(str, range(12)))),
        ([0, 1], "regression", ()),
        (["1", "2", "3+"], None, ("1", "2", "3+")),
        (["1", "2", "other"], "classification", ("1", "2", "other")),
        (["2.1", "2.10", "2.2"], "classification", ("2.1", "2.2", "2.10")),
        (["1", "1.0", "2"], None, ("1", "2")),
    ],
)
def test_the_task(values, task, classes, frame, load):
    federation = load(frame.assign(outcome=np.resize(values, 60)), task=task)
    assert federation.class_names == classes
    assert federation.task == ("classification" if classes else "regression")
    assert federation.origin.notes[0].startswith(federation.task)


@pytest.mark.parametrize(
    ("others", "options", "is_class"),
    [
        (["EU", "SA"], {}, True),
        (["yes", "no"], {}, False),
        (["EMEA", "APAC"], {"keep": "outcome"}, True),
    ],
)
def test_na_among_classes_is_reported(others, options, is_class, frame, load):
    federation = load(frame.assign(outcome=np.repeat([*others, "NA"], 20)), **options)
    assert ("NA" in federation.class_names, federation.rows) == (is_class, 60 if is_class else 40)
    assert "'NA' in the target" in federation.origin.warnings[0]


def test_rows_that_agree_by_chance_are_no_duplicates(load):
    random = np.random.default_rng(3)
    columns = {name: random.integers(3, size=400) for name in ("site", "outcome", "u", "v")}
    assert load(pd.DataFrame(columns)).origin.warnings == ()
    people = pd.DataFrame(columns).assign(weight=random.normal(size=400))[:30]
    [warning] = load(pd.concat([people] * 20)).origin.warnings
    assert warning.startswith("duplicates of an earlier row: 570 rows")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"client": None}, "set client to the column"),
        ({"client": "outcome"}, "both the target and the client"),
        ({"drop": "outcome"}, "is the target"),
        ({"drop": ["agee"]}, "did you mean 'age'"),
        ({"drop": ["age", "cost", "colour", "visit"]}, "no column is left"),
        ({"task": "regression"}, "column 'outcome', is not a number"),
        ({"target": "visit"}, "holds dates"),
        ({"time": "colour"}, "column 'colour', is not a date"),
        ({"split": "colour"}, "write train, validation or test"),
        ({"validation_share": 0.5, "test_share": 0.5}, "no training rows"),
        ({"unseen_clients": 3}, "takes all 3 clients"),
        ({"unseen_clients": ["Berne"]}, "did you mean 'Bern'"),
        ({"decimal": ";"}, "decimal must be"),
    ],
)
def test_bad_options(options, message, frame, load):
    with pytest.raises(FedgaugeError, match=message):
        load(frame, **options)


def test_ids_and_client_copies_are_left_out_but_predictors_stay(frame, read):
    random, rows = np.random.default_rng(1), np.arange(60)
    frame = frame.assign(
        counter=random.permutation(60) + 100,
        patient_id=rows // 3 * 7,
        code=[f"P{row:x}" for row in rows * 31],
        site_name=frame.site + " hospital",
        site_code=rows % 3 + 1,
        altitude=np.array([408, 540, 675])[rows % 3],
        region=np.array(["east", "west", "east"])[rows % 3],
        income=random.choice(90_000, 60, replace=False),
    )
    table = read(frame)
    kept = ["age", "altitude", "colour", "cost", "income", "region", "visit"]
    assert [column.name for column in table.features] == kept
    assert len(table.origin.warnings) == 5
    assert "'site_name', which copies the client" in table.origin.warnings[-1]
    assert "counter" in [column.name for column in read(frame, keep=("counter",)).features]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_only_features_that_give_away_the_target_are_flagged(task, load):
    random = np.random.default_rng(2)
    cause = random.normal(size=400)
    value = cause + random.normal(size=400)
    frame = pd.DataFrame(random.normal(size=(400, 10))).assign(
        site=random.integers(4, size=400),
        outcome=value > 0 if task == "classification" else value,
        cause=cause,
        cubed=value**3,
        band=[f"b{int(band) * 7 % 31}" for band in np.floor(value * 3)],
    )
    flagged = [w.split("'")[1] for w in load(frame).origin.warnings if "give away" in w]
    assert flagged == ["band", "cubed"]


def test_month_names_are_english_whatever_the_machines_language(column_of, monkeypatch):
    german = ["", *re.findall("...", "JanFebMärAprMaiJunJulAugSepOktNovDez")]
    monkeypatch.setattr("calendar.month_abbr", german)
    monkeypatch.setattr("_strptime._getlang", lambda: ("de_DE", "UTF-8"))
    column = column_of(["1 Mar 1970", "2 May 70", "Dec 31, 1969"] * 2)
    assert column.values[:3].tolist() == [59, 121, -1]
