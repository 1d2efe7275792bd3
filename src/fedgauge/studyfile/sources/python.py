"""`[data]` for a federation that the user's own function builds."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fedgauge.data.federation import Federation, Origin
from fedgauge.errors import FedgaugeError
from fedgauge.studyfile.imports import import_object
from fedgauge.studyfile.section import StudyPath
from fedgauge.studyfile.sources.base import Source


class PythonSource(Source):
    source: Literal["python"]
    factory: str
    settings: dict[str, Any] = Field(default_factory=dict)
    folder: StudyPath = Field(default=Path(), validate_default=True)
    """Where the factory is looked for first."""

    def read(self) -> Federation:
        factory = import_object(self.factory, self.folder)
        if not callable(factory):
            raise FedgaugeError(f"{self.factory} must be a function that returns a Federation")
        try:
            federation = factory(**self.settings)
        except FedgaugeError:
            raise
        except Exception as error:
            raise FedgaugeError(f"{self.factory} raised {type(error).__name__}: {error}") from error
        if not isinstance(federation, Federation):
            raise FedgaugeError(
                f"{self.factory} returned {type(federation).__name__}, not a Federation; "
                "build one with Federation.from_arrays or fedgauge.data.federate"
            )
        if federation.origin.name != Origin.name:
            return federation
        return replace(federation, origin=replace(federation.origin, name=self.factory))
