"""Turns a validated study into the candidates and the fold that the procedure takes."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError
from torch import nn

from fedgauge import _random, models
from fedgauge._explaining import explained
from fedgauge.algorithms import Algorithm, Separate
from fedgauge.algorithms.core import FineTune
from fedgauge.algorithms.registry import BUILT_IN
from fedgauge.data import Federation
from fedgauge.errors import FedgaugeError, check_choice
from fedgauge.learners import ALONE, TOGETHER, Learner, NetworkLearner
from fedgauge.learners.additive.alone import LeaningGuess
from fedgauge.learners.plain import field_values
from fedgauge.models.seeding import seeded
from fedgauge.selection.candidate import (
    Candidate,
    ModelMaker,
    best_alone,
    default_options,
    learner_candidate,
    network_candidate,
)
from fedgauge.selection.folds import as_given
from fedgauge.selection.procedure import Procedure
from fedgauge.selection.tuning import Protocol
from fedgauge.settings import Participation, Privacy, Settings
from fedgauge.studyfile.imports import call_factory, import_object
from fedgauge.studyfile.spec import Study, TrainingSection
from fedgauge.switch import RULES

T = TypeVar("T")

OWN_TRAINING_KEYS = (
    "lr",
    "local_epochs",
    "local_steps",
    "batch_size",
    "optimizer",
    "momentum",
    "weight_decay",
    "clip",
    "lr_schedule",
    "evaluate_every",
)
"""What one algorithm may set for itself. Rounds, clients and the loss stay the same for all."""


def procedure_of(study: Study) -> Procedure:
    """With its data loaded and its models built."""
    models: dict[int, nn.Module] = {}
    candidates = candidates_of(study, lambda about, seed: models[seed])
    with explained("data: "):
        design = as_given(study.data.load(), study.seeds)
    with explained("model: "):
        models |= {seed: _model(study, design.federation, seed) for seed in study.seeds}
    sites, settings = design.folds[0].choosing(), replace(_settings(study), switch=None)
    scorer = sites.enrol(models[study.seeds[0]], Separate(), settings).evaluator.scorer
    tuning, is_best = study.tuning, study.tuning.round == "best"
    rules = tuning.search, tuning.trials, is_best, study.training.match
    protocol = Protocol(scorer, *rules, privacy=settings.privacy)
    for each in candidates:
        needed = len(each.openings) + sum(len(each.options[name]) - 1 for name in each.listed)
        if needed > (allowed := protocol.settings_for(each)):
            raise FedgaugeError(
                f"algorithms.{each.label}: its listed values need {needed} trials, but each "
                f'algorithm has {allowed}; set tuning.trials = {needed}, or tuning.search = "grid"'
            )
    # Else a learner for tables could win by its kind of model, and not by federating.
    used = [table.get("use", label) for label, table in study.algorithms.items()]
    if any(name in used for name in TOGETHER) and "use" not in study.algorithms.get("separate", {}):
        candidates[0] = best_alone(candidates[0], ALONE, sites.about, scorer.name)
    return Procedure(design, candidates, protocol)


def _model(study: Study, federation: Federation, seed: int) -> nn.Module:
    section, inputs, outputs = study.model, federation.input_shape, federation._plain_outputs
    if section.kind == "cnn":
        return models.cnn(inputs, outputs, seed=seed)
    if section.factory is None:
        return models.mlp(inputs, section.hidden or (), outputs, seed=seed)
    import_object(section.factory, study.folder)  # First, as importing may draw random numbers.
    with seeded(_random.key(seed, "weights")):
        offered = {"input_shape": inputs, "outputs": federation.outputs}
        model = call_factory(section.factory, study.folder, section.arguments or {}, **offered)
    if not isinstance(model, nn.Module):
        raise FedgaugeError(f"{section.factory} returned {type(model).__name__}, not an nn.Module")
    return model


def candidates_of(study: Study, model: ModelMaker) -> list[Candidate]:
    shared, candidates = _settings(study), []
    tables: dict[str, dict[str, Any]] = {"separate": {}, **study.algorithms}
    for label, table in tables.items():
        with explained(f"algorithms.{label}: "):
            candidates.append(_candidate(label, dict(table), study, shared, model))
    if not candidates[0].is_baseline:
        raise FedgaugeError(
            "algorithms.separate is the baseline; for the paper's form add separate_matched"
        )
    return candidates


def _settings(study: Study) -> Settings:
    given = study.training.model_dump(exclude={"lr", "match"})
    clients = [given.pop(key) for key in ("participation", "availability", "dropout", "stragglers")]
    given["batch_size"] = _as_argument("batch_size", given["batch_size"])
    given["metric"] = study.metric
    for key in ("loss", "augment", "metric"):
        name = given[key]
        found = import_object(name, study.folder) if name and ":" in name else name
        given[key] = found() if inspect.isclass(found) else found
    if study.personalization is not None:
        given["personalization"] = _fine_tuning(study.personalization)
    if study.switch is not None:
        with explained("switch: "):
            settings = dict(study.switch)
            check_choice("rule", rule := settings.pop("rule", "auto"), RULES)
            given["switch"] = _construct(RULES[rule], settings)
    if study.privacy is not None:
        with explained("[privacy]: "):
            given["privacy"] = _construct(Privacy, study.privacy)
    with explained("training: "):
        return Settings(participation=Participation(*clients), **given)


def _fine_tuning(table: Any) -> FineTune:
    with explained("personalization: "):
        if not isinstance(table, dict):
            raise FedgaugeError(f"must be one table, such as {{epochs = 5}}, not {table!r}")
        return _construct(FineTune, table)


def _as_argument(key: str, value: Any) -> Any:
    return None if (key, value) == ("batch_size", "all") else value


def _candidate(
    label: str, table: dict[str, Any], study: Study, shared: Settings, model: ModelMaker
) -> Candidate:
    """A list is a set of values to try; a single value is fixed."""
    kind, defaults = _find(table.pop("use", label), study.folder)
    # Training alone sends nothing, so its rounds are no budget that others must share.
    own_keys = [*OWN_TRAINING_KEYS, *["rounds"] * (label == "separate"), "personalization"]
    own_keys.append("fine_tune_lr")
    known = ["use", *_field_names(kind), *own_keys * issubclass(kind, Algorithm)]
    for key in table:
        check_choice("key", key, known)
    if "personalization" in table:
        shared = replace(shared, personalization=_fine_tuning(table.pop("personalization")))
    values = {key: given if isinstance(given, list) else [given] for key, given in table.items()}
    for key, choices in values.items():
        if not choices:
            raise FedgaugeError(f"{key} is an empty list")
        values[key] = [_checked(kind, key, choice, study.folder) for choice in choices]
    rates = values.pop("lr", study.training.lr) if issubclass(kind, Algorithm) else ()
    tuning_rates = {key: tuple(values.pop(key)) for key in values.keys() & {"fine_tune_lr"}}
    first = {key: choices[0] for key, choices in values.items()}
    own = {key: first.pop(key) for key in _field_names(kind) if key in first}
    method = _construct(kind, defaults | own)
    settings = replace(shared, **first)
    listed = {key: tuple(choices) for key, choices in values.items() if len(choices) > 1}
    for key in listed:
        for choice in listed[key]:  # Their own checks, before anything trains.
            replace(method if key in field_values(method) else settings, **{key: choice})
    listed |= tuning_rates
    usual = {k: v for k, v in default_options(method, settings).items() if k not in values}
    if isinstance(method, Learner):
        form = next((form for form, each in ALONE.items() if type(each) is kind), None)
        candidate = learner_candidate(label, method, settings, listed | usual, form)
    else:
        # Evaluations that are asked for anyway spare a further run to draw the switch curve.
        rules = () if settings.evaluate_every and study.switch is None else None
        is_best = study.tuning.round == "best"
        learner = partial(NetworkLearner, best_round=is_best, curve_rules=rules)
        options = {"lr": tuple(dict.fromkeys(rates))} | listed | usual
        forms: dict[str, ModelMaker] = {study.model.kind or "given": model}
        candidate = network_candidate(label, method, settings, forms, options, learner)
    return replace(candidate, listed=tuple(key for key in listed if key in candidate.other_options))


def _find(use: Any, folder: Path) -> tuple[Any, dict[str, Any]]:
    """The algorithm's class, and the settings that its name implies."""
    if isinstance(use, str) and ":" in use:
        kind = import_object(use, folder)
        is_method = inspect.isclass(kind) and issubclass(kind, Algorithm | Learner)
        if not is_method or inspect.isabstract(kind):
            raise FedgaugeError(f"{use} is not a subclass of Algorithm with a client_step")
        return kind, {}
    for_tables = *TOGETHER.values(), *ALONE.values(), LeaningGuess()
    named = BUILT_IN | {each.name: each for each in for_tables}
    check_choice("algorithm", use, named)
    return type(named[use]), field_values(named[use])


def _field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.init] if is_dataclass(kind) else []


def _checked(kind: Any, key: str, value: Any, folder: Path) -> Any:
    if key == "fine_tune_lr":
        return _construct(FineTune, {"lr": value}).lr
    if key not in _field_names(kind):
        checked = getattr(TrainingSection.model_validate({key: value}), key)
        return checked[0] if key == "lr" else _as_argument(key, checked)
    if get_type_hints(kind)[key] is not Algorithm:
        return _typed(kind, key, value)
    table = dict(value) if isinstance(value, dict) else {"use": value}
    inner, defaults = _find(table.pop("use", None), folder)
    return _construct(inner, defaults | table)


def _typed(kind: Any, key: str, value: Any) -> Any:
    if (wanted := get_type_hints(kind)[key]) is Algorithm:
        return value
    try:
        return TypeAdapter(wanted).validate_python(value)
    except ValidationError as error:
        raise FedgaugeError(f"{key} is {value!r}: {error.errors()[0]['msg'].lower()}") from None


def _construct(kind: Callable[..., T], settings: Mapping[str, Any]) -> T:
    for key in settings:
        check_choice("key", key, _field_names(kind))
    try:
        return kind(**{key: _typed(kind, key, value) for key, value in settings.items()})
    except TypeError as error:
        raise FedgaugeError(str(error).partition("() ")[2] or str(error)) from error
