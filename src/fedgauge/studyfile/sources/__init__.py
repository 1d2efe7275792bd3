"""The `[data]` table of a study file: one section for each kind of source."""

from typing import get_args

from fedgauge.studyfile.section import DataSection
from fedgauge.studyfile.sources.files import IdxSource, LeafSource, NpzSource, ShiftedTableSource
from fedgauge.studyfile.sources.generated import SyntheticSource, TeacherSource
from fedgauge.studyfile.sources.images import DigitsSource, EmnistSource, ImageSource
from fedgauge.studyfile.sources.libraries import FlowerSource, HuggingFaceSource
from fedgauge.studyfile.sources.python import PythonSource

_SECTIONS: tuple[type[DataSection], ...] = (
    TeacherSource,
    SyntheticSource,
    DigitsSource,
    ImageSource,
    EmnistSource,
    ShiftedTableSource,
    IdxSource,
    NpzSource,
    LeafSource,
    HuggingFaceSource,
    FlowerSource,
    PythonSource,
)

SOURCES: dict[str, type[DataSection]] = {
    name: section
    for section in _SECTIONS
    for name in get_args(section.model_fields["source"].annotation)
}

__all__ = ["SOURCES"]
