"""What the two kinds of private training have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from fedgauge.errors import warn
from fedgauge.settings import Privacy
from fedgauge.sites.trainees import Trainees


@dataclass(frozen=True)
class Protected(Trainees, ABC):
    privacy: Privacy
    planned_rounds: int
    """Over which a budget is spread."""

    stops_for_state = False  # What has no noise must not decide what is sent.

    def __post_init__(self) -> None:
        if self.privacy.delta * self.unit_count >= 1:
            warn(
                f"delta={self.privacy.delta:g} is too large for {self.unit_count:,} protected "
                "units: it would allow publishing one of them whole; choose a delta well below "
                f"{1 / self.unit_count:.1g}"
            )

    @property
    @abstractmethod
    def unit_count(self) -> int: ...
