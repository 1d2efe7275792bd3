"""What some sources need beyond a call of their function in `fedgauge.data`."""

import inspect
from dataclasses import replace
from typing import Any, Self

from pydantic import Field, model_validator

from fedgauge import data
from fedgauge.data.sources.hugging_face import import_extra, open_dataset
from fedgauge.data.sources.teacher import check_variants
from fedgauge.data.splitting.dealing import Partitioning
from fedgauge.errors import FedgaugeError, check_choice
from fedgauge.studyfile.section import StudyPath
from fedgauge.studyfile.sources.base import HoldoutSource, PartitionedSource, PooledSource, Source


class Teacher(Source):
    @model_validator(mode="after")
    def _refuse_keys_of_unused_variants(self) -> Self:
        check_variants(**self.model_dump(include=set(inspect.signature(check_variants).parameters)))
        return self

    def read(self) -> data.Federation:
        return data.teacher(model_similarity=self.model_similarity, **self.arguments())

    def with_own_labels(self, federation: data.Federation) -> data.Federation:
        """Here `model_similarity` has already set each client's teacher."""
        return federation


class PublishedImages(PooledSource):
    @model_validator(mode="before")
    @classmethod
    def _no_default_test_share(cls, given: Any) -> Any:
        has_own_test = isinstance(given, dict) and given.get("files") == "published"
        return {"test_share": None, **given} if has_own_test else given


class Table(PartitionedSource):
    """A partition replaces the table's own clients."""

    path: StudyPath

    def has_client_ids(self) -> bool:
        return False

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


class _Dataset(HoldoutSource):
    """A Hugging Face dataset. Local and remote have their own keys, so a typo stays offline."""

    path: StudyPath | None = None
    hub: str | None = None
    split: str | None = None
    subset: str | None = None

    @model_validator(mode="after")
    def _require_one_place(self) -> Self:
        if (self.path is None) == (not self.hub):
            raise FedgaugeError("give either path (a local file or folder) or hub (a name there)")
        return self


class HuggingFace(_Dataset, PooledSource):
    def read(self) -> data.Federation:
        return data.hugging_face(self.path or self.hub, **self.arguments("path", "hub"))


class Flower(_Dataset):
    settings: dict[str, Any] = Field(default_factory=dict)

    def read(self) -> data.Federation:
        arguments = self.arguments("path", "hub", "split", "subset", "settings")
        kind, partitioners = arguments.pop("partitioner"), import_extra("flwr_datasets.partitioner")
        check_choice("partitioner", kind, partitioners.__all__)
        try:
            partitioner = getattr(partitioners, kind)(**self.settings)
        except (TypeError, ValueError) as error:
            raise FedgaugeError(f"the settings do not fit {kind}: {error}") from error
        ids = self.settings.get("partition_by") if "NaturalId" in kind else None
        partitioner.dataset, read = open_dataset(
            self.path or self.hub, self.split, self.subset, ids
        )
        federation = data.flower(partitioner, **arguments)
        name = f"{read.name}, by {federation.origin.name}"
        origin = replace(federation.origin, name=name, checksums=read.checksums)
        return replace(federation, origin=origin)
