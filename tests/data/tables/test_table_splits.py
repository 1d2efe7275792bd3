import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

import fedgauge as fg
from fedgauge.data.splitting.parts import PARTS, TEST, TRAIN, UNUSED, VALIDATION
from fedgauge.data.tables.assignment import assign
from fedgauge.data.tables.client_table import Assignment
from fedgauge.data.transforms.rebuild import merge_into_training


def of_sizes(sizes, **columns):
    rows = sum(sizes)
    sites = np.repeat(np.arange(len(sizes)), sizes)
    basis = {"site": sites, "x": np.sqrt(np.arange(rows)), "outcome": np.arange(rows) % 2}
    return pd.DataFrame(basis | columns)


def test_small_clients_train_first_then_test_then_validate(load):
    federation = load(of_sizes([1, 2, 3, 4, 10, 100]))
    assert federation.train.sizes.tolist() == [1, 1, 1, 2, 6, 60]
    assert federation.validation.sizes.tolist() == [0, 0, 1, 1, 2, 20]
    assert federation.test.sizes.tolist() == [0, 1, 1, 1, 2, 20]
    assert "no test rows for 1 client: '0'" in federation.origin.warnings
    assert load(of_sizes([1, 10]), validation_share=0, test_share=0).train.sizes.tolist() == [1, 10]


def test_each_part_has_its_clients_label_mix(read):
    labels = np.repeat([0, 1, 0, 1, 2, 2], [90, 10, 10, 15, 25, 5])
    table = read(of_sizes([100, 50, 5], outcome=labels))
    for seed in range(5):
        test = table.federation(assign(table, seed=seed)).federation.test
        assert [np.bincount(y).tolist() for _, y in test.values()] == [
            [18, 2],
            [2, 3, 5],
            [0, 0, 1],
        ]


def test_every_row_is_equally_likely_to_be_tested(read):
    table = read(of_sizes([10], outcome=[0] * 6 + [1] * 3 + [2]))
    tested = np.mean([assign(table, seed=seed).parts == TEST for seed in range(600)], axis=0)
    np.testing.assert_allclose(tested, 0.2, atol=0.07)


def test_a_clients_split_does_not_depend_on_the_others(frame, read):
    others = (frame.site != "Bern").to_numpy()
    np.testing.assert_array_equal(
        assign(read(frame)).parts[others], assign(read(frame[others])).parts
    )


def test_later_rows_are_tested_and_equal_times_stay_together(read):
    frame = of_sizes([50, 70], day=np.random.default_rng(0).integers(25, size=120))
    frame["part"] = assign(read(frame, time="day")).parts
    for _, own in frame.groupby("site"):
        days = own.groupby("part").day
        assert days.max()[TRAIN] < days.min()[VALIDATION]
        assert days.max()[VALIDATION] < days.min()[TEST]
        assert (own.part == TEST).mean() == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize(
    ("options", "accuracy"),
    [
        ({"drop": "case"}, 1.0),
        ({"group": "case"}, 0.5),
        ({"time": "case", "drop": "case"}, 0.5),
        ({"time": "case", "group": "case", "drop": "case"}, 0.5),
    ],
)
def test_copies_of_a_row_leak_unless_kept_together(options, accuracy, load):
    random = np.random.default_rng(0)
    frame = of_sizes([500, 500], outcome=random.integers(2, size=1000), case=np.arange(1000))
    federation = load(frame.loc[frame.index.repeat(5)], **options)
    warning = federation.origin.warnings[0]
    assert warning.startswith("duplicates of an earlier row: 4,000 rows")
    memorizer = KNeighborsClassifier(1).fit(federation.train.x, federation.train.y)
    assert memorizer.score(federation.test.x, federation.test.y) == pytest.approx(accuracy, abs=0.1)


def test_groups_that_span_clients_are_reported(load):
    federation = load(of_sizes([40, 40], person=np.arange(80) % 40), group="person")
    assert "has values in several clients" in federation.origin.warnings[-1]


def test_a_split_column_is_followed(read):
    table = read(of_sizes([8], part=["Train", "val", "TEST", ""] * 2), split="part")
    assert assign(table).parts.tolist() == [TRAIN, VALIDATION, TEST] * 2
    assert table.origin.dropped == {"missing split": 2}
    parts = assign(read(of_sizes([15], part=["train"] * 10 + ["test"] * 5), split="part")).parts
    assert np.bincount(parts[:10]).tolist() == [8, 2]
    assert (parts[10:] == TEST).all()


@pytest.mark.parametrize(("unseen", "count"), [(3, 3), (0.2, 2), (0.01, 1), (["4", "7"], 2)])
def test_unseen_clients(unseen, count, load):
    federation = load(of_sizes([5] * 10), unseen_clients=unseen)
    assert (len(federation.clients), len(federation.unseen.clients)) == (10 - count, count)
    assert federation.rows == 50


def test_each_split_row_is_traced_to_its_table_row(frame, read):
    table = read(frame, target="cost")
    parts = np.resize([TRAIN, TEST, UNUSED, VALIDATION, TRAIN], 60)
    prepared = table.federation(Assignment(parts, unseen=("Bern",)))
    seen = prepared.federation
    assert (seen.rows, seen.origin.dropped) == (48, {"in no part of the split": 12})
    for federation in (seen, seen.unseen):
        for part, split in federation.parts.items():
            own = frame[(parts == PARTS[part]) & frame.site.isin(split.clients)]
            source = own.sort_values("site", kind="stable")
            assert source.site.tolist() == np.repeat(split.clients, split.sizes).tolist()
            np.testing.assert_allclose(
                federation.target_scale.restore(split.y), source.cost, rtol=1e-6
            )


def test_groups_and_times_follow_their_rows_through_every_change(load):
    frame = of_sizes([30, 30, 30]).assign(person=np.arange(90) // 3, day=np.arange(90.0))
    federation = load(frame, group="person", time="day")
    changed = [
        federation,
        merge_into_training(federation, "validation", "test"),
        fg.data.pool_targets(federation),
        fg.data.swap_targets(federation, share=0.5),
        fg.data.add_drift(federation, phases=2, rounds_per_phase=1),
        fg.data.repartition(federation, partition="iid", clients=2),
    ]
    for split in (split for each in changed for split in each.parts.values()):
        rows = split.times.astype(int)
        np.testing.assert_array_equal(split.units, rows // 3)
        np.testing.assert_array_equal(split.x, changed[1].train.x[rows])


@pytest.mark.parametrize(
    ("role", "message"), [("group", "both training and test"), ("time", "lies before much")]
)
def test_a_given_split_that_ignores_dependence_gets_a_warning(load, role, message):
    frame = of_sizes([12, 12]).assign(visit=np.arange(24) % 12 // 2 * 1.5)
    for parts, is_torn in ((["train", "test"], True), (["train"] * 8 + ["test"] * 4, False)):
        federation = load(frame.assign(part=np.resize(parts, 24)), split="part", **{role: "visit"})
        assert any(message in each for each in federation.origin.warnings) == is_torn


@pytest.mark.parametrize(
    ("delay", "roles", "cause"),
    [(0, {}, None), (20, {}, "end at different times"), (0, {"group": "person"}, "kept whole")],
)
def test_a_drawn_split_that_trains_on_the_tested_period_gets_a_warning(load, delay, roles, cause):
    rows = np.arange(150)
    frame = of_sizes([50] * 3).assign(person=rows // 10, day=1.5 * (rows % 10 + rows // 50 * delay))
    found = [w for w in load(frame, time="day", **roles).origin.warnings if "lies before" in w]
    assert [cause in each for each in found] == [True] * bool(cause)


def test_a_client_without_usable_rows_is_named(load):
    federation = load(of_sizes([4, 2], outcome=[0, 1, 0, 1, None, None]))
    assert federation.clients == ("0",)
    assert "left out clients without a usable row: '1'" in federation.origin.warnings
