"""The base of every table in a study file."""

from abc import abstractmethod
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator

from fedgauge.data import Federation
from fedgauge.errors import check_choice


class Section(BaseModel):
    """Frozen settings in which a misspelt key is an error that names the nearest right one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key in given:
                check_choice("key", key, cls.model_fields)
        return given


def _beside_study_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return (folder / path.expanduser()).resolve()


StudyPath = Annotated[Path, AfterValidator(_beside_study_file)]
"""A path that, if relative, starts at the study file's folder."""


class DataSection(Section):
    """`[data]`. Its key `source` selects the subclass."""

    @abstractmethod
    def load(self) -> Federation: ...
