"""`[data]` for the generators."""

from typing import Literal, Self

from pydantic import model_validator

from fedgauge import data
from fedgauge.data.sources.generators.inputs import LabelSampling, Manifold
from fedgauge.data.sources.generators.teacher import ShiftReading, check_variants
from fedgauge.studyfile.sources.base import HoldoutSource, Source


class TeacherSource(Source):
    source: Literal["teacher"]
    model_similarity: float = 0.95
    input_shift: float = 0.0
    clients: int = 30
    seed: int = 0
    unseen_clients: int = 10
    train_rows: int = 64
    validation_rows: int = 64
    test_rows: int = 256
    dimension: int = 4
    input_variance: float = 15.0
    input_shift_as: ShiftReading = "variance"
    classes: int = 10
    hidden: tuple[int, ...] = (80, 50, 40)
    min_classes: int | None = None
    teacher_seed: int | None = None
    labels_per_client: int | None = None
    label_sampling: LabelSampling | None = None
    easy_share: float = 0.0
    ambient_dimension: int | None = None
    manifold: Manifold | None = None

    @model_validator(mode="after")
    def _refuse_keys_of_unused_variants(self) -> Self:
        check_variants(
            self.dimension,
            self.labels_per_client,
            self.label_sampling,
            self.ambient_dimension,
            self.manifold,
        )
        return self

    def read(self) -> data.Federation:
        return data.teacher(model_similarity=self.model_similarity, **self.arguments())

    def with_own_labels(self, federation: data.Federation) -> data.Federation:
        """Here `model_similarity` has already set each client's teacher."""
        return federation


class SyntheticSource(HoldoutSource):
    source: Literal["synthetic"]
    clients: int = 30
    weight_spread: float | None = None
    input_spread: float | None = None
    iid: bool = False
    size_factor: int = 1
    dimension: int = 60
    classes: int = 10

    def read(self) -> data.Federation:
        return data.synthetic(**self.arguments())
