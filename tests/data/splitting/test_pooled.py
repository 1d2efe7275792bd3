import subprocess
import sys

import numpy as np
import pytest
from data_cases import rows_of

import fedgauge as fg

ROW_NUMBERS = np.arange(3_000.0)[:, None]
LABELS = np.random.default_rng(0).integers(10, size=3_000)


def test_every_row_lands_in_one_part_of_one_client_with_its_label():
    federation = fg.data.federate(
        ROW_NUMBERS, LABELS, partition="dirichlet", clients=12, unseen_clients=3
    )
    assert federation.clients == tuple(map(str, range(12)))
    assert federation.unseen.clients == ("12", "13", "14")
    x, y = map(np.concatenate, zip(rows_of(federation), rows_of(federation.unseen), strict=True))
    np.testing.assert_array_equal(np.sort(x[:, 0]), ROW_NUMBERS[:, 0])
    np.testing.assert_array_equal(y, LABELS[x[:, 0].astype(int)])


def test_held_out_rows_follow_the_clients_own_mix():
    federation = fg.data.federate(
        ROW_NUMBERS, LABELS, partition="dirichlet", concentration=0.05, validation_share=0.1
    )
    for client in federation.clients:
        own = np.bincount(rows_of(federation, client)[1], minlength=10)
        for split, share in ((federation.validation, 0.1), (federation.test, 0.2)):
            assert abs(len(split[client][1]) - share * own.sum()) <= 0.5
            assert np.abs(np.bincount(split[client][1], minlength=10) - share * own).max() < 2


def test_tiny_clients_fill_training_then_test_then_validation():
    federation = fg.data.federate(np.arange(6.0), [0, 1, 1, 0, 1, 0], ids=list("abbccc"))
    assert federation.clients == ("a", "b", "c")
    sizes = [split.sizes.tolist() for split in federation.parts.values()]
    assert sizes == [[1, 1, 1], [0, 0, 1], [0, 1, 1]]


def test_rows_read_equal_rows_used_plus_rows_dropped():
    given = [np.arange(1_000), np.arange(1_000, 1_500)]
    federation = fg.data.federate(ROW_NUMBERS, LABELS, partition=given, max_train_rows=400)
    assert federation.train.sizes.tolist() == [400, 300]
    assert federation.origin.dropped == {"in no client": 1_500, "beyond max_train_rows": 200}
    assert federation.rows == 1_300


def test_the_origin_tells_what_the_partition_really_gave():
    settings = {"clients": 50, "concentration": 0.05, "min_size": 30}
    moved = fg.partition.dirichlet(LABELS, **settings).moved
    notes = fg.data.federate(ROW_NUMBERS, LABELS, partition="dirichlet", **settings).origin.notes
    assert f"{moved} rows were moved to meet min_size 30." in notes
    paired = fg.data.federate(ROW_NUMBERS, LABELS, partition="classes_per_client", clients=20)
    assert paired.origin.notes[-1].endswith("and 2 of the 10 classes.")


def test_unseen_clients_are_not_the_end_of_a_sorted_partition():
    settings = {"partition": "sorted_share", "sorted_share": 1, "clients": 40, "unseen_clients": 10}
    federation = fg.data.federate(ROW_NUMBERS, LABELS, **settings)
    assert len(np.unique(federation.unseen.train.y)) > 4


def test_repartitioning_keeps_every_row_in_its_part():
    mixed = fg.data.federate(ROW_NUMBERS, np.arange(3_000) % 10, clients=3)
    by_class = fg.data.repartition(mixed, partition="sorted_share", sorted_share=1, clients=10)
    for part, split in by_class.parts.items():
        assert sorted(split.x[:, 0]) == sorted(mixed.parts[part].x[:, 0])
        assert [set(x[:, 0] % 10) | set(y) for x, y in split.values()] == [{n} for n in range(10)]
    with pytest.raises(fg.FedgaugeError, match="gets no training rows"):
        fg.data.repartition(mixed, clients=3_000)


def test_a_real_target_is_binned_openly_or_refused():
    settings = {"task": "regression", "partition": "shards", "shards_per_client": 1, "clients": 3}
    prices = np.arange(3_000)
    with pytest.raises(fg.FedgaugeError, match="regression; set bins"):
        fg.data.federate(ROW_NUMBERS, prices, **settings)
    federation = fg.data.federate(ROW_NUMBERS, prices, bins=3, **settings)
    assert "3 quantile bins" in federation.origin.notes[0]
    assert [np.ptp(rows_of(federation, client)[1]) for client in "012"] == [999] * 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"concentration": 0.1}, "concentration does not apply to partition 'iid'.*'dirichlet'"),
        ({"concentraton": 0.1}, "did you mean 'concentration'"),
        ({"partition": "dirichlit"}, "did you mean 'dirichlet'"),
        ({"partition": "natural"}, "needs a client id"),
        ({"partition": "sorted_share"}, "needs sorted_share"),
        ({"partition": "shards", "bins": 4}, "only to regression"),
        ({"ids": LABELS, "clients": 3}, "clients does not apply to partition 'natural'"),
        ({"ids": LABELS[:5]}, "5 client ids for 3,000 rows"),
        ({"ids": LABELS, "unseen_clients": 10}, "one must train"),
        ({"validation_share": 0.5, "test_share": 0.5}, "no training rows"),
        ({"partition": np.array([[0, 1], [1, 2]])}, "row 1 2 times"),
        ({"partition": [[0, -1]]}, "row -1"),
        ({"partition": [[0], []]}, "client '1' no rows"),
        ({"partition": [LABELS == 1]}, "whole row indices"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(fg.FedgaugeError, match=message):
        fg.data.federate(ROW_NUMBERS, LABELS, **settings)


def test_bad_arrays_are_named():
    with pytest.raises(fg.FedgaugeError, match=r"^the rows have 3000 inputs but 5 targets"):
        fg.data.federate(ROW_NUMBERS, LABELS[:5])


def test_importing_the_sources_loads_no_heavy_library():
    heavy = {"torch", "sklearn", "scipy", "pandas", "pooch", "datasets"}
    code = f"import sys, fedgauge.data; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
