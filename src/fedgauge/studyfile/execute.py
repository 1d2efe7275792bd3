"""Runs a study file."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedgauge._explaining import explained
from fedgauge.errors import FedgaugeError
from fedgauge.execution.plan import Plan
from fedgauge.scoring.metrics import Scorer
from fedgauge.selection.automatic import rehearse, scorer_for
from fedgauge.selection.comparison import Comparison
from fedgauge.selection.fixed_split import check_split, compare_on_split, expected_trials
from fedgauge.selection.search import Problem, Search
from fedgauge.selection.tuning import Protocol
from fedgauge.studyfile.build import build_model, build_searches
from fedgauge.studyfile.spec import Study


@dataclass(frozen=True)
class Prepared:
    """A study with its data loaded and its models built."""

    searches: Sequence[Search]
    problems: Sequence[Problem]
    protocol: Protocol
    scorer: Scorer

    @property
    def trials(self) -> int:
        """About how many the plan takes."""
        return expected_trials(self.searches, len(self.problems), self.protocol)

    def plan(self) -> Plan[Comparison]:
        return compare_on_split(self.searches, self.problems, self.protocol, self.scorer)

    def rehearse(self) -> None:
        for search in self.searches:
            with explained(f"algorithms.{search.label}: "):
                _check_budget(search, self.protocol)
                rehearse(search, self.problems[0])


def plan_study(study: Study) -> tuple[Plan[Comparison], int]:
    """The study's plan and about how many trials it takes. Bad settings are refused here."""
    prepared = prepare(study)
    prepared.rehearse()
    return prepared.plan(), prepared.trials


def prepare(study: Study) -> Prepared:
    searches = build_searches(study)
    with explained("data: "):
        federation = study.data.load()
        check_split(federation)
    with explained("model: "):
        problems = [Problem(federation, build_model(study, federation, s), s) for s in study.seeds]
    scorer = scorer_for(problems[0], searches[0])
    protocol = Protocol(
        sign=scorer.sign,
        search=study.tuning.search,
        trials=study.tuning.trials,
        best_round=study.tuning.round == "best",
        match=study.training.match,
    )
    return Prepared(searches, problems, protocol, scorer)


def _check_budget(search: Search, protocol: Protocol) -> None:
    needed = len(search.rates) + sum(len(search.options[name]) - 1 for name in search.listed)
    if needed > protocol.entrants(search):
        raise FedgaugeError(
            f"its listed values need {needed} trials, but each algorithm has "
            f'{protocol.entrants(search)}; set tuning.trials = {needed}, or tuning.search = "grid"'
        )
