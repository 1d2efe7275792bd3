"""The keys of a study file."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_type_hints

from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    StrictInt,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from fedgauge.errors import FedgaugeError, check_choice
from fedgauge.scoring.metrics import task_implied_by
from fedgauge.settings import Participation, Settings
from fedgauge.studyfile.section import Section, Source
from fedgauge.studyfile.sources import SOURCES

Count = Annotated[int, Field(ge=1, strict=True)]
Rate = Annotated[float, Field(gt=0, strict=True)]
_DEFAULT_ALGORITHMS = ("fedavg", "fedprox", "scaffold")


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


Rates = Annotated[tuple[Rate, ...], BeforeValidator(_as_list), Field(min_length=1)]


class ModelSection(Section):
    kind: Literal["linear", "mlp", "cnn"] | None = None
    hidden: tuple[Count, ...] | None = None
    factory: str | None = None
    arguments: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: Any) -> Any:
        is_mlp = isinstance(given, dict) and given.get("kind", "mlp") == "mlp"
        if is_mlp and not given.get("factory"):
            return {"kind": "mlp", "hidden": (64,), **given}
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.factory and self.kind:
            raise FedgaugeError("give either kind or factory, not both")
        if self.hidden is not None and self.kind != "mlp":
            raise FedgaugeError('hidden applies only to kind = "mlp"')
        if self.arguments is not None and not self.factory:
            raise FedgaugeError("arguments apply only to a factory")
        return self


def _keys_of(kind: type, *without: str) -> dict[str, Any]:
    hints = get_type_hints(kind)
    # Else `true` would pass for a count of 1.
    strict = {int: StrictInt, int | None: StrictInt | None}
    return {
        each.name: (strict.get(hints[each.name], hints[each.name]), each.default)
        for each in fields(kind)
        if each.name not in without
    }


_TRAINING_KEYS: dict[str, Any] = {
    # The settings left out have a table or a key of their own.
    **_keys_of(Settings, "personalization", "switch", "privacy", "metric", "seed"),
    **_keys_of(Participation, "share"),
    # Where a file says it otherwise than Python does.
    "rounds": (Count, 100),
    "lr": (Rates, (0.01, 0.03, 0.1, 0.3)),
    "batch_size": (Count | Literal["all"], Settings.batch_size),
    "lr_schedule": (str, Settings.lr_schedule),
    "loss": (str | None, None),
    "augment": (str | None, None),
    "frozen": (str | tuple[str, ...] | None, None),
    "class_weights": (Literal["balanced"] | tuple[float, ...] | None, None),
    "participation": (float, Participation.share),
    "device": (str, Settings.device),
    "match": (Literal["rounds", "gradients", "bytes"], "rounds"),
}
TrainingSection: Any = create_model("TrainingSection", __base__=Section, **_TRAINING_KEYS)
"""`[training]`. It checks the types, and `Settings` the values."""


class TuningSection(Section):
    search: Literal["stepwise", "grid", "halving"] = "stepwise"
    trials: Count | None = None
    round: Literal["best", "last"] = "best"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.search == "grid" and self.trials:
            raise FedgaugeError('trials does not apply to search = "grid", which tries everything')
        return self


class Study(Section):
    format: int = 1
    name: str = "study"
    folder: Path = Path()
    """Where relative paths and the user's modules are looked for."""
    seeds: tuple[Annotated[int, Field(ge=0, strict=True)], ...] = Field((0, 1, 2), min_length=1)
    metric: str | None = None
    min_gain: float = Field(default=0.0, ge=0)
    save_models: bool = True
    data: SerializeAsAny[Source]
    model: ModelSection = ModelSection()
    training: TrainingSection = TrainingSection()
    personalization: dict[str, Any] | None = None
    switch: dict[str, Any] | None = None
    privacy: dict[str, Any] | None = None
    tuning: TuningSection = TuningSection()
    algorithms: dict[str, dict[str, Any]] = Field(
        default_factory=lambda: {name: dict[str, Any]() for name in _DEFAULT_ALGORITHMS}
    )
    sweep: None = None
    """Reading a file turns this table into one study for each point."""

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_or_list(cls, given: Any) -> Any:
        if type(given) not in (int, list, tuple) or not given:
            raise FedgaugeError(f"must be a count of at least 1 or a list of seeds, not {given!r}")
        if isinstance(given, list) and len(set(map(str, given))) < len(given):
            raise FedgaugeError("a seed is listed twice")
        return tuple(range(given)) if type(given) is int else given

    @field_validator("algorithms", mode="before")
    @classmethod
    def _names_or_tables(cls, given: Any) -> Any:
        is_names = isinstance(given, list) and all(isinstance(name, str) for name in given)
        return {name: {} for name in given} if is_names else given

    @field_validator("data", mode="before")
    @classmethod
    def _by_source(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            raise FedgaugeError('must be a table, with a line such as source = "digits"')
        if "source" not in given:
            raise FedgaugeError(f"needs a key source, one of: {', '.join(SOURCES)}")
        check_choice("source", given["source"], SOURCES)
        if given["source"] == "table" and (task := task_implied_by(info.data.get("metric"))):
            given = {"task": task, **given}
        return SOURCES[given["source"]].model_validate(given, context=info.context)

    def resolved(self) -> dict[str, Any]:
        """Every setting, defaults included, as a study file would hold them."""
        return self.model_dump(mode="json", exclude_none=True)
