"""When to stop federating and personalize. Rules read validation rows only."""

from fedgauge.switch.at_round import AtRound
from fedgauge.switch.auto import Auto
from fedgauge.switch.plateau import Plateau
from fedgauge.switch.rule import Rule, Switch
from fedgauge.switch.threshold import Threshold

RULES: dict[str, type[Rule]] = {rule.name: rule for rule in (AtRound, Threshold, Plateau, Auto)}

__all__ = ["AtRound", "Auto", "Plateau", "Switch", "Threshold"]
