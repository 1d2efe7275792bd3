"""The keys of a stored `summary.json` that reports read, and their types. Others are let be."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fedgauge._explaining import explained

Number = float | None
Verdict = Literal["train_alone", "federate", "federate_and_personalize", "too_close"]


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Gain(_Part):
    gain: Number
    interval: Annotated[list[float], Field(min_length=2, max_length=2)] | None


class _Score(_Gain):
    score: Number


class _Scores(_Score):
    helped: Number
    harmed: Number
    undetermined: Number
    row_weighted_score: Number
    worst_tenth: Number
    unseen: _Score


class _Entry(_Scores):
    role: str
    status: str
    global_score: Number
    validation: Number
    metrics: dict[str, Number]
    versus_federation: _Gain
    settings: dict[str, Any]
    at_edge: list[str]
    engine: str | None
    note: str | None
    trials: int | None
    never_sampled: int | None
    diverged_round: int | None
    rounds: int | None
    gradient_evaluations: int | None
    bytes_sent: int | None


class _Choice(_Part):
    algorithm: str
    model: Literal["personal", "global"]
    rounds: int | None
    settings: dict[str, Any]


class _FederatedChoice(_Choice, _Scores):
    harmed_clients: list[str]


class _Personalization(_Gain):
    global_score: Number


class _Rows(_Part):
    read: int
    used: int


class _Data(_Part):
    name: str
    fingerprint: str
    checksums: dict[str, str]
    dropped: dict[str, int]
    notes: list[str]


class _Method(_Part):
    design: str
    seeds: list[int]
    folds: int = 1
    refit: bool = False
    match: str = "rounds"
    round: str = "best"


class _Measure(_Part):
    status: str
    effect: Number
    p_value: Number
    sentence: str


class _Diagnosis(_Part):
    summary: str
    label_skew: _Measure
    input_shift: _Measure
    base_rates: _Measure
    disagreement: _Measure
    notes: list[str]


class _Mark(_Part):
    rule: str
    is_live: bool
    round: int
    rounds_run: int
    bytes_sent: int
    reason: str
    threshold: Number
    threshold_round: int | None


class _ClientGain(_Part):
    client: str
    gain: float
    margin: Number
    status: str


class _SwitchCurve(_Part):
    algorithm: str
    metric: str
    higher_is_better: bool
    budget: int
    rounds: list[int]
    bytes_sent: list[int]
    scores: dict[str, list[Number]]
    marks: list[_Mark]
    switch_round: int
    gains: list[_ClientGain]


class _Summary(_Part):
    name: str
    recommended: str | None
    explanation: list[str] = Field(min_length=1)
    warnings: list[str]
    command: str | None = None
    study: dict[str, Any] = {}


class _Comparison(_Summary):
    verdict: Verdict
    task: str
    metric: str
    higher_is_better: bool
    clients: int
    unseen_clients: int
    rows: _Rows
    min_gain: float
    recommendation: _Choice | None
    federation: _FederatedChoice | None
    personalization: _Personalization
    algorithms: dict[str, _Entry]
    references: dict[str, _Entry]
    data: _Data
    method: _Method
    switch_curve: _SwitchCurve | None
    diagnosis: _Diagnosis | None = None


class _Point(_Comparison):
    values: dict[str, Any]
    winner: str | None
    tied: list[str]


class _Sweep(_Summary):
    verdict: Verdict | Literal["varies"]
    metric: str | None
    sweep: dict[str, list[Any]] = Field(min_length=1)
    points: list[_Point] = Field(min_length=1)


def check_summary(summary: Mapping[str, Any], path: Path) -> None:
    with explained(f"{path} is damaged: "):
        (_Sweep if summary.keys() & {"sweep", "points"} else _Comparison).model_validate(summary)
