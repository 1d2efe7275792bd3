"""Writes what `compare` advises as a study file, with nothing left to tune."""

import inspect
import sys
import textwrap
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import tomli_w

from fedgauge._files import FORMAT
from fedgauge._words import printable
from fedgauge.algorithms import Algorithm
from fedgauge.algorithms.registry import BUILT_IN
from fedgauge.learners import Learner, NetworkLearner
from fedgauge.learners.plain import field_values, plain, shown
from fedgauge.results.model_files import describe_architecture
from fedgauge.scoring.metrics import METRICS, Metric, MetricChoice
from fedgauge.selection.choosing import Pick
from fedgauge.settings import CutShort, Participation, Settings
from fedgauge.sites.simulated import SimulatedSites
from fedgauge.studyfile.build import OWN_TRAINING_KEYS
from fedgauge.verdict.assessment import Assessment

Keys = dict[str, Any]

_YOUR_CODE, _YOUR_TABLE = "your_code.py", "table.parquet"
_HEADING = (
    "What `fedgauge compare` advised, at the settings that it chose. `fedgauge run` trains this "
    "without tuning, and scores it on one split of the rows. That split can give another "
    "verdict; on the same table, report that of `compare`."
)


def advised_study(
    assessment: Assessment, name: str, source: object, metric: MetricChoice
) -> str | None:
    """None if everything diverged. `source` and `metric` are as `compare` was given them."""
    if (advice := assessment.advice) is None:
        return None
    return _Writer(assessment, advice).text(name, source, metric)


class _Writer:
    def __init__(self, assessment: Assessment, advice: Pick) -> None:
        self._assessment, self._comparison = assessment, assessment.comparison
        self._advice, self._notes = advice, [_HEADING]
        # A study of training alone would have nothing to compare it with.
        alone = self._comparison.alone
        rival = self._comparison.federated if advice.label == "separate" else alone
        picks = {pick.label: pick for pick in (advice, rival) if pick}
        about = SimulatedSites(self._comparison.federation).about
        self._learners = {label: p.learner_for(about, p.attempt.seed) for label, p in picks.items()}
        self._networks = [n for n in self._learners.values() if isinstance(n, NetworkLearner)]

    def text(self, name: str, source: object, metric: MetricChoice) -> str:
        if self._advice.model == "global":
            self._notes.append("The advice is to use the global model, without personalizing.")
        if self._advice.label == "separate" and len(self._learners) > 1:
            self._notes.append("The advice is `separate`. The other entry is its best rival.")
        study = {
            "format": FORMAT,
            "name": name,
            "seeds": self._comparison.design.seeds,
            "metric": self._metric(metric),
            "min_gain": self._assessment.min_gain,
            "data": self._data(source),
        }
        shared = {}
        if self._networks:
            # Only `separate` may have rounds of its own.
            leading = min(self._networks, key=lambda each: each.role == "alone")
            shared = self._training(leading.settings)
            study |= {
                "model": self._model(),
                "training": shared,
                "privacy": field_values(leading.settings.privacy) or None,
            }
        study["tuning"] = {"trials": 1, "round": "last"}
        study["algorithms"] = {
            label: self._algorithm(learner, shared) for label, learner in self._learners.items()
        }
        notes = (textwrap.wrap(printable(each), 96) for each in dict.fromkeys(self._notes))
        comments = "#\n".join("".join(f"# {line}\n" for line in lines) for lines in notes)
        return f"{comments}\n{tomli_w.dumps(_without_none(plain(study)))}"

    def _metric(self, own: MetricChoice) -> str:
        scorer = self._comparison.scorer
        if scorer in METRICS[self._comparison.federation.task].values():
            return scorer.name
        if isinstance(own, Metric):
            self._notes.append("A study finds out for itself which way your metric runs.")
        return self._code(own.function if isinstance(own, Metric) else own, "metric")

    def _data(self, source: object) -> Keys:
        if (table := self._comparison.design.table) is None:
            what = "a function that returns your Federation, with validation and test rows"
            return {"source": "python", "factory": self._to_supply("make_federation", what)}
        if isinstance(source, str | PathLike):
            path = str(Path(source).expanduser().absolute())
        else:
            path = _YOUR_TABLE
            self._notes.append(
                f'Before you run this, save your DataFrame beside it: to_parquet("{_YOUR_TABLE}").'
            )
        options = {
            key: value
            for part in table.asked
            for key, value in field_values(part).items()
            if value != getattr(type(part), key, None)
        }
        return {"source": "table", "path": path, **options}

    def _model(self) -> Keys:
        shape = self._comparison.federation.input_shape
        built = [describe_architecture(each.model, shape) for each in self._networks]
        if built[0] != built[-1] and None not in built:
            self._notes.append(
                "A study has one model, so both get this one. The second entry was tuned for "
                f"{'an MLP' if (built[-1] or {}).get('hidden') else 'a linear model'}."
            )
        outputs = self._comparison.federation._plain_outputs
        if (found := built[0]) is None or found["outputs"] != outputs:
            what = f"a function that returns your {shown(self._networks[0].model)}"
            return {"factory": self._to_supply("make_model", what)}
        if found.get("hidden") == []:
            return {"kind": "linear"}
        return {"kind": found["kind"], "hidden": found.get("hidden")}

    def _training(self, settings: Settings) -> Keys:
        keys = field_values(settings)
        for elsewhere in ("personalization", "switch", "privacy", "metric", "seed"):
            del keys[elsewhere]
        keys |= {"batch_size": settings.batch_size or "all", "device": str(settings.device)}
        keys["rounds"] = max(1, settings.rounds)
        if settings.local_steps is not None:
            del keys["local_epochs"]
        keys |= {
            key: self._code(keys[key], key) for key in ("loss", "augment") if callable(keys[key])
        }
        keys["autocast"] = settings.autocast and "bfloat16"
        if not isinstance(settings.class_weights, str | None):
            keys["class_weights"] = [float(each) for each in settings.class_weights]
        if isinstance(clients := settings.participation, Participation):
            keys |= field_values(clients)
            keys["participation"] = keys.pop("share")
        elif callable(clients):
            self._notes.append("A study cannot name your participation, so all clients take part.")
            del keys["participation"]
        return keys | {"lr_schedule": self._schedule(settings)}

    def _schedule(self, settings: Settings) -> str | None:
        if isinstance(schedule := settings.lr_schedule, CutShort):
            if schedule.rounds != settings.rounds and schedule.schedule in ("linear", "cosine"):
                self._notes.append("The rate's schedule was cut short in `compare`; here it ends.")
            schedule = schedule.schedule
        if isinstance(schedule, str):
            return schedule
        self._notes.append("A study cannot name your lr_schedule, so the rate is constant.")
        return None

    def _algorithm(self, learner: Learner, shared: Keys) -> Keys:
        if not isinstance(learner, NetworkLearner):
            use = learner.name if _is_ours(learner) else self._code(type(learner), "learner")
            return {"use": use, **_fixed(learner.described())}
        settings, keys = learner.settings, self._method(learner.algorithm)
        training = self._training(settings)
        own = {
            key: training.get(key)
            for key in ("rounds", *OWN_TRAINING_KEYS)
            if key not in keys and training.get(key) != shared.get(key)
        }
        tuning = asdict(settings.personalization) if settings.personalization else None
        return _fixed(keys) | own | {"personalization": tuning}

    def _method(self, algorithm: Algorithm) -> Keys:
        names = (name for name, each in BUILT_IN.items() if type(each) is type(algorithm))
        use = next(names, None) or self._code(type(algorithm), "algorithm")
        return {"use": use} | {
            key: self._method(value) if isinstance(value, Algorithm) else value
            for key, value in field_values(algorithm).items()
        }

    def _code(self, own: Any, what: str) -> str:
        """How a study names the user's function or class. Importing a script would run it again."""
        module, name = sys.modules.get(getattr(own, "__module__", "")), getattr(own, "__name__", "")
        is_importable = module and module.__name__ != "__main__" and hasattr(module, "__file__")
        if not (module and is_importable and getattr(module, name, None) is own):
            return self._to_supply(name if name.isidentifier() else what, f"your {what}")
        return f"{module.__name__ if module.__package__ else inspect.getfile(module)}:{name}"

    def _to_supply(self, name: str, what: str) -> str:
        self._notes.append(
            f"Before you run this, define `{name}` in {_YOUR_CODE} beside it: {what}."
        )
        return f"{_YOUR_CODE}:{name}"


def _is_ours(learner: Learner) -> bool:
    return type(learner).__module__.startswith("fedgauge.")


def _fixed(settings: Mapping[str, Any]) -> Keys:
    """A study takes a bare list for values to try."""
    return {key: [v] if isinstance(v, list | tuple) else v for key, v in settings.items()}


def _without_none(value: Any) -> Any:
    """TOML has no None; a key that is left out takes its default."""
    if isinstance(value, list):
        return [_without_none(each) for each in value if each is not None]
    if isinstance(value, dict):
        return {key: _without_none(each) for key, each in value.items() if each is not None}
    return value
