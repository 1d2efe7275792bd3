"""Personalizes copies of the models and scores them. It never changes the training state."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedgauge import _random
from fedgauge.algorithms.core import Algorithm, Clients, FineTune, Personal, Setup, Shared
from fedgauge.algorithms.core.fine_tune import Shortened
from fedgauge.algorithms.core.state import ClientStore
from fedgauge.data.arrays import NO_LABEL
from fedgauge.data.split import Array, Indices, expand_ranges, starts_of
from fedgauge.data.splitting.parts import scored_units
from fedgauge.engines.allocation import Collector, empty_rows
from fedgauge.engines.batches import Batches
from fedgauge.engines.shuffling import steps_per_epoch
from fedgauge.models.network import mix_outputs
from fedgauge.scoring.gains import Gain, Jackknife
from fedgauge.scoring.metrics import Scorer, mean_score
from fedgauge.scoring.predictions import MODELS, Group, Model, Predictions, condensed
from fedgauge.sites.lengths import SHARES, Lengths, choose_lengths
from fedgauge.switch.rule import Situation

SCORED_PARTS = ("validation", "test")

_JACKKNIFE_GROUPS = 10
"""Fewer than the verdict's, since every trial may draw a curve."""
_MOST_KEPT_OUTPUTS = 4096
"""For one row. A table never has as many classes."""
_FEW_CLASSES = 8
_FORWARD_COST = 0.5
"""Of a forward pass against a gradient: a third in deep models, but half in linear ones."""


@dataclass(frozen=True)
class Evaluation:
    """Arrays have one entry for each evaluated client. What could not be measured is absent."""

    scores: dict[tuple[Model, str], Array]
    predictions: dict[tuple[Model, str], Predictions] = field(repr=False)
    is_unseen: Array
    global_norm: float | None
    personal_norms: Array
    distances: Array
    """‖personal − global‖; NaN without a global model."""
    gradient_evaluations: int
    """What personalizing cost."""
    is_finite: bool
    fine_tune_shares: Array | None = None
    """How much of the fine-tuning each client took, if they chose."""

    def score(self, model: Model, part: str, group: Group = "training") -> float | None:
        scores = self.scores.get((model, part))
        return None if scores is None else mean_score(scores[self.is_unseen == (group == "unseen")])


@dataclass(frozen=True)
class Evaluator:
    setup: Setup
    algorithm: Algorithm
    scorer: Scorer
    personalization: FineTune | None
    keeps_logits: bool = field(default=False, kw_only=True)

    @property
    def _clients_choose(self) -> bool:
        return self.personalization is not None and self.personalization.per_client

    def personalize(
        self, server: Shared, store: ClientStore, indices: Indices, shares: Array | None = None
    ) -> tuple[Personal, Clients]:
        asked = self.personalization
        if asked is not None and shares is not None:
            asked = Shortened(**asdict(asked), shares=shares)
        clients = Clients(self.setup, store, indices, personalization=asked)
        with self.algorithm._seeded(self.setup, "personalize", int(indices[0])):
            made = self.algorithm.personalize(server, clients)
        if isinstance(made, Personal):
            return replace(made, rows=clients.expand(made.rows)), clients
        return Personal(clients.expand(made)), clients

    def evaluate(
        self,
        server: Shared,
        store: ClientStore,
        indices: Indices | None = None,
        parts: Sequence[str] = SCORED_PARTS,
    ) -> Evaluation:
        """Score these clients, by default all of them, sampled or not."""
        population, layout = self.setup.population, self.setup.layout
        indices = np.arange(len(population.names)) if indices is None else indices
        parts = [part for part in parts if population.parts[part].sizes[indices].any()]
        has_global = self.algorithm.has_global_model
        outputs = {
            (model, part): Collector(population.parts[part].sizes[indices].sum())
            for part in parts
            for model in (MODELS[::-1] if has_global else MODELS[1:])
        }
        norms, distances = Collector(len(indices)), Collector(len(indices))
        lengths, cost = self._choose(server, store, indices) if self._clients_choose else (None, 0)
        for places in self.setup.engine.chunks(len(indices)):
            chunk, shares = indices[places], None if lengths is None else lengths.shares[places]
            personal, clients = self.personalize(server, store, chunk, shares)
            cost += clients.gradient_evaluations
            norms.append(own := layout.norm(personal.rows))
            apart = layout.norm(_minus(personal.rows, server.model)) if has_global else own * np.nan
            distances.append(apart)
            for part in parts:
                rows = population.parts[part].scored(chunk)
                outputs["personal", part].append(self._outputs(personal, clients, rows))
                if has_global:
                    outputs["global", part].append(
                        self._outputs(Personal(server.model), clients, rows)
                    )

        # An unseen client that diverges loses its own score, but must not sway any choice.
        is_unseen, predictions = indices >= population.training, {}
        for key, collected in outputs.items():
            given = self._predictions(collected.values, key[1], indices)
            if (diverged := given.diverged).any():
                if diverged[~is_unseen].any():
                    continue
                given.outputs[diverged[given.owner]] = np.nan
            predictions[key] = given
        if lengths is not None and ("personal", "validation") in predictions:
            predictions["personal", "validation"] = lengths.validation
        personal_norms = norms.values.cpu().numpy()
        return Evaluation(
            scores={key: self.scorer.per_client(given) for key, given in predictions.items()},
            predictions=predictions,
            is_unseen=is_unseen,
            global_norm=float(layout.norm(server.model)) if has_global else None,
            personal_norms=personal_norms,
            distances=distances.values.cpu().numpy(),
            gradient_evaluations=cost,
            is_finite=len(predictions) == len(outputs)
            and bool(np.isfinite(personal_norms[~is_unseen]).all()),
            fine_tune_shares=None if lengths is None else lengths.shares,
        )

    def probe(
        self, server: Shared, store: ClientStore, model: Model, indices: Indices
    ) -> tuple[Array, float]:
        """One model's validation scores and their cost, with nothing else computed."""
        given, cost = self._probed(server, store, model, indices)
        passes = len(SHARES) if model == "personal" and self._clients_choose else 1
        is_finite = not given.diverged.any()
        scores = self.scorer.per_client(given) if is_finite else np.full(len(indices), np.nan)
        return scores, cost + passes * float(self.validation_costs(indices).sum())

    def _probed(
        self, server: Shared, store: ClientStore, model: Model, indices: Indices
    ) -> tuple[Predictions, int]:
        if model == "global":
            chunks = self.setup.engine.chunks(len(indices))
            groups = (Clients(self.setup, store, indices[places]) for places in chunks)
            outputs = [
                self._outputs(Personal(server.model), each, each.validation_rows) for each in groups
            ]
            return self._predictions(torch.cat(outputs), "validation", indices), 0
        if self._clients_choose:
            lengths, cost = self._choose(server, store, indices)
            return lengths.validation, cost
        return self._validate(server, store, indices)

    def gain(self, after: Predictions, before: Predictions) -> Gain | None:
        """On the training clients' test rows."""
        units = scored_units(self.setup.federation, "test")[: len(after.targets)]
        jackknife = Jackknife(self.scorer, after, units, groups=_JACKKNIFE_GROUPS)
        return jackknife.between([after], [before], slice(None))

    def situation(self) -> Situation:
        setup = self.setup
        training = np.arange(setup.clients)
        validation = setup.population.parts["validation"]
        scored = training[validation.sizes[training] > 0]
        draws = _random.uniform(validation.keys[scored], _random.key(setup.seed, "probed clients"))
        return Situation(
            rounds=setup.rounds,
            metric=self.scorer.name,
            sign=self.scorer.sign,
            clients=scored[np.argsort(draws)],
            round_cost=setup.participation * float(setup.work.steps_for(setup.sizes).sum()),
            probe_costs={
                "global": self.validation_costs(training),
                "personal": self.expected_probe_costs(training),
            },
        )

    def validation_costs(self, indices: Indices) -> Array:
        """Of predicting each client's validation rows, in gradient evaluations of average size."""
        sizes = self.setup.sizes
        batch = sizes.sum() / steps_per_epoch(sizes, self.setup.work.batch_size).sum()
        rows = self.setup.population.parts["validation"].sizes[indices]
        return _FORWARD_COST * rows / float(batch)

    def expected_probe_costs(self, indices: Indices) -> Array:
        """Of probing each client's personal model, if the algorithm fine-tunes as most do."""
        asked, work = self.personalization or FineTune(), self.setup.work
        sizes = self.setup.population.train.sizes[indices]
        steps = asked._steps(steps_per_epoch(sizes, work.batch_size), work.steps_for(sizes))
        tried = np.ceil(np.outer(SHARES if asked.per_client else 1, steps * (sizes > 0)))
        costs: Array = (tried + self.validation_costs(indices)).sum(axis=0)
        return costs

    def _choose(self, server: Shared, store: ClientStore, indices: Indices) -> tuple[Lengths, int]:
        found = [self._validate(server, store, indices, share) for share in SHARES]
        tried, costs = zip(*found, strict=True)
        population = self.setup.population
        sizes = population.parts["validation"].sizes
        listed = expand_ranges(starts_of(sizes)[indices], sizes[indices])
        units = scored_units(self.setup.federation, "validation")[listed]
        lengths = choose_lengths(tried, self.scorer, indices < population.training, units)
        return lengths, sum(costs)

    def _validate(
        self, server: Shared, store: ClientStore, indices: Indices, share: float | None = None
    ) -> tuple[Predictions, int]:
        """The personal models' validation predictions, and what personalizing cost."""
        validation = self.setup.population.parts["validation"]
        outputs, cost = Collector(validation.sizes[indices].sum()), 0
        for places in self.setup.engine.chunks(len(indices)):
            chunk = indices[places]
            shares = None if share is None else np.full(len(chunk), share)
            personal, clients = self.personalize(server, store, chunk, shares)
            outputs.append(self._outputs(personal, clients, validation.scored(chunk)))
            cost += clients.gradient_evaluations
        return self._predictions(outputs.values, "validation", indices), cost

    @cached_property
    def _condensed_from(self) -> int:
        """How many logits a label has, if there are too many to keep; else 0."""
        if self.keeps_logits or self.scorer.needs_every_logit:
            return 0
        sample = self.setup.form.standard(self.setup.engine.network.traits.outputs[:1])
        is_wide = sample.numel() > _MOST_KEPT_OUTPUTS and sample.shape[-1] > _FEW_CLASSES
        return sample.shape[-1] if is_wide else 0

    def _outputs(self, personal: Personal, clients: Clients, rows: Batches) -> Tensor:
        """As `Predictions` hold them."""
        form = self.setup.form
        if not self._condensed_from:
            return form.standard(_predict(personal, clients, rows))
        found = Collector(rows.client_sizes.sum())
        for piece in rows.pieces(self.setup.engine.examples_at_once):
            labels = form.with_padding_as(NO_LABEL, piece.examples.y[piece.device_index])
            found.append(condensed(form.standard(_predict(personal, clients, piece)), labels))
        return found.values

    def _predictions(self, outputs: Tensor, part: str, indices: Indices) -> Predictions:
        rows, federation = self.setup.population.parts[part], self.setup.federation
        labels = rows.examples.y.index_select(0, rows.scored(indices).device_index)
        values = outputs.cpu().numpy()
        targets = self.setup.form.with_padding_as(NO_LABEL, labels).cpu().numpy()
        if federation.task == "regression":
            values, targets = map(federation.target_scale.restore, (values, targets))
        return Predictions(
            values, targets, rows.sizes[indices], condensed_from=self._condensed_from
        )


def _minus(rows: Tensor, row: Tensor) -> Tensor:
    return torch.sub(rows, row, out=empty_rows(rows))


def _predict(personal: Personal, clients: Clients, rows: Batches) -> Tensor:
    outputs = clients.predict(personal.rows, rows)
    if personal.shares is not None:
        each = [outputs, *(clients.predict(other, rows) for other in personal.others)]
        owners = np.repeat(np.arange(len(clients)), rows.client_sizes)
        is_regression = clients.setup.federation.task == "regression"
        form = None if is_regression else clients.setup.form
        return mix_outputs(each, personal.shares[owners], form)
    if personal.readouts is None:
        return outputs
    sizes = rows.client_sizes.tolist()
    features = clients.features(personal.rows, rows)
    pieces = zip(
        personal.readouts, torch.split(outputs, sizes), torch.split(features, sizes), strict=True
    )
    return torch.cat([readout(own, hidden) if len(own) else own for readout, own, hidden in pieces])
