"""What a rule may know before training starts."""

from dataclasses import dataclass

from fedgauge.data.split import Array, Indices
from fedgauge.scoring.predictions import Model


@dataclass(frozen=True)
class Situation:
    """Costs are forecasts, in gradient evaluations."""

    rounds: int
    metric: str
    sign: int
    """Multiplying a score by this makes higher better."""
    clients: Indices
    """The training clients that have validation rows, in an order shuffled by the seed."""
    round_cost: float
    probe_costs: dict[Model, Array]
    """Of scoring each training client with that model."""

    def margin(self, tolerance: float, score: float) -> float:
        """Errors come in the target's units, so their tolerance is a share of the error."""
        return tolerance if self.sign > 0 else tolerance * abs(score)
