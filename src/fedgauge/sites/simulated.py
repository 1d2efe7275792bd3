"""Sites whose rows all lie in this process, and which so can train as one batch."""

from collections import deque
from dataclasses import replace
from functools import partial
from operator import attrgetter, is_
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from fedgauge.algorithms.core import Algorithm, Setup
from fedgauge.data import Federation
from fedgauge.data.features import features_of
from fedgauge.data.transforms.rebuild import groups_of
from fedgauge.engines.batches import Examples
from fedgauge.engines.choose import Load, can_fuse, choose_device, choose_engine
from fedgauge.engines.losses import Loss, resolve_loss
from fedgauge.engines.population import population_of
from fedgauge.engines.threads import default_threads
from fedgauge.errors import FedgaugeError
from fedgauge.models.network import Network
from fedgauge.scoring.metrics import resolve_metric
from fedgauge.scoring.predictions import Group, Model, Predictions
from fedgauge.settings import Settings
from fedgauge.sites.evaluator import Evaluator
from fedgauge.sites.fit_checks import form_of, resolve_class_weights, try_on_sample
from fedgauge.sites.next_token import with_next_tokens
from fedgauge.sites.questions import Dialogue, Site
from fedgauge.sites.sites import EngineAdapter, Overview, Predictor, Sites
from fedgauge.sites.trainees import Trainees
from fedgauge.switch.rule import check_rule

_ROWS_AT_ONCE = 16_384
_MODELS_KEPT, _MOST_BYTES_KEPT = 3, 2**17
_SHAPING = attrgetter("loss", "class_weights", "ignore_label", "frozen", "autocast", "augment")


class _Prepared(NamedTuple):
    federation: Federation
    network: Network
    objective: Loss
    sample: Examples

    def for_another_run(self) -> "_Prepared":
        return self._replace(network=self.network.for_another_run())


class SimulatedSites(Sites):
    def __init__(self, federation: Federation) -> None:
        if not isinstance(federation, Federation):
            raise FedgaugeError(
                f"expected a Federation, not {type(federation).__name__}; "
                "see Federation.from_arrays"
            )
        self._federation = federation
        self._kept: deque[tuple[tuple[object, ...], _Prepared]] = deque(maxlen=_MODELS_KEPT)
        self.about = Overview(
            clients=federation.clients,
            unseen=federation.unseen.clients if federation.unseen else (),
            task=federation.task,
            input_shape=federation.input_shape,
            outputs=federation._plain_outputs,
            training_rows=federation.train.sizes,
            validation_units=(federation.validation.unit_count * len(federation.validation.y))
            ** 0.5,
            features=features_of(federation),
            has_plain_targets=_has_plain_targets(federation),
        )

    @property
    def fingerprint(self) -> str:
        return self._federation.fingerprint

    def gathered(self) -> Federation:
        return self._federation

    def without_test_rows(self) -> Sites:
        federation = self._federation
        return SimulatedSites(replace(federation, test=federation.test.where(False), unseen=None))

    def dialogue(self, group: Group = "training") -> Dialogue:
        asked = self._federation if group == "training" else self._federation.unseen
        return Dialogue(map(Site, asked.train.pieces()) if asked else ())

    def predict(self, fitted: Predictor, model: Model, part: str) -> Predictions | None:
        federation = self._federation
        held = [group.parts[part] for group in groups_of(federation)]
        pieces = (piece for split in held for piece in split.pieces(_ROWS_AT_ONCE))
        found = [(fitted.predict(piece, model), piece.y) for piece in pieces if len(piece.y)]
        if not found:
            return None
        outputs, targets = map(np.concatenate, zip(*found, strict=True))
        if federation.task == "regression":
            outputs, targets = map(federation.target_scale.restore, (outputs, targets))
        return Predictions(outputs, targets, np.concatenate([split.sizes for split in held]))

    def enrol(
        self,
        model: nn.Module,
        algorithm: Algorithm,
        settings: Settings,
        threads: int | None = None,
        adapt_engine: EngineAdapter | None = None,
    ) -> Trainees:
        federation = self._federation
        if settings.clients_choose_length and not federation.validation.sizes.any():
            raise FedgaugeError(
                "FineTune(per_client=True) reads validation rows, but the training clients have "
                "none; give them some or leave per_client out"
            )
        if settings.switch is not None:
            check_rule(settings.switch, federation, algorithm)
        device = self.device_for(model, settings)
        prepared = federation, network, objective, sample = self._prepared(model, settings, device)
        outputs, task = network.traits.outputs, federation.task
        scorer = resolve_metric(settings.metric, task, outputs, sample.y, objective.form)
        threads = threads or default_threads()
        work, sizes = settings.local_work(all_rows=len(federation.train.y)), federation.train.sizes
        load = Load.of(sizes, work.steps_for(sizes), work.batch_size, settings.share_sampled)
        engine = choose_engine(settings.engine, network, objective, sample, threads, load)
        if engine.name == "fused":
            self._keep(model, settings, prepared)
        setup = Setup(
            federation=federation,
            population=population_of(federation, network),
            work=work,
            engine=adapt_engine(engine) if adapt_engine else engine,
            rounds=settings.rounds,
            participation=settings.share_sampled,
            seed=settings.seed,
        )
        evaluator = Evaluator(setup, algorithm, scorer, settings.personalization)
        return Trainees(setup, algorithm, evaluator)

    def device_for(self, model: nn.Module, settings: Settings) -> torch.device:
        is_fusible = partial(self._is_fusible, model, settings)
        return choose_device(settings.device, settings.engine, is_fusible)

    def _is_fusible(self, model: nn.Module, settings: Settings) -> bool:
        # Trying a large image or language model on the CPU would take long.
        layers = model.modules() if isinstance(model, nn.Module) else ()
        if any(isinstance(layer, nn.Embedding | nn.Conv2d) for layer in layers):
            return False
        try:
            _, network, objective, _ = self._prepared(model, settings, torch.device("cpu"))
        except FedgaugeError:  # The model may run on a GPU alone.
            return False
        return can_fuse(network, objective)

    def _keep(self, model: nn.Module, settings: Settings, prepared: _Prepared) -> None:
        """For later trials. Only a fused model is known to carry nothing from run to run."""
        is_new = all(prepared.network.module is not each.network.module for _, each in self._kept)
        if is_new and is_worth_keeping(model):
            self._kept.append(((model, *_SHAPING(settings)), prepared.for_another_run()))

    def _prepared(self, model: nn.Module, settings: Settings, device: torch.device) -> _Prepared:
        for given, prepared in self._kept if device.type == "cpu" else ():
            if all(map(is_, given, (model, *_SHAPING(settings)))):
                return prepared.for_another_run()
        federation = self._federation
        network, sample = try_on_sample(federation, model, settings, device)
        outputs, task = network.traits.outputs, federation.task
        form = form_of(federation, network, settings)
        if (federation := with_next_tokens(federation, network, form)) is not self._federation:
            form = form_of(federation, network, settings)
        weights = resolve_class_weights(settings.class_weights, federation, network, form)
        objective = resolve_loss(settings.loss, task, outputs, sample.y, weights, form, model)
        return _Prepared(federation, network, objective, sample)


def is_worth_keeping(model: nn.Module) -> bool:
    """Checking and tracing a small model takes as long as several of its rounds."""
    return sum(each.nbytes for each in model.parameters()) <= _MOST_BYTES_KEPT


def _has_plain_targets(federation: Federation) -> bool:
    if federation.task == "regression":
        return federation.outputs == 1
    y = federation.train.y
    return federation.outputs > 1 and y.size == len(y) and y.min(initial=0) >= 0
