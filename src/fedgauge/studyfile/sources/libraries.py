"""`[data]` for Hugging Face datasets and Flower Datasets partitioners."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from fedgauge import data
from fedgauge.data.federation import Task
from fedgauge.data.sources.readers.hugging_face import import_extra, open_dataset
from fedgauge.errors import FedgaugeError, check_choice
from fedgauge.studyfile.section import StudyPath
from fedgauge.studyfile.sources.base import HoldoutSource, PooledSource


class DatasetSource(HoldoutSource):
    """A Hugging Face dataset. Local and remote have their own keys, so a typo stays offline."""

    path: StudyPath | None = None
    hub: str | None = None
    split: str | None = None
    subset: str | None = None
    inputs: str | tuple[str, ...]
    target: str
    task: Task = "classification"

    @model_validator(mode="after")
    def _require_one_place(self) -> Self:
        if (self.path is None) == (not self.hub):
            raise FedgaugeError("give either path (a local file or folder) or hub (a name there)")
        return self

    @property
    def place(self) -> Path | str | None:
        return self.path or self.hub


class HuggingFaceSource(DatasetSource, PooledSource):
    source: Literal["hugging_face"]
    client: str | None = None

    def has_client_ids(self) -> bool:
        return self.client is not None

    def read(self) -> data.Federation:
        return data.hugging_face(self.place, **self.arguments("path", "hub"))


class FlowerSource(DatasetSource):
    source: Literal["flower"]
    partitioner: str
    settings: dict[str, Any] = Field(default_factory=dict)

    def read(self) -> data.Federation:
        partitioners = import_extra("flwr_datasets.partitioner")
        check_choice("partitioner", self.partitioner, partitioners.__all__)
        try:
            partitioner = getattr(partitioners, self.partitioner)(**self.settings)
        except (TypeError, ValueError) as error:
            raise FedgaugeError(f"the settings do not fit {self.partitioner}: {error}") from error
        partitioner.dataset, read_from = open_dataset(self.place, self.split, self.subset)
        used = ("path", "hub", "split", "subset", "partitioner", "settings")
        federation = data.flower(partitioner, **self.arguments(*used))
        name = f"{read_from.name}, by {federation.origin.name}"
        origin = replace(federation.origin, name=name, checksums=read_from.checksums)
        return replace(federation, origin=origin)
