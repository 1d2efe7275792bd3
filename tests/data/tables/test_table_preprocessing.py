import json

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fedgauge import FedgaugeError
from fedgauge.data.splitting.parts import TRAIN
from fedgauge.data.tables.assignment import assign
from fedgauge.data.tables.encoding.new_rows import transform
from fedgauge.data.tables.encoding.preprocessing import Preprocessing
from fedgauge.data.tables.options import Dialect


@pytest.fixture
def prepare(read):
    def prepare(source, *dialect, **roles):
        table = read(source, *dialect, **roles)
        return table.federation(assign(table))

    return prepare


def test_inputs_match_scikit_learn(frame, prepare):
    frame.loc[::7, "cost"] = np.nan
    prepared = prepare(frame, drop=("visit",))
    columns = make_column_transformer(
        ("passthrough", ["age"]),
        (OneHotEncoder(sparse_output=False), ["colour"]),
        (SimpleImputer(add_indicator=True), ["cost"]),
    )
    oracle = make_pipeline(columns, StandardScaler()).fit(frame.iloc[prepared.rows["train"]])
    for part, split in prepared.federation.parts.items():
        assert split.x.dtype == np.float32
        np.testing.assert_allclose(
            split.x, oracle.transform(frame.iloc[prepared.rows[part]]), atol=1e-6
        )
    assert prepared.preprocessing.input_names[3:] == ["colour is red", "cost", "cost is missing"]


def test_only_the_training_rows_of_training_clients_are_fitted(frame, read):
    table = read(frame, target="cost")
    assignment = assign(table, unseen=["Bern"])
    before = table.federation(assignment)
    fitted = (assignment.parts == TRAIN) & (frame.site != "Bern")
    frame.loc[~fitted, ["age", "cost", "colour"]] = [10**6, -5.0, "violet"]
    after = read(frame, target="cost").federation(assignment)
    assert after.preprocessing == before.preprocessing
    np.testing.assert_array_equal(after.federation.train.x, before.federation.train.x)
    scale = after.federation.target_scale
    assert (scale.mean, scale.scale) == pytest.approx(
        (frame.cost[fitted].mean(), frame.cost[fitted].std(ddof=0))
    )


def test_many_categories_give_a_bounded_number_of_bounded_inputs(frame, prepare):
    frame = frame.sample(3000, replace=True, random_state=0)
    prepared = prepare(frame.assign(colour=[f"c{row % 400}" for row in range(3000)]))
    assert prepared.federation.input_shape == (103,)
    assert np.abs(prepared.federation.train.x).max() <= 10
    assert any("only the 100 commonest" in note for note in prepared.federation.origin.notes)


@pytest.mark.parametrize("target", ["outcome", "cost"])
def test_stored_preprocessing_repeats_the_inputs_exactly(target, frame, prepare, save):
    frame.loc[::5, ["colour", "visit"]] = None
    prepared = prepare(frame, target=target, categorical=("age",))
    stored = json.dumps(prepared.preprocessing.to_json(), allow_nan=False)
    fitted = Preprocessing.from_json(json.loads(stored))
    assert fitted == prepared.preprocessing
    new = frame.drop(columns=target).assign(site=frame.site.str.upper(), age=frame.age + 0.0)
    text = new.rename(columns=str.title).to_csv(sep=";", decimal=",", date_format="%d.%m.%Y")
    rows = transform(fitted, save(("New visits\n" + text).encode("utf-16")))
    assert rows.clients == frame.site.tolist()
    assert rows.lines.tolist() == list(range(3, 63))
    for part, split in prepared.federation.parts.items():
        np.testing.assert_array_equal(rows.x[prepared.rows[part]], split.x)


def test_one_new_row_is_read_by_the_first_tables_conventions(frame, prepare, save):
    text = frame.to_csv(index=False, sep=";", decimal=",", date_format="%m/%d/%Y")
    fitted = prepare(save(text)).preprocessing
    plain = transform(fitted, save("visit,age,cost,colour\n2024-01-02,30,1234,red"))
    path = save("visit;age;cost;colour\n01/02/2024;30;1.234;RED")
    np.testing.assert_array_equal(transform(fitted, path).x, plain.x)
    assert transform(fitted, path, Dialect(day_first=True)).x[0, -1] > plain.x[0, -1]
    assert plain.clients == [None]


def test_a_stored_unit_may_include_its_multiple(frame, prepare):
    stored = prepare(frame).preprocessing.to_json()
    stored["encoders"][0] |= {"unit": "$K", "mean": 2.0, "scale": 0.5}
    rows = transform(Preprocessing.from_json(stored), frame[:2].assign(age=["$3K", "$500"]))
    assert rows.x[:, 0].tolist() == [2, -3]


def test_a_new_file_without_header_or_target(frame, prepare, save):
    path = save(frame.to_csv(index=False, header=False))
    prepared = prepare(path, client="column_1", target="column_6")
    rows = transform(
        prepared.preprocessing, save(frame.iloc[:, :5].to_csv(index=False, header=False))
    )
    np.testing.assert_array_equal(rows.x[prepared.rows["test"]], prepared.federation.test.x)


def test_unknown_categories_set_no_indicator_and_gaps_get_the_mean(frame, prepare):
    prepared = prepare(frame)
    rows = transform(prepared.preprocessing, frame[:1].assign(colour="pink", age=None, site="Chur"))
    np.testing.assert_array_equal(rows.x[0, 1:4], prepared.federation.train.x[:, 1:4].min(axis=0))
    assert (rows.x[0, 0], rows.clients) == (0, ["Chur"])
    assert "'pink' in row 1 of the DataFrame, column 'colour'" in rows.origin.warnings[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="age"), "lacks columns that the models need: 'age'"),
        (lambda f: f.assign(age="old"), "'old' in row 1 .* not a number"),
        (lambda f: f.assign(visit=45000), "not a date"),
        (lambda f: f.assign(cost="12%"), "without a unit"),
    ],
)
def test_new_rows_that_do_not_fit_are_refused(change, message, frame, prepare):
    with pytest.raises(FedgaugeError, match=message):
        transform(prepare(frame).preprocessing, change(frame))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2}, "format 2"), ({"encoders": [{}]}, "damaged at 'encoders")],
)
def test_foreign_json_is_refused(change, message, frame, prepare):
    with pytest.raises(FedgaugeError, match=message):
        Preprocessing.from_json(prepare(frame).preprocessing.to_json() | change)


def test_wild_values_outside_the_training_rows_stay_finite(frame, load):
    frame = frame.assign(part=["test"] + ["train"] * 59, age=frame.age + 0.5)
    frame.loc[0, ["age", "cost"]] = 1e100
    test = load(frame, target="cost", split="part").test
    assert np.isfinite(test.x**2).all()
    assert np.isfinite(test.y**2).all()
