"""`[data]` for the user's own files."""

from typing import Literal, Self

from pydantic import model_validator

from fedgauge import data
from fedgauge.data.federation import Task
from fedgauge.data.splitting.dealing import Partitioning
from fedgauge.errors import FedgaugeError
from fedgauge.studyfile.section import StudyPath
from fedgauge.studyfile.sources.base import PartitionedSource, PooledSource
from fedgauge.studyfile.sources.table import TableSource


class ShiftedTableSource(PartitionedSource, TableSource):
    """A table, with the shifts of every source. A partition replaces the table's own clients."""

    @model_validator(mode="after")
    def _require_partition_by_name(self) -> Self:
        if self.partition is None and (self.clients, self.min_size) != (None, None):
            raise FedgaugeError(
                "clients and min_size apply only with partition, which replaces the table's own "
                "clients; to name their column, use client"
            )
        return self

    def read(self) -> data.Federation:
        keys = set(Partitioning.__annotations__)
        federation = data.table(self.path, **self.arguments("path", *keys))
        if partitioning := self.model_dump(include=keys, exclude_none=True):
            return data.repartition(federation, seed=self.seed, **partitioning)
        return federation


class IdxSource(PooledSource):
    source: Literal["idx"]
    images: StudyPath
    labels: StudyPath
    task: Task = "classification"

    def read(self) -> data.Federation:
        return data.idx(**self.arguments())


class NpzSource(PooledSource):
    source: Literal["npz"]
    path: StudyPath
    inputs: str = "x"
    target: str = "y"
    client: str | None = None
    task: Task = "classification"

    def has_client_ids(self) -> bool:
        return self.client is not None

    def read(self) -> data.Federation:
        return data.npz(**self.arguments())


class LeafSource(PooledSource):
    source: Literal["leaf"]
    path: StudyPath
    input_shape: tuple[int, ...] | None = None
    task: Task = "classification"
    test_share: float | None = None

    def has_client_ids(self) -> bool:
        return True

    def read(self) -> data.Federation:
        return data.leaf(**self.arguments())
