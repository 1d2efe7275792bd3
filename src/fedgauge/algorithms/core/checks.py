"""Checks on settings and setups that several algorithms share."""

from dataclasses import MISSING, field, fields
from typing import Any

from fedgauge.errors import FedgaugeError, check_count, check_number, warn
from fedgauge.models.layout import Layout


def checked(default: Any = MISSING, **bounds: float) -> Any:
    """A field that must have its annotated type, and lie within `check_number`'s bounds.

    An `int` is a count, which unless `at_least` says otherwise starts at 1.
    """
    return field(default=default, metadata={"bounds": bounds})


class Checked:
    """A dataclass that refuses bad values in its `checked` fields."""

    @property
    def _prefix(self) -> str:
        """What comes before a field's name in a refusal."""
        return ""

    def __post_init__(self) -> None:
        for each in fields(self):  # type: ignore[arg-type]
            if "bounds" in each.metadata:
                value, bounds = getattr(self, each.name), each.metadata["bounds"]
                _check(self._prefix + each.name, value, each.type, bounds)


def _check(name: str, value: object, kind: Any, bounds: Any) -> None:
    if kind is bool:
        if not isinstance(value, bool):
            raise FedgaugeError(f"{name} must be true or false, not {value!r}")
    elif value is not None or not isinstance(None, kind):
        (check_count if issubclass(int, kind) else check_number)(name, value, **bounds)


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
