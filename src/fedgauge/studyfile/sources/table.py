"""`source = "table"`: a user's own file or folder."""

from typing import Literal

from fedgauge.data.federation import Federation, Task
from fedgauge.data.tables import table
from fedgauge.studyfile.section import DataSection, StudyPath


class TableSource(DataSection):
    """The arguments of `fedgauge.data.table`, with `path` for its source."""

    source: Literal["table"] = "table"
    path: StudyPath
    client: str | None = None
    target: str
    drop: tuple[str, ...] = ()
    task: Task | None = None
    split: str | None = None
    time: str | None = None
    group: str | None = None
    validation_share: float = 0.2
    test_share: float = 0.2
    unseen_clients: int | float | tuple[str, ...] = 0
    seed: int = 0
    categorical: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    match_case: bool = False

    def load(self) -> Federation:
        return table(self.path, **self.model_dump(exclude={"source", "path"}))
