"""`[data]` for the standard image sets."""

from typing import Any, Literal

from pydantic import model_validator

from fedgauge import data
from fedgauge.data.sources.images.emnist import EmnistSplit
from fedgauge.data.sources.images.published import Files
from fedgauge.studyfile.section import StudyPath
from fedgauge.studyfile.sources.base import PooledSource


class DigitsSource(PooledSource):
    source: Literal["digits"]

    def read(self) -> data.Federation:
        return data.digits(**self.arguments())


class PublishedSource(PooledSource):
    folder: StudyPath | None = None
    files: Files = "all"

    @model_validator(mode="before")
    @classmethod
    def _no_default_test_share(cls, given: Any) -> Any:
        has_own_test = isinstance(given, dict) and given.get("files") == "published"
        return {"test_share": None, **given} if has_own_test else given


class ImageSource(PublishedSource):
    source: Literal["mnist", "fashion_mnist", "cifar10"]

    def read(self) -> data.Federation:
        load = {"mnist": data.mnist, "fashion_mnist": data.fashion_mnist, "cifar10": data.cifar10}
        return load[self.source](**self.arguments())


class EmnistSource(PublishedSource):
    source: Literal["emnist"]
    split: EmnistSplit = "balanced"

    def read(self) -> data.Federation:
        return data.emnist(**self.arguments())
