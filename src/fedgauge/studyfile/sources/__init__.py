"""The `[data]` table of a study file: one section for each kind of source."""

from typing import Literal

from fedgauge.studyfile.section import DataSection
from fedgauge.studyfile.sources import kinds
from fedgauge.studyfile.sources.base import HoldoutSource, PooledSource
from fedgauge.studyfile.sources.python import PythonSource
from fedgauge.studyfile.sources.signatures import section_for

SOURCES: dict[str, type[DataSection]] = {
    "teacher": section_for("teacher", kinds.Teacher),
    "synthetic": section_for("synthetic", HoldoutSource),
    "digits": section_for("digits", PooledSource),
    "mnist": section_for("mnist", kinds.PublishedImages),
    "fashion_mnist": section_for("fashion_mnist", kinds.PublishedImages),
    "cifar10": section_for("cifar10", kinds.PublishedImages),
    "emnist": section_for("emnist", kinds.PublishedImages),
    "table": section_for(
        "table",
        kinds.Table,
        # A count must not turn into a share.
        unseen_clients=(int | float | tuple[str, ...], 0),
        decimal=(Literal[".", ","] | None, None),
    ),
    "idx": section_for("idx", PooledSource),
    "npz": section_for("npz", PooledSource),
    "leaf": section_for("leaf", PooledSource, test_share=(float | None, None)),
    "hugging_face": section_for("hugging_face", kinds.HuggingFace),
    "flower": section_for("flower", kinds.Flower, partitioner=(str, ...)),
    "python": PythonSource,
}
