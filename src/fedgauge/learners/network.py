"""A PyTorch module and a federated algorithm, as a learner."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import torch
from torch import nn

from fedgauge import _random
from fedgauge.algorithms import Algorithm, Pooled, Separate
from fedgauge.algorithms.core import FineTune
from fedgauge.data.split import Array, Split
from fedgauge.engines.population import examples_for
from fedgauge.learners.learner import Fitted, Learner, ModelScore, Outcome, Role, Setting
from fedgauge.learners.plain import field_values, plain_fields
from fedgauge.scoring.metrics import Scorer
from fedgauge.scoring.predictions import MODELS, Model
from fedgauge.settings import CutShort, Settings
from fedgauge.sites.sites import Sites
from fedgauge.switch import Auto, Plateau
from fedgauge.switch.rule import Rule
from fedgauge.training.loop import Runtime, train_on
from fedgauge.training.run import Run
from fedgauge.training.switch_curve import switch_curve

_EVALUATIONS = 10
"""Points on a curve unless the settings say otherwise; each personalizes every client."""
_SWITCH_CURVE_POINTS = 15


class StoppedError(Exception):
    """Ends a run or a plan that was started only to look at it."""


def role_of(algorithm: Algorithm) -> Role:
    if isinstance(algorithm, Separate):
        return "alone"
    return "reference" if isinstance(algorithm, Pooled) else "federated"


@dataclass(frozen=True)
class NetworkLearner(Learner):
    model: nn.Module
    algorithm: Algorithm
    settings: Settings
    best_round: bool = True
    """Whether validation rows pick the round to score, rather than taking the last."""
    curve_rules: tuple[Rule, ...] | None = None
    """If given, keep the switch curve with these rules marked; if empty, with the usual ones."""

    def fit(self, sites: Sites) -> "TrainedNetwork":
        return self.fit_under(sites, Runtime())

    def fit_under(self, sites: Sites, runtime: Runtime) -> "TrainedNetwork":
        settings = self.settings
        if settings.privacy:
            # Else every fold would get the same noise, and so would the refit of what tuning chose
            # for its luck with that noise.
            settings = replace(settings, seed=_random.key(settings.seed, sites.fingerprint))
        run = train_on(sites, self.model, self.algorithm, settings, runtime)
        return TrainedNetwork(self, run)

    @property
    def role(self) -> Role:
        return role_of(self.algorithm)

    @property
    def round_budget(self) -> int:
        return self.settings.rounds

    @property
    def reads_validation_rows(self) -> bool:
        return self.settings.clients_choose_length

    @property
    def can_switch(self) -> bool:
        return self.algorithm.has_global_model and self.role == "federated"

    def changed(self, **settings: Any) -> Self:
        return replace(self, settings=replace(self.settings, **settings))

    def with_setting(self, setting: Setting) -> Self:
        """Each name is a field of the algorithm, of `Settings`, or of a part of those."""
        setting = dict(setting)
        if "fine_tune_lr" in setting:
            asked = self.settings.personalization or FineTune()
            setting["personalization"] = replace(asked, lr=setting.pop("fine_tune_lr"))
        if (privacy := self.settings.privacy) and "privacy_clip" in setting:
            setting["privacy"] = replace(privacy, clip=setting.pop("privacy_clip"))
        own = {name: setting[name] for name in setting.keys() & field_values(self.algorithm)}
        algorithm = replace(self.algorithm, **own) if own else self.algorithm  # type: ignore[type-var]
        learner = replace(self, algorithm=algorithm)
        learner = learner.changed(**{name: setting[name] for name in setting if name not in own})
        if not learner.settings.evaluate_every:
            learner = learner.changed(evaluate_every=max(1, learner.round_budget // _EVALUATIONS))
        if learner.can_switch:
            return learner
        return replace(learner.changed(switch=None), curve_rules=None)

    def with_seed(self, seed: int) -> Self:
        return self.changed(seed=seed)

    def stopped_at(self, round_: int, model: Model) -> Self:
        changes: dict[str, Any] = {"rounds": round_, "switch": None, "evaluate_every": None}
        if self.settings.lr_schedule != "constant":
            changes["lr_schedule"] = CutShort(self.settings.lr_schedule, self.round_budget)
        if model == "global" and self.reads_validation_rows:
            changes["personalization"] = None
        return replace(self.changed(**changes), best_round=False, curve_rules=None)

    def drawing_switch_curve(self) -> Self:
        """A run of the whole budget that is evaluated often, with its own rule marked on it."""
        rule, rounds = self.settings.switch, self.round_budget
        usual = [each for each in (Auto(), Plateau()) if type(each) is not type(rule)]
        every = max(1, min(self.settings.evaluate_every or rounds, rounds // _SWITCH_CURVE_POINTS))
        whole = self.changed(switch=None, evaluate_every=every)
        return replace(whole, curve_rules=(rule, *usual) if rule else ())

    def rehearse(self, sites: Sites) -> None:
        def stop(_: int) -> None:
            raise StoppedError

        with suppress(StoppedError):
            self.changed(local_steps=1, switch=None).fit_under(sites, Runtime(on_round=stop))

    def described(self) -> dict[str, Any]:
        return plain_fields(self.algorithm)


@dataclass(frozen=True)
class TrainedNetwork(Fitted):
    learner: NetworkLearner
    run: Run

    def module(self, client: str | None) -> nn.Module:
        return self.run.global_model() if client is None else self.run.personal_model(client)

    @torch.no_grad()
    def predict(self, rows: Split, model: Model) -> Array:
        setup = self.run._evaluator.setup
        inputs = examples_for(network := setup.engine.network, rows.x, rows.x[:0]).x
        own = ((name if model == "personal" else None, inputs[at]) for name, at in rows.slices())
        outputs = torch.cat(
            [network.calling(self.module(client), x) for client, x in own if len(x)]
        )
        return setup.form.standard(outputs).cpu().numpy()

    def outcome(self, sites: Sites, scorer: Scorer) -> Outcome:
        """The run has scored itself along the way, with all clients at once."""
        run, rules, models = self.run, self.learner.curve_rules, {}
        best = dict(run._history.best) if self.learner.best_round else {}
        if self.learner.settings.switch is not None:
            best.pop("personal", None)  # The rule has chosen their round.
        for model in MODELS if run.algorithm.has_global_model else MODELS[1:]:
            if record := run._final and best.get(model, run._final):
                costs, found = (record.gradient_evaluations, record.bytes_sent), record.evaluation
                scores = found.score(model, "validation"), found.predictions.get((model, "test"))
                models[model] = ModelScore(record.round, *costs, *scores, record.merits.get(model))
        has_curve = rules is not None and run.status == "ok"
        clients = run._history.by_client()
        return Outcome(
            models,
            diverged_round=run.diverged_round,
            engine=run.engine,
            epsilon=run.epsilon,
            never_sampled=len(run.never_sampled),
            by_round=run._history.by_round(),
            by_client={name: clients[name] for name in clients if name not in ("client", "group")},
            merits=run._history.merits(),
            switch=asdict(run.switch) if run.switch else None,
            switch_curve=switch_curve(run, rules or None) if has_curve else None,
        )
