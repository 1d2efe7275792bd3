"""Scores and paired gains for everything in a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fedgauge.data.split import Array
from fedgauge.scoring.calibration import Calibration, calibration
from fedgauge.scoring.gains import ClientGains, Gain, Pairing, client_gains, mean_of_defined
from fedgauge.scoring.metrics import METRICS, Scorer, Weighting
from fedgauge.scoring.predictions import Group, Repeats
from fedgauge.selection.choosing import Pick, consensus, mean_of
from fedgauge.selection.follow_up import NewClients, Smaller
from fedgauge.selection.procedure import Comparison, Contender

Verdict = Literal["train_alone", "federate", "federate_and_personalize", "too_close"]


@dataclass(frozen=True)
class Assessment:
    comparison: Comparison
    min_gain: float
    new_clients: NewClients | None = None
    smaller: Sequence[Smaller] = ()
    with_calibration: bool = True
    by_budget: "Sequence[Assessment]" = ()
    """If several privacy budgets were compared, all of them, the smallest first."""

    @property
    def everyone(self) -> dict[str, Contender]:
        return {**self.comparison.contenders, **self.comparison.references}

    @property
    def alone(self) -> Repeats:
        return self.comparison.contenders["separate"].personal

    @cached_property
    def _pairing(self) -> Pairing:
        scored = [self.comparison.federated_test, *(c.personal for c in self.everyone.values())]
        rows = next(repeats[0] for repeats in scored if repeats)
        return self.comparison.design.pairing(self.comparison.scorer, rows)

    def by_client(self, repeats: Repeats) -> Array:
        """The training clients' scores, as means over seeds."""
        by_seed = np.array([self.comparison.scorer.per_client(each) for each in repeats])
        return mean_of_defined(by_seed, axis=0)[self.span("training")]

    def span(self, group: Group) -> slice:
        federation = self.comparison.federation
        training = len(federation.clients)
        unseen = len(federation.unseen.clients) if federation.unseen else 0
        return slice(0, training) if group == "training" else slice(training, training + unseen)

    def score(
        self,
        repeats: Repeats,
        group: Group = "training",
        weighting: Weighting = "clients",
        scorer: Scorer | None = None,
    ) -> float | None:
        """The mean over seeds."""
        span, scorer = self.span(group), scorer or self.comparison.scorer
        if span.start == span.stop:
            return None
        own = (each.clients(span.start, span.stop) for each in repeats)
        return mean_of(scorer.overall(each, weighting) for each in own)

    def gain(
        self, repeats: Repeats, over: Repeats | None = None, group: Group = "training"
    ) -> Gain | None:
        """Over training alone, unless `over` is given."""
        over = self.alone if over is None else over
        if not repeats or not over:
            return None
        gain = self._pairing(repeats, over, self.span(group))
        if gain and repeats is over:
            return replace(gain, mean=0.0, interval=(0.0, 0.0))
        return gain

    def client_gains(self, repeats: Repeats) -> ClientGains | None:
        gain = self.gain(repeats)
        return client_gains(gain) if gain else None

    @cached_property
    def federation_gain(self) -> Gain | None:
        return self.gain(self.comparison.federated_test)

    @cached_property
    def personalization_gain(self) -> Gain | None:
        return self.gain(self.comparison.federated_test, self.comparison.global_test)

    @cached_property
    def verdict(self) -> Verdict:
        return decide(self.federation_gain, self.personalization_gain, self.min_gain)

    @property
    def advice(self) -> Pick | None:
        """What the verdict says to use or, if it is too close, what validation rows chose."""
        comparison = self.comparison
        if self.verdict == "too_close":
            return comparison.recommended
        if self.verdict == "train_alone":
            return comparison.alone
        chosen = (each.best_federated for each in comparison.by_fold)
        personal = [pick for pick in chosen if pick and pick.model == "personal"]
        if self.verdict == "federate_and_personalize" and 0 < len(personal) < len(
            comparison.by_fold
        ):
            return consensus(personal)
        return comparison.best_global if self._advises_global else comparison.federated

    @property
    def _advises_global(self) -> bool:
        """Whether the verdict is to federate, and personalizing does harm."""
        gain = self.personalization_gain
        does_harm = gain is not None and gain.interval is not None and gain.interval[1] < 0
        return self.verdict == "federate" and does_harm

    @property
    def advised_test(self) -> Repeats:
        """The held-out predictions of the advice, as each fold made that choice for itself."""
        comparison = self.comparison
        if self.advice is comparison.alone:
            return self.alone
        return comparison.global_test if self._advises_global else comparison.federated_test

    @cached_property
    def calibration(self) -> Calibration | None:
        """With the first seed. A user's metric may be for outputs that are not logits."""
        comparison = self.comparison
        is_classifier = comparison.scorer in METRICS["classification"].values()
        if not (self.with_calibration and is_classifier and self.advised_test):
            return None
        rows = self.advised_test[0].clients(0, len(comparison.federation.clients))
        has_classes = len(comparison.federation.class_names) > 1
        if rows.targets.ndim > 1 or rows.targets.min(initial=0) < 0 or not has_classes:
            return None
        return calibration(comparison.design.calibration_sums(rows))


def gain_figures(gain: Gain | None) -> dict[str, Any]:
    """As the summary holds a gain."""
    interval = list(gain.interval) if gain and gain.interval else None
    return {"gain": gain.mean if gain else None, "interval": interval}


def decide(federation: Gain | None, personalization: Gain | None, min_gain: float) -> Verdict:
    """From the gains over training alone and over the best global model."""
    if federation is None or federation.interval is None:
        return "too_close"
    if federation.interval[0] <= min_gain:
        return "train_alone" if federation.interval[1] < min_gain else "too_close"
    # Without that gain, no algorithm has a global model to offer.
    if not personalization or (personalization.interval and personalization.interval[0] > min_gain):
        return "federate_and_personalize"
    return "federate"
