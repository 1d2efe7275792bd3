"""The base of every table in a study file, and the keys that several `[data]` sources share."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator

from fedgauge import data
from fedgauge.data.splitting.dealing import DEFAULT_SHARE, Dealing, Partitioning, check_dealing
from fedgauge.data.transforms.scenarios import DriftOrder
from fedgauge.errors import FedgaugeError, check_choice


class Section(BaseModel):
    """Frozen settings in which a misspelt key is an error that names the nearest right one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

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


class Source(Section):
    """`[data]`. It reads a federation, then applies the shifts and scenario that its keys name."""

    source: str
    seed: int = 0
    rotation_angles: tuple[float, ...] | None = None
    noise: float = 0.0
    model_similarity: float = 1.0
    scored_on: Literal["own", "pooled"] = "own"
    swapped_share: float = 0.0
    drift_phases: int | None = None
    drift_rounds: int | None = None
    drift_by: DriftOrder | None = None

    @model_validator(mode="after")
    def _refuse_keys_without_effect(self) -> Self:
        drift = (self.drift_phases, self.drift_rounds)
        if None in drift and (*drift, self.drift_by) != (None, None, None):
            raise FedgaugeError("drift needs both drift_phases and drift_rounds")
        if self.swapped_share and self.scored_on == "pooled":
            raise FedgaugeError("swapped_share does not apply to scored_on 'pooled'; remove one")
        return self

    def read(self) -> data.Federation:
        federation: data.Federation = getattr(data, self.source)(**self.arguments())
        return federation

    def load(self) -> data.Federation:
        federation = self.read()
        if self.rotation_angles is not None:
            federation = data.rotate(federation, angles=self.rotation_angles)
        if self.noise:
            federation = data.add_noise(federation, noise=self.noise, seed=self.seed)
        # A teacher has made use of the similarity already, to set each client's own.
        if (alike := self.model_similarity) != 1 and self.source != "teacher":
            federation = data.shuffle_labels(federation, model_similarity=alike, seed=self.seed)
        if self.swapped_share:
            federation = data.swap_targets(federation, share=self.swapped_share, seed=self.seed)
        if self.drift_phases is not None and self.drift_rounds is not None:
            federation = data.add_drift(
                federation,
                phases=self.drift_phases,
                rounds_per_phase=self.drift_rounds,
                by=self.drift_by or "label",
                seed=self.seed,
            )
        return data.pool_targets(federation) if self.scored_on == "pooled" else federation

    def arguments(self, *without: str) -> dict[str, Any]:
        """This source's own keys, as the arguments of its function in `fedgauge.data`."""
        applied_later = set(Source.model_fields) - {"seed"}
        return self.model_dump(exclude={*applied_later, *without}, exclude_none=True)


class HoldoutSource(Source):
    """A source whose clients' rows are cut into training, validation and test rows."""

    validation_share: float = DEFAULT_SHARE
    test_share: float | None = DEFAULT_SHARE
    unseen_clients: int = 0
    max_train_rows: int | None = None


class PartitionedSource(Source):
    """A source that takes a partition. Keys left out take the chosen partition's defaults."""

    partition: str | None = None
    clients: int | None = None
    min_size: int | None = None
    bins: int | None = None
    concentration: float | None = None
    per: Literal["class", "client"] | None = None
    shards_per_client: int | None = None
    shard_size: int | None = None
    classes_per_client: int | None = None
    sorted_share: float | None = None
    size_spread: float | None = None

    @model_validator(mode="after")
    def _refuse_keys_of_other_partitions(self) -> Self:
        # A table holds out its own rows, and may name its unseen clients.
        is_table = self.source == "table"
        keys = set((Partitioning if is_table else Dealing).__annotations__)
        has_ids = self.source == "leaf" or getattr(self, "client", None) is not None
        dealing = self.model_dump(include=keys, exclude_none=True)
        check_dealing(dealing, has_ids=has_ids and not is_table)
        return self


class PooledSource(HoldoutSource, PartitionedSource):
    """A source of pooled rows, which takes every setting of `fedgauge.data.federate`."""
