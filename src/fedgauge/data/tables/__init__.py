"""Users' own tables as federations, in three steps: `reading`, `typing` and `encoding`.

`loading.read_table` takes the first two. The third is fitted anew for each split of the rows.
pandas and Arrow load only when a table is read.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fedgauge.data.federation import Federation, Task
from fedgauge.data.tables.options import roles_and_dialect

if TYPE_CHECKING:
    from fedgauge.data.tables.reading.sources import Source

__all__ = ["table"]


def table(
    source: "Source",
    *,
    client: str | None = None,
    target: str,
    drop: Sequence[str] = (),
    task: Task | None = None,
    split: str | None = None,
    time: str | None = None,
    group: str | None = None,
    validation_share: float = 0.2,
    test_share: float = 0.2,
    unseen_clients: float | Sequence[str] = 0,
    seed: int = 0,
    categorical: Sequence[str] = (),
    keep: Sequence[str] = (),
    names: Sequence[str] = (),
    missing: Sequence[str] = (),
    decimal: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    match_case: bool = False,
) -> Federation:
    """A federation from a table. Its `origin` says what was inferred, dropped and found suspect.

    Args:
        source: Delimited text, Parquet, xlsx, a folder with one file per client, or a DataFrame.
        client: The column that names each row's client. In a folder, the file names by default.
        target: The column to predict.
        drop: Columns that are not features.
        task: "classification" or "regression"; by default inferred from the target.
        split: A column of `train`, `validation` and `test`.
        time: A column of dates or numbers; each client's latest rows become its test rows.
        group: A column whose equal values stay in one part of a client's split.
        validation_share: The share of each client's rows for validation.
        test_share: The share of each client's rows for testing.
        unseen_clients: Those that join only after training: a count, a share below 1, or names.
        seed: Decides the split and the unseen clients.
        categorical: Columns to read as categories, although they look like numbers or dates.
        keep: Columns to use as they are, although they look like ids or seem to hold codes.
        names: Column names for files without a header; by default `column_1`, `column_2`, ...
        missing: More ways in which the table writes a missing value, such as "-999".
        decimal: "." or ",", for numbers such as 1,234 that the table leaves ambiguous.
        day_first: Whether 01/02/2024 is in February, where the table leaves that ambiguous.
        encoding: The encoding of text files; by default detected.
        sheet: The sheet of a workbook.
        match_case: Keep apart clients, classes and categories that differ only in letter case.
    """
    from fedgauge.data.tables.assignment import assign
    from fedgauge.data.tables.loading import read_table

    roles, dialect = roles_and_dialect(**locals())  # It picks its own options by name.
    rows = read_table(source, roles, dialect)
    assignment = assign(
        rows, validation=validation_share, test=test_share, unseen=unseen_clients, seed=seed
    )
    return rows.federation(assignment).federation
