"""Tells experiment trackers about trials."""

import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import pandas as pd

from fedgauge._files import writing
from fedgauge.errors import FedgaugeError
from fedgauge.execution.trial import Plan, T, Trial
from fedgauge.learners.learner import Outcome
from fedgauge.learners.plain import field_values
from fedgauge.verdict.sentences import point_text

Tracker = Callable[[dict[str, Any]], object]


def tracked(plan: Plan[T], point: Mapping[str, Any], trackers: Sequence[Tracker]) -> Plan[T]:
    """Reports each distinct trial once, in an order that does not depend on where it ran."""
    reported = set()
    try:
        trials = next(plan)
        while True:
            outcomes = yield trials
            for trial, outcome in zip(trials, outcomes, strict=True):
                for tracker in () if trial.key in reported else trackers:
                    tracker(_record(point, trial, outcome))
                reported.add(trial.key)
            trials = plan.send(outcomes)
    except StopIteration as stop:
        return cast(T, stop.value)


def _record(point: Mapping[str, Any], trial: Trial, outcome: Outcome) -> dict[str, Any]:
    training = field_values(getattr(trial.learner, "settings", None))
    settings = {k: v for k, v in training.items() if isinstance(v, str | int | float | None)}
    settings |= trial.learner.described()
    return {
        "id": trial.key,
        "point": dict(point),
        "algorithm": trial.label,
        "seed": settings.pop("seed", None),
        "settings": settings,
        "diverged_round": outcome.diverged_round,
        "history": pd.DataFrame({"round": [], **outcome.by_round}).astype({"round": int}),
    }


def tensorboard_tracker(out: str | Path | None) -> Tracker:
    if out is None:
        raise FedgaugeError("TensorBoard logs go into the result folder, so give out= as well")
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise FedgaugeError(
            "TensorBoard is not installed; pip install 'fedgauge[tensorboard]'"
        ) from error

    def log(trial: dict[str, Any]) -> None:
        run = f"lr={trial['settings'].get('lr')} seed={trial['seed']} {trial['id'][:12]}"
        names = filter(None, (point_text(trial["point"]), trial["algorithm"], run))
        folder = Path(out, "trials", "tensorboard", *map(_as_folder_name, names)).absolute()
        # A resumed study reports its trials again, which must not double their curves.
        shutil.rmtree(folder, ignore_errors=True)
        with writing(folder), cast(Any, SummaryWriter)(str(folder)) as writer:
            for name, curve in trial["history"].set_index("round").items():
                for round_, value in curve.dropna().items():
                    writer.add_scalar(name, value, round_)

    return log


def _as_folder_name(text: str) -> str:
    name = re.sub(r"[^\w.=,+-]+", "_", text.replace(" = ", "="), flags=re.ASCII)
    return name[:120].strip(".") or "_"
