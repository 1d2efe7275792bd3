import numpy as np
import pandas as pd
import pytest

from fedgauge.data.tables import table
from fedgauge.data.tables.loading import read_table
from fedgauge.data.tables.options import Dialect, Roles


@pytest.fixture
def frame():
    """Sixty rows of three clients, with every type of column."""
    random, rows = np.random.default_rng(0), 60
    days = np.datetime64("2024-01-01") + random.integers(300, size=rows)
    return pd.DataFrame(
        {
            "site": np.resize(["Zürich", "Bern", "St. Gallen"], rows),
            "visit": pd.to_datetime(days),
            "age": random.integers(20, 70, rows),
            "cost": random.uniform(500, 9000, rows).round(2),
            "colour": random.choice(["red", "dark blue", "grün"], rows),
            "outcome": random.choice(["ill", "well"], rows),
        }
    )


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def load():
    return lambda source, **options: table(
        source, **{"client": "site", "target": "outcome"} | options
    )


@pytest.fixture
def read():
    def read(source, dialect=None, **roles):
        return read_table(source, Roles(**{"client": "site", "target": "outcome"} | roles), dialect)

    return read


@pytest.fixture
def column_of(save, read):
    """The typed column that these cells become in a file, optionally beside another column."""

    def column_of(cells, beside=None, separator=";", **dialect):
        rows = range(len(cells))
        columns = {"site": "a", "outcome": [f"c{row % 2}" for row in rows], "v": cells}
        text = pd.DataFrame(columns | {"w": beside or 0}).to_csv(index=False, sep=separator)
        return read(save(text), Dialect(**dialect)).features[0]

    return column_of
