"""Everything that was fitted to a table, as needed to feed its models again."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field, ValidationError

from fedgauge.data.federation import TargetScale, Task
from fedgauge.data.split import Array, Indices
from fedgauge.data.tables import limits
from fedgauge.data.tables.encoding.encoders import (
    MOST_INDICATORS,
    Encoder,
    OneHot,
    Scaler,
    Stored,
    standardized,
)
from fedgauge.data.tables.options import Dialect
from fedgauge.data.tables.typing.columns import Column, Labelled, Measured
from fedgauge.errors import FedgaugeError


class Preprocessing(Stored):
    format: Literal[1] = 1
    encoders: tuple[Encoder, ...] = Field(min_length=1)
    client_column: str | None
    """None if file names gave the clients."""
    clients: tuple[str, ...]
    target_column: str
    task: Task
    class_names: tuple[str, ...]
    target_scale: TargetScale
    dialect: Dialect

    @classmethod
    def fit(
        cls,
        features: Sequence[Column],
        target: Column,
        clients: Labelled,
        dialect: Dialect,
        rows: Indices,
    ) -> "Preprocessing":
        scale = TargetScale()
        if isinstance(target, Measured):
            fitted = Scaler.fit(target, rows)
            scale = TargetScale(fitted.mean, fitted.scale or 1.0)
        return cls(
            encoders=tuple(
                Scaler.fit(column, rows)
                if isinstance(column, Measured)
                else OneHot.fit(column, rows, dialect.match_case)
                for column in features
            ),
            client_column=clients.name or None,
            clients=clients.labels,
            target_column=target.name,
            task="regression" if isinstance(target, Measured) else "classification",
            class_names=() if isinstance(target, Measured) else target.labels,
            target_scale=scale,
            dialect=dialect,
        )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    @classmethod
    def from_json(cls, stored: object) -> "Preprocessing":
        if isinstance(stored, dict) and stored.get("format") != 1:
            raise FedgaugeError(
                f"the stored preprocessing has format {stored.get('format')!r}, and this version "
                "reads format 1; upgrade fedgauge"
            )
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            first = error.errors()[0]
            raise FedgaugeError(
                f"the stored preprocessing is damaged at {'.'.join(map(str, first['loc']))!r}: "
                f"{first['msg']}; save it again"
            ) from error

    @property
    def input_names(self) -> list[str]:
        return [name for encoder in self.encoders for name in encoder.input_names]

    def check_size(self, rows: int) -> None:
        width = len(self.input_names)
        if rows * width > limits.MAX_INPUT_VALUES:
            widest = max(self.encoders, key=lambda encoder: len(encoder.input_names))
            raise FedgaugeError(
                f"{rows:,} rows of {width:,} inputs exceed the limit of "
                f"{limits.MAX_INPUT_VALUES:,} values; use fewer rows, or drop columns with many "
                f"categories, such as {widest.name!r}"
            )

    def inputs(self, features: Sequence[Column], rows: Indices) -> Array:
        """These rows of columns that are in the encoders' order."""
        # Filled one input at a time, which is several times quicker along contiguous memory.
        by_input = np.empty((len(self.input_names), len(rows)), dtype=np.float32)
        encoded = (
            values
            for encoder, column in zip(self.encoders, features, strict=True)
            for values in encoder.encode(column, rows)
        )
        for at, values in enumerate(encoded):
            by_input[at] = values
        return np.ascontiguousarray(by_input.T)

    def targets(self, values: Array) -> Array:
        if self.task == "classification":
            return values
        return standardized(values, self.target_scale.mean, self.target_scale.scale)

    def notes(self, features: Sequence[Column]) -> list[str]:
        return [
            f"column {column.name!r} has {len(column.labels):,} categories; only the "
            f"{MOST_INDICATORS} commonest in the training rows are told apart"
            for column in features
            if isinstance(column, Labelled) and len(column.labels) > MOST_INDICATORS
        ]
