"""How one column becomes model inputs, fitted on training rows and storable as JSON."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from fedgauge.data.split import Array, Indices
from fedgauge.data.tables.reading.text import label_key
from fedgauge.data.tables.typing.columns import Column, Labelled, Measured

MOST_INDICATORS = 100
# Fully standardized, a category of one row in a million would be an input of 1,000.
_SMALLEST_INDICATOR_SCALE = 0.1
# Keeps a wild value outside the training rows finite in float32, squared too.
_LARGEST_STANDARDIZED = 1e9

Share = Annotated[float, Field(gt=0, lt=1)]


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Scaler(Stored):
    """A standardized value, the training mean where it is missing, and a flag for that."""

    name: str
    kind: Literal["number", "date"]
    unit: str
    mean: float
    scale: Annotated[float, Field(gt=0)] | None
    """None if the training rows did not vary: a model learns nothing then, so the input is 0."""
    missing_share: Share | None

    @classmethod
    def fit(cls, column: Measured, rows: Indices) -> "Scaler":
        values = column.values[rows]
        known = values[~np.isnan(values)]
        share = 1 - len(known) / len(values)
        mean = float(known.mean()) if len(known) else 0.0
        varies = len(known) and np.ptp(known) > 0
        return cls(
            name=column.name,
            kind=column.kind,
            unit=column.unit,
            mean=mean,
            scale=(float(np.sqrt(np.square(known - mean).sum() / len(values))) or None)
            if varies
            else None,
            missing_share=share if 0 < share < 1 else None,
        )

    @property
    def input_names(self) -> list[str]:
        return [self.name] + [f"{self.name} is missing"] * (self.missing_share is not None)

    def encode(self, column: Column, rows: Indices) -> Iterator[Array]:
        values = column.values[rows]
        missing = np.isnan(values)
        yield np.where(missing, 0, standardized(values, self.mean, self.scale or np.inf))
        if self.missing_share is not None:
            yield _indicator(missing, self.missing_share)


class OneHot(Stored):
    """A standardized indicator for each common category. Any other category sets none of them."""

    name: str
    kind: Literal["category"] = "category"
    match_case: bool
    shares: tuple[tuple[str, Annotated[float, Field(gt=0, le=1)]], ...]
    """Each category with its share of the training rows. The empty name stands for missing."""

    @classmethod
    def fit(cls, column: Labelled, rows: Indices, match_case: bool) -> "OneHot":
        counts = np.bincount(column.values[rows] + 1)
        common = np.sort(np.argsort(-counts, kind="stable")[:MOST_INDICATORS])
        labels = ("", *column.labels)
        shares = tuple((labels[at], counts[at] / len(rows)) for at in common if counts[at])
        return cls(name=column.name, match_case=match_case, shares=shares)

    @property
    def input_names(self) -> list[str]:
        return [f"{self.name} is {label or 'missing'}" for label, _ in self.shares]

    def positions(self, column: Column) -> Indices:
        """Each row's indicator, or -1."""
        assert isinstance(column, Labelled)
        known = {label_key(label, self.match_case): at for at, (label, _) in enumerate(self.shares)}
        found = [known.get(label_key(label, self.match_case), -1) for label in (*column.labels, "")]
        return np.array(found, dtype=np.int64)[column.values]

    def encode(self, column: Column, rows: Indices) -> Iterator[Array]:
        positions = self.positions(column)[rows]
        for at, (_, share) in enumerate(self.shares):
            yield _indicator(positions == at, share) if share < 1 else np.zeros(len(rows))


Encoder = Annotated[Scaler | OneHot, Field(discriminator="kind")]


def standardized(values: Array, mean: float, scale: float) -> Array:
    bound = _LARGEST_STANDARDIZED * scale
    # Adding 0 turns -0 into 0, which hashes differently.
    scaled: Array = (values - mean).clip(-bound, bound) / scale + 0.0
    return scaled.astype(np.float32)


def _indicator(is_set: Array, share: float) -> Array:
    scale = max(np.sqrt(share * (1 - share)), _SMALLEST_INDICATOR_SCALE)
    return np.where(is_set, np.float32((1 - share) / scale), np.float32(-share / scale))
