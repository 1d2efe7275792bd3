"""Codes and slips never ruin a column silently, and honest long tails are left alone."""

import numpy as np
import pandas as pd
import pytest

from fedgauge.data.tables.encoding.new_rows import transform
from fedgauge.data.tables.encoding.preprocessing import Preprocessing

ROWS = 300


@pytest.fixture
def survey():
    random = np.random.default_rng(0)
    columns = {
        "site": np.resize(["a", "b"], ROWS),
        "age": random.integers(20, 80, ROWS),
        "rating": random.integers(1, 6, ROWS),
        "smoker": random.integers(2, size=ROWS),
        "fever": random.normal(37, 0.5, ROWS).round(1),
        "visit": (np.datetime64("2020-01-01") + random.integers(900, size=ROWS)).astype(str),
        "outcome": random.normal(50, 10, ROWS),
    }
    return pd.DataFrame(columns)


def with_cells(frame, column, cells):
    return frame.assign(**{column: [*cells, *frame[column][len(cells) :]]})


@pytest.mark.parametrize(
    ("column", "cells", "options"),
    [
        ("age", [9999], {}),
        ("age", [999] * 280, {}),
        ("age", [998, 999, -999], {}),
        ("rating", [99], {}),
        ("fever", [99.9, -9], {}),
        ("visit", ["9999-12-31"] * 40, {}),
        ("visit", ["1900-01-01", "0001-01-01"], {}),
        ("visit", ["9999-12-31 23:59:59"], {"time": "visit"}),
        ("outcome", [-999] * 4, {}),
    ],
)
def test_far_codes_are_read_as_empty_cells(column, cells, options, survey, load):
    federation = load(with_cells(survey, column, cells), **options)
    emptied = load(with_cells(survey, column, [None] * len(cells)), **options)
    assert federation.fingerprint == emptied.fingerprint
    [warning] = federation.origin.warnings
    assert f"row 1 of the DataFrame, column {column!r}, looks like a code" in warning


@pytest.mark.parametrize(
    ("column", "cells", "roles"),
    [
        ("age", [1985], {}),
        ("age", [-9], {}),
        ("age", [99] * 9, {}),
        ("age", [2**31 - 1] * 200, {}),
        ("age", [9999], {"keep": ("age",)}),
        ("rating", [8, 9] * 10, {}),
        ("rating", [-1], {}),
        ("fever", [0] * 30, {}),
        ("outcome", [5000], {}),
        ("smoker", [-9] * 5, {"target": "smoker"}),
    ],
)
def test_doubtful_values_stay_with_a_warning(column, cells, roles, survey, read):
    table = read(with_cells(survey, column, cells), **roles)
    assert len(table) == ROWS
    assert all(feature.present.all() for feature in table.features)
    [warning] = table.origin.warnings
    assert f"row 1 of the DataFrame, column {column!r}, lies apart" in warning


def test_honest_columns_are_neither_changed_nor_reported(survey, read):
    random = np.random.default_rng(1)
    honest = {
        "income": random.lognormal(10, 1.5, ROWS).round(),
        "pool": (random.random(ROWS) < 0.03) * random.integers(100, 800, ROWS),
        "falls": [0] * (ROWS - 5) + [1, 1, 1, 2, 9],
        "price": [99, 999, 9999] * 10 + [*random.integers(5, 9000, ROWS - 30)],
        "term": random.choice([2, 4, 6, 8], ROWS),
        "digit": random.integers(10, size=ROWS),
        "oxygen": 100 - random.poisson(2, ROWS),
        "fahrenheit": [97, 98, 99] * 60 + [100] * (ROWS - 181) + [101],
        "sign": random.integers(-1, 2, ROWS),
    }
    table = read(survey.assign(**honest))
    assert table.origin.warnings == ()
    read_back = {column.name: column.values for column in table.features}
    for name, values in honest.items():
        np.testing.assert_array_equal(read_back[name], values)


@pytest.mark.parametrize(
    ("column", "cell", "is_missing"),
    [("age", 999, True), ("visit", "9999-12-31", True), ("age", 1985, False), ("age", -9, False)],
)
def test_new_rows_are_judged_by_the_training_rows(column, cell, is_missing, survey, load):
    fitted = Preprocessing.from_json(load(survey).origin.preprocessing)
    rows = transform(fitted, with_cells(survey[:1], column, [cell]))
    assert (rows.x[0, fitted.input_names.index(column)] == 0) == is_missing
    [warning] = rows.origin.warnings
    assert f"column {column!r}" in warning


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ([0, 1] * 1500 + [400, 999, 1000], {}),
        ([20, 30, 40] * 1000 + [9999], {"keep": ["v"]}),
        ([None] * 3000 + [85, 90, 95, 99] * 3, {}),
        (["290 K", "300 K", "310 K"] * 9, {}),
    ],
    ids=["long tail", "kept", "mostly missing", "kelvin"],
)
def test_a_training_row_gives_the_same_inputs_as_a_new_row(cells, options, load):
    outcome = np.resize(["ill", "well"], len(cells))
    frame = pd.DataFrame({"site": "a", "v": cells, "outcome": outcome})
    federation = load(frame, validation_share=0, test_share=0, **options)
    rows = transform(Preprocessing.from_json(federation.origin.preprocessing), frame)
    np.testing.assert_array_equal(rows.x, federation.train.x)
    assert rows.origin.warnings == ()


def test_a_unit_that_looks_like_a_multiple_may_be_left_out_of_new_rows(survey, load):
    kelvin = survey.assign(fever=survey["fever"].astype(str) + " K")
    fitted = Preprocessing.from_json(load(kelvin).origin.preprocessing)
    np.testing.assert_array_equal(transform(fitted, survey).x, transform(fitted, kelvin).x)
