"""Checks on settings and setups that several algorithms share."""

from fedgauge.errors import FedgaugeError, warn
from fedgauge.models.layout import Layout


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise FedgaugeError(f"{name} must be true or false, not {value!r}")


def check_stable(pull: float, inner_lr: float) -> None:
    """A step on (pull/2)‖θ − w‖² multiplies θ − w by 1 − inner_lr × pull."""
    if pull * inner_lr >= 2:
        raise FedgaugeError(
            f"pull={pull:g} with inner_lr={inner_lr:g} diverges on any data; "
            "lower either until their product is below 2"
        )


def warn_reduces(name: str, other: str, reason: str) -> None:
    warn(f"{name} reduces to {other} here: {reason}")


def warn_without_body(name: str, other: str, layout: Layout) -> None:
    if len(layout.layers) == 1:
        warn_reduces(name, other, "the model has one trainable layer, so it is all head")
