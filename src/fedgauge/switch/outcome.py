"""What a rule decided."""

from dataclasses import dataclass

from fedgauge.switch.rule import Choice, Moment, Rule, Watch


@dataclass(frozen=True)
class Switch:
    """What a switch rule decided and what that cost, as `run.switch`.

    All fields are plain values, so `dataclasses.asdict` gives JSON.
    """

    rule: str
    round: int
    """The round whose checkpoint clients personalized."""
    rounds_run: int
    """Later than `round` if the rule went back to a better checkpoint."""
    reason: str
    probes: int
    """How often the rule scored models on validation rows."""
    probe_cost: float
    """In gradient evaluations, forward passes included."""
    probe_share: float
    """The probes' part of the cost of training and probing together."""
    threshold: float | None
    """The global model's validation score at `round`: this choice, put as a `Threshold`."""


def outcome(
    rule: Rule, watch: Watch, choice: Choice, last: Moment, threshold: float | None
) -> Switch:
    total = watch.probe_cost + last.training_cost
    return Switch(
        rule=rule.name,
        round=int(choice.round),
        rounds_run=int(last.round),
        reason=choice.reason,
        probes=watch.probes,
        probe_cost=float(watch.probe_cost),
        probe_share=float(watch.probe_cost / total) if total else 0.0,
        threshold=threshold,
    )
