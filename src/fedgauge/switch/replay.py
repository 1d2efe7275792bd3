"""Applies a rule to the validation scores of a finished run."""

from dataclasses import dataclass
from functools import partial

from fedgauge.data.split import Array, Indices
from fedgauge.scoring.metrics import mean_score
from fedgauge.scoring.predictions import Model
from fedgauge.switch.rule import Rule, Situation, Switch, Watch


@dataclass(frozen=True)
class Recording:
    situation: Situation
    rounds: Indices
    training_costs: Array
    validation: dict[Model, Array]
    """Scores, shaped [rounds, training clients]."""

    def probe(self, place: int, model: Model, clients: Indices) -> tuple[Array, float]:
        cost = self.situation.probe_costs[model][clients].sum()
        return self.validation[model][place, clients], float(cost)


def replay(rule: Rule, recording: Recording) -> Switch | None:
    """What the rule decides if it sees only the recorded rounds; None if it wants later ones.

    With every round recorded, this is what it would have decided live.
    """
    watch, rounds = Watch(rule, recording.situation), recording.rounds.tolist()
    for place, round_ in enumerate(rounds):
        probe = partial(recording.probe, place)
        if choice := watch.after(round_, recording.training_costs[place], probe):
            threshold = mean_score(recording.validation["global"][rounds.index(choice.round)])
            return watch.outcome(choice, threshold)
    return None
