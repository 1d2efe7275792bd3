"""No row is scored by a choice that it helped to make."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from study_cases import table

from fedgauge.data.tables.loading import read_table
from fedgauge.data.tables.options import roles_and_dialect
from fedgauge.selection.folds import for_table

FRAME = table(5, 40).drop(index=range(1, 40)).reset_index(drop=True)
FRAME["y"] = FRAME.index + 0.5  # The target tells which row it is.


def folds(frame, **roles):
    read = read_table(frame, *roles_and_dialect(client="site", target="y", **roles))
    return [
        SimpleNamespace(
            choosing=f.choosing().gathered(),
            refitting=f.refitting().gathered(),
            tested=f.tested + 1,
        )
        for f in for_table(read, [0]).folds
    ]


def rows(federation, part):
    return set(federation.target_scale.restore(federation.parts[part].y).astype(int).tolist())


def test_every_row_is_tested_once_but_a_lone_one():
    tested = []
    for fold in folds(FRAME):
        chose = rows(fold.choosing, "train") | rows(fold.choosing, "validation")
        assert rows(fold.refitting, "train") == chose
        assert rows(fold.refitting, "test") == set(fold.tested) == set(FRAME.index) - chose
        tested += list(fold.tested)
    assert sorted(tested) == list(range(1, len(FRAME)))


def test_groups_stay_together():
    frame = FRAME.assign(person=[f"p{i // 4}" for i in FRAME.index + 3])
    for fold in folds(frame, group="person"):
        parts = [set(frame["person"][list(rows(fold.choosing, p))]) for p in fold.choosing.parts]
        assert sum(map(len, parts)) == frame["person"].nunique()


def test_in_time_order_the_future_never_trains():
    frame = FRAME.assign(day=np.random.default_rng(0).permutation(len(FRAME)) * 1.5)
    for fold in folds(frame, time="day"):
        days = [
            frame.loc[list(rows(fold.choosing, p))].groupby("site")["day"]
            for p in fold.choosing.parts
        ]
        for earlier, later in (days[:2], days[1:]):
            assert (later.min() - earlier.max()).dropna().gt(0).all()
        assert len(fold.tested) == pytest.approx(0.15 * 160, abs=1)


@pytest.mark.parametrize(
    ("rows", "roles", "asked", "tested"),
    [
        (60_000, {}, None, 2),
        (100_000, {}, None, 1),
        (100_000, {}, 3, 3),
        (100_000, {"group": "tens"}, None, 1),
        (100_000, {"group": "hundreds"}, None, 3),
        (100_000, {"time": "order"}, None, 2),
    ],
)
def test_a_large_table_stops_at_enough_test_rows(rows, roles, asked, tested):
    order = np.arange(rows)
    frame = pd.DataFrame({"site": order % 2, "y": order / 7, "x": order % 11, "order": order})
    frame = frame.assign(tens=order // 10, hundreds=order // 100)
    roles = {
        "client": "site",
        "target": "y",
        "drop": sorted({*frame.columns[3:]} - {*roles.values()}),
        **roles,
    }
    design = for_table(read_table(frame, *roles_and_dialect(**roles)), [0, 1], asked)
    assert design.folds_per_seed == tested
    assert len(design.tested) == rows * tested * (15 if "time" in roles else 20) // 100
    assert "time" not in roles or design.tested.min() == 70_000
    for seed in (0, 1):
        places = [fold.tested for fold in design.folds if fold.seeds == (seed,)]
        assert np.array_equal(np.sort(np.concatenate(places)), np.arange(len(design.tested)))
