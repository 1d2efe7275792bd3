"""What a stored `summary.json` must be like to be opened."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fedgauge._explaining import explained


class _Part(BaseModel):
    """A key means the same wherever it stands, so one model serves all parts of a summary.

    It has the keys whose wrong type could pass unseen. What else is amiss fails when it is drawn.
    """

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)

    higher_is_better: bool = True
    refit: bool = False
    used: int = 0
    read: int = 0
    score: float | None = None
    gain: float | None = None
    interval: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    warnings: list[str] = []
    notes: list[str] = []
    tied: list[str] = []
    at_edge: list[str] = []
    algorithms: "dict[str, _Part]" = {}
    references: "dict[str, _Part]" = {}
    rows: "_Part | None" = None
    data: "_Part | None" = None
    method: "_Part | None" = None
    federation: "_Part | None" = None
    personalization: "_Part | None" = None
    unseen: "_Part | None" = None
    diagnosis: "_Part | None" = None


class _Summary(_Part):
    name: str
    metric: str | None
    verdict: Literal["train_alone", "federate", "federate_and_personalize", "too_close", "varies"]
    recommended: str | None
    explanation: list[str] = Field(min_length=1)
    command: str | None = None


class _Comparison(_Summary):
    algorithms: dict[str, _Part] = Field()


class _Sweep(_Summary):
    sweep: dict[str, list[Any]] = Field(min_length=1)
    points: list[_Comparison] = Field(min_length=1)


def check_summary(summary: Mapping[str, Any], path: Path) -> None:
    with explained(f"{path} is damaged: "):
        (_Sweep if summary.keys() & {"sweep", "points"} else _Comparison).model_validate(summary)
