"""A trial: one learner, fitted to one set of sites and scored."""

import time
from dataclasses import dataclass, replace
from functools import cached_property

from fedgauge.execution.identity import digest
from fedgauge.learners import Learner
from fedgauge.learners.learner import Outcome
from fedgauge.scoring.metrics import Scorer
from fedgauge.sites.sites import Sites
from fedgauge.training.loop import Runtime


@dataclass(frozen=True, eq=False)
class Trial:
    label: str
    sites: Sites
    learner: Learner
    scorer: Scorer

    @cached_property
    def key(self) -> str:
        """Equal for trials that must have the same outcome."""
        return digest([self.sites.fingerprint, self.learner, self.scorer])

    def run(self, runtime: Runtime) -> Outcome:
        started = time.perf_counter()
        outcome = self.learner.fit_under(self.sites, runtime).outcome(self.sites, self.scorer)
        earlier = runtime.checkpointer.earlier_seconds if runtime.checkpointer else 0
        return replace(outcome, seconds=earlier + time.perf_counter() - started)
