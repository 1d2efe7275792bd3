"""How clients fine-tune after federated training."""

from dataclasses import dataclass
from typing import Literal

from fedgauge.algorithms.core.checks import check_flag
from fedgauge.data.split import Array
from fedgauge.errors import FedgaugeError, check_choice, check_count, check_number


@dataclass(frozen=True, kw_only=True)
class FineTune:
    """Local steps on a copy of the model. What is left out follows the algorithm's own rule,
    which for most is one round's worth of steps at the run's learning rate.

    `FineTune(steps=0)` switches fine-tuning off.
    """

    epochs: int | None = None
    steps: int | None = None
    lr: float | None = None
    part: Literal["all", "head"] = "all"
    pull: float = 0.0
    """Adds (pull/2)‖θ − start‖², which keeps the result near the model it starts from."""
    per_client: bool = False
    """Each client chooses none, an eighth, a quarter, half or all of the length on its validation
    rows. The fewer it has, the more it follows what is best for the other clients."""

    def __post_init__(self) -> None:
        if self.epochs is not None and self.steps is not None:
            raise FedgaugeError("give fine-tuning either epochs or steps, not both")
        for name, count in (("epochs", self.epochs), ("steps", self.steps)):
            if count is not None:
                check_count(f"fine-tuning {name}", count, at_least=0)
        if self.lr is not None:
            check_number("fine-tuning lr", self.lr, at_least=0)
        check_choice("part to fine-tune", self.part, ("all", "head"))
        check_number("fine-tuning pull", self.pull, at_least=0)
        check_flag("per_client", self.per_client)


@dataclass(frozen=True, kw_only=True)
class Shortened(FineTune):
    """Fine-tuning of which each client of a chunk takes its own share, rounded up to a step."""

    shares: Array
