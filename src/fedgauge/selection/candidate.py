"""A candidate: a learner under a label, with the settings to try for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import nn

from fedgauge.algorithms import Algorithm, Separate
from fedgauge.errors import FedgaugeError
from fedgauge.learners import Learner, NetworkLearner
from fedgauge.learners.additive.alone import LeaningGuess
from fedgauge.learners.learner import Role, Setting
from fedgauge.learners.network import role_of
from fedgauge.learners.plain import field_values
from fedgauge.learners.table_learner import TableLearner
from fedgauge.settings import Settings
from fedgauge.sites.sites import Overview

Options = Mapping[str, tuple[Any, ...]]
"""Values to try, by name. Tuning starts from the first of each."""

Maker = Callable[[Overview, int], Learner]
"""From the data and a seed. Preprocessing on other rows may give a model other inputs."""
ModelMaker = Callable[[Overview, int], nn.Module]

_NEEDING_A_RANKING = ("auc", "balanced_accuracy", "f1")
"""By these metrics a guess is as bad as can be, however little its loss falls short."""


@dataclass(frozen=True, eq=False)
class Candidate:
    label: str
    role: Role
    forms: Mapping[str | None, Maker]
    """The kinds of model that it may take, the simplest first. None names the only one."""
    options: Options = field(default_factory=dict)
    """The first is the main one, such as the learning rate: all its values are tried."""
    listed: tuple[str, ...] = ()
    """The other options whose values the user gave; all of those must be tried too."""
    extensible: tuple[str, ...] = ()
    """The options that may go beyond their values, when the best one lies at an end."""
    trials: int | None = None
    """In place of the protocol's."""
    simpler: "tuple[Candidate, ...]" = ()
    """Other families of models that it tunes too, and takes if they do best."""
    scout: "Candidate | None" = None
    """Whose choice of form it takes over, if it does not choose for itself."""
    is_baseline: bool = False
    """Gains are measured against it."""
    is_shown_apart: bool = False
    skipped: str | None = None
    """Why it cannot be run on this data."""

    @property
    def main_option(self) -> str | None:
        return next(iter(self.options), None)

    @property
    def other_options(self) -> Options:
        return dict(list(self.options.items())[1:])

    @property
    def openings(self) -> list[Setting]:
        """Each value of the main option, with the first of the others."""
        first = {name: values[0] for name, values in self.options.items()}
        main = self.main_option
        return [{}] if main is None else [first | {main: each} for each in self.options[main]]

    @property
    def families(self) -> "tuple[Candidate, ...]":
        return (*self.simpler, self)

    @property
    def has_choices(self) -> bool:
        """A plain yardstick needs no validation score."""
        return self.role != "reference" or bool(self.options)

    def learner(self, form: str | None, about: Overview, seed: int, setting: Setting) -> Learner:
        return self.forms[form](about, seed).with_seed(seed).with_setting(setting)


def learner_candidate(
    label: str, learner: Learner, settings: Settings, options: Options, form: str | None = None
) -> Candidate:
    if settings.ignore_label is not None:
        # It would be fitted to the padding and scored on it, unlike the networks beside it.
        raise FedgaugeError(f"ignore_label applies only to networks, which {label} is not")
    if settings.privacy and learner.role == "federated":
        raise FedgaugeError(
            f"{label} cannot train with privacy: its clients send exact sums; choose a network's "
            "algorithm, such as fedavg, ditto or mr_mtl"
        )
    is_baseline = label == "separate" and learner.role == "alone"
    forms: dict[str | None, Maker] = {form: lambda about, seed: learner}
    return Candidate(label, learner.role, forms, options, is_baseline=is_baseline)


def best_alone(
    network: Candidate,
    families: Mapping[str, TableLearner],
    about: Overview,
    metric: str,
    is_private: bool = False,
) -> Candidate:
    """Training alone, with every other family of models that a site could fit by itself."""
    # Networks start at the mean of all clients' targets, which ε does not count. If training alone
    # could not lean on that mean too, federating would win under any noise.
    if leans := is_private and about.task == "regression":
        families = {**families, "guess": LeaningGuess()}
    simpler, trials = [], network.trials and max(network.trials, 3)
    for form, learner in families.items():
        if not learner.obstacle(about) and (form != "guess" or metric not in _NEEDING_A_RANKING):
            options = default_options(learner, Settings())
            family = learner_candidate(network.label, learner, Settings(), options, form)
            simpler.append(replace(family, extensible=tuple(options), trials=trials))
    # The linear family is solved exactly, so it need not also be trained as a network.
    solved = [] if leans else [form for family in simpler for form in family.forms]
    forms = {form: make for form, make in network.forms.items() if form not in solved}
    return replace(network, forms=forms or network.forms, scout=None, simpler=tuple(simpler))


def network_candidate(
    label: str,
    algorithm: Algorithm,
    settings: Settings,
    models: Mapping[str, ModelMaker],
    options: Options,
    learner: Callable[[nn.Module, Algorithm, Settings], Learner] = NetworkLearner,
) -> Candidate:
    if role_of(algorithm) != "federated":
        settings = replace(settings, privacy=None)  # Yardsticks take no noise.

    def make(model: ModelMaker, about: Overview, seed: int) -> Learner:
        return learner(model(about, seed), algorithm, settings)

    forms: dict[str | None, Maker] = {name: partial(make, each) for name, each in models.items()}
    return Candidate(label, role_of(algorithm), forms, options, is_baseline=algorithm == Separate())


def default_options(method: Algorithm | Learner, settings: Settings) -> Options:
    """Its own grid, starting from the values it has now."""
    current = field_values(settings) | field_values(method)
    return {
        name: tuple(dict.fromkeys([current.get(name, values[0]), *values]))
        for name, values in method.grid.items()
    }
