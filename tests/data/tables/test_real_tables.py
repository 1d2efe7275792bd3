"""Published tables load untouched. Row and client counts are those of their documentation."""

import pytest

from fedgauge.data.tables import table


def sizes(federation):
    return sum(split.sizes for split in federation.parts.values()).tolist()


@pytest.mark.parametrize(
    ("name", "options", "classes"),
    [
        ("heart.csv", {"client": "hospital", "target": "disease"}, 2),
        ("heart-disease", {"target": "column_14"}, 5),
    ],
)
def test_heart_disease(name, options, classes, real_data):
    federation = table(real_data / "tables" / name, **options)
    assert sorted(sizes(federation)) == [123, 200, 294, 303]
    assert len(federation.class_names) == classes
    assert not any("give away" in w or "left out" in w for w in federation.origin.warnings)


@pytest.mark.parametrize("time", [None, "test_time"])
def test_parkinsons(time, real_data):
    path = real_data / "tables" / "parkinsons_updrs.data"
    federation = table(path, client="subject#", target="total_UPDRS", time=time)
    assert (federation.task, federation.rows, len(federation.clients)) == ("regression", 5875, 42)
    [warning] = federation.origin.warnings
    assert "'motor_UPDRS' may give away" in warning


def test_radon(real_data):
    federation = table(real_data / "tables" / "radon.csv", client="county", target="log.radon")
    assert (federation.rows, len(federation.clients), min(sizes(federation))) == (919, 85, 1)
    assert "numbers: 'basement', 'uranium'" in federation.origin.notes
    assert federation.input_shape == (2,)
