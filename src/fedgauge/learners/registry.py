"""The learners for tables, by name."""

from fedgauge.learners.additive.alone import CurvesAlone, Guess, LinearAlone, ScaledAlone
from fedgauge.learners.additive.mixed import Mixed
from fedgauge.learners.boosting.alone import BoostingAlone
from fedgauge.learners.boosting.together import Boosting
from fedgauge.learners.table_learner import TableLearner

TOGETHER: dict[str, TableLearner] = {each.name: each for each in (Mixed(), Boosting())}
ALONE: dict[str, TableLearner] = {
    "guess": Guess(),
    "linear": LinearAlone(),
    "scaled": ScaledAlone(),
    "curves": CurvesAlone(),
    "boosting": BoostingAlone(),
}
"""By the kind of model, the simplest first."""
