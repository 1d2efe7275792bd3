"""How clients fine-tune after federated training."""

from dataclasses import dataclass
from typing import Literal

from fedgauge.algorithms.core.checks import Checked, checked
from fedgauge.data.split import Array, Indices
from fedgauge.errors import FedgaugeError, check_choice


@dataclass(frozen=True, kw_only=True)
class FineTune(Checked):
    """Local steps on a copy of the model. What is left out follows the algorithm's own rule,
    which for most is one round's worth of steps at the run's learning rate.

    `FineTune(steps=0)` switches fine-tuning off.
    """

    epochs: int | None = checked(None, at_least=0)
    steps: int | None = checked(None, at_least=0)
    lr: float | None = checked(None, at_least=0)
    part: Literal["all", "head"] = "all"
    pull: float = checked(0.0, at_least=0)
    """Adds (pull/2)‖θ − start‖², which keeps the result near the model it starts from."""
    per_client: bool = checked(False)
    """Each client chooses none, an eighth, a quarter, half or all of the length on its validation
    rows. The fewer it has, the more it follows what is best for the other clients."""

    _prefix = "fine-tuning "

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epochs is not None and self.steps is not None:
            raise FedgaugeError("give fine-tuning either epochs or steps, not both")
        check_choice("part to fine-tune", self.part, ("all", "head"))

    def _steps(self, epoch: Indices, default: int | Indices) -> int | Indices:
        """Each client's steps, given those of its `epoch`."""
        if self.epochs is not None:
            return self.epochs * epoch
        return default if self.steps is None else self.steps


@dataclass(frozen=True, kw_only=True)
class Shortened(FineTune):
    """Fine-tuning of which each client of a chunk takes its own share, rounded up to a step."""

    shares: Array
