"""Who is helped and who is harmed, by estimates shrunk toward the clients' common gain."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from fedgauge.data.split import Array, Indices
from fedgauge.scoring.gains import shrink
from fedgauge.verdict.paired import CONFIDENCE, Gain


@dataclass(frozen=True)
class ClientGains:
    """NaN, and "unscored", for clients without a test score."""

    estimate: Array
    low: Array
    high: Array

    @property
    def outcome(self) -> Array:
        cases = [np.isnan(self.estimate), self.low > 0, self.high < 0]
        return np.select(cases, ["unscored", "helped", "harmed"], "undetermined")

    def share(self, outcome: str) -> float:
        return float((self.outcome == outcome).sum() / (self.outcome != "unscored").sum())


def client_gains(gain: Gain, units: Indices) -> ClientGains:
    degrees = np.maximum(units - 1, 0)
    estimate, deviation = shrink(gain.by_client, gain.client_variances * degrees, degrees, units)
    half = stats.norm.ppf((1 + CONFIDENCE) / 2) * deviation
    return ClientGains(estimate, estimate - half, estimate + half)
