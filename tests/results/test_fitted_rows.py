"""Rows that the models were fitted on are recognized, and new ones that equal them are not."""

import numpy as np
import pandas as pd
import pytest
from study_cases import table

import fedgauge as fg
from fedgauge.data.tables.encoding.new_rows import transform
from fedgauge.data.tables.encoding.preprocessing import Preprocessing
from fedgauge.results.fitted_rows import FittedRows


def counter(source):
    federation = fg.data.table(source, client="site", target="y", validation_share=0, test_share=0)
    fitted = Preprocessing.from_json(federation.origin.preprocessing)
    return lambda given: FittedRows.of(federation).count_among(transform(fitted, given), fitted)


def categories(seed, columns, rows=600):
    rng = np.random.default_rng(seed)
    drawn = {f"x{at}": rng.choice(list("abc"), rows, p=[0.6, 0.3, 0.1]) for at in range(columns)}
    return pd.DataFrame({**drawn, "site": rng.integers(4, size=rows), "y": rng.normal(size=rows)})


def test_some_rows_in_another_order_and_spelling_are_found_among_new_ones(tmp_path):
    old, new = (table(seed=seed).round(4).assign(kind=["Red", "Blue"] * 90) for seed in (0, 1))
    count = counter(old)
    given = pd.concat([new, old.sample(3, random_state=0)]).drop(columns="y")
    given["kind"], given["site"] = given["kind"].str.upper(), given["site"].str.title()
    given.iloc[::-1, ::-1].to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    assert [count(each) for each in (tmp_path / "new.csv", new, old[:1], old)] == [3, 0, 1, 180]


@pytest.mark.parametrize("columns", [1, 3, 6, 12])
def test_new_rows_that_match_by_chance_raise_no_alarm(columns):
    count = counter(old := categories(0, columns))
    assert [count(categories(n, columns, n)) for n in (1, 30, 600, 5000)] == [0] * 4
    assert count(old[::-1]) == 600


def test_the_same_design_with_new_outcomes_raises_no_alarm_but_the_same_file_does(tmp_path):
    site, dose = np.divmod(np.arange(60), 10)
    for seed in (0, 1):
        y = np.random.default_rng(seed).normal(size=60)
        frame = pd.DataFrame({"site": site, "dose": dose / 3, "squared": dose**2, "y": y})
        frame.to_csv(tmp_path / f"{seed}.csv", index=False)
    count = counter(tmp_path / "0.csv")
    assert (count(tmp_path / "0.csv"), count(tmp_path / "1.csv")) == (60, 0)
