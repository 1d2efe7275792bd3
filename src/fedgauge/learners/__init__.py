"""Whatever can be fitted to sites, and so can be a candidate: networks, additive models, trees."""

from fedgauge.learners.learner import Fitted, Learner, Linear
from fedgauge.learners.network import NetworkLearner
from fedgauge.learners.registry import ALONE, TOGETHER

__all__ = ["ALONE", "TOGETHER", "Fitted", "Learner", "Linear", "NetworkLearner"]
