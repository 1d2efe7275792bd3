"""Whatever can be fitted to sites, and so can be a candidate: networks, guesses, boosted trees."""

from fedgauge.learners.learner import Fitted, Learner, Linear
from fedgauge.learners.network import NetworkLearner

__all__ = ["Fitted", "Learner", "Linear", "NetworkLearner"]
