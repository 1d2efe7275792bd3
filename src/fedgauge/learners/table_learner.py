"""What the learners for tables have in common."""

from fedgauge.errors import FedgaugeError
from fedgauge.learners.learner import Learner, Role
from fedgauge.sites.sites import Overview, Sites


class TableLearner(Learner):
    """It fits one target a row, by squared error or log loss."""

    def is_too_large(self, about: Overview) -> bool:
        """Whether it would take longer than all the networks together."""
        return False

    def obstacle(self, about: Overview) -> str | None:
        """Why it cannot be fitted to this data, if it cannot."""
        if not about.has_plain_targets:
            return "It needs one target a row."
        return "The data is too large for it." if self.is_too_large(about) else None

    def rehearse(self, sites: Sites) -> None:
        if obstacle := self.obstacle(sites.about):
            raise FedgaugeError(obstacle[0].lower() + obstacle[1:-1])


class AloneLearner(TableLearner):
    @property
    def role(self) -> Role:
        return "alone"


def linear_columns(about: Overview) -> int:
    """The intercept, the numbers, and the indicators of categories without level codes."""
    return 1 + sum(len(each.indicators) or 1 for each in about.features if not each.levels)
