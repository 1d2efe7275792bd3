"""Which trials may share an engine, and how many at once."""

import copy
import os
from collections.abc import Hashable, Sequence
from functools import cache

import torch
from torch import nn

from fedgauge.engines.allocation import total_memory
from fedgauge.errors import FedgaugeError
from fedgauge.execution.footprint import device_of
from fedgauge.execution.identity import digest
from fedgauge.execution.trial import Trial
from fedgauge.learners import NetworkLearner

LIMIT_VARIABLE = "FEDGAUGE_STACKED_TRIALS"
_LIMIT_ON_A_GPU = 32
_ROWS_PER_CLIENT = 8
"""Its state, and the weights, gradients, anchors and moments of a step."""
_SHARE_OF_MEMORY = 0.25


def divide(trials: Sequence[Trial]) -> tuple[list[list[Trial]], list[Trial]]:
    """Groups with the same data, architecture and loss, and the trials that run alone."""
    architecture = cache(_architecture)
    groups: dict[Hashable, list[Trial]] = {}
    for trial in trials:
        key: Hashable = trial
        if isinstance(learner := trial.learner, NetworkLearner) and most_at_once(trial) > 1:
            own = learner.settings
            objective = digest([type(learner), own.loss, own.class_weights, own.ignore_label])
            key = (
                trial.sites.fingerprint,
                architecture(learner.model),
                objective,
                own.engine,
                device_of(trial),
            )
        groups.setdefault(key, []).append(trial)
    alone = [group[0] for group in groups.values() if len(group) == 1]
    return [group for group in groups.values() if len(group) > 1], alone


def most_at_once(trial: Trial) -> int:
    if not isinstance(learner := trial.learner, NetworkLearner):
        return 1
    device, engine = device_of(trial), learner.settings.engine
    on_gpu = device.type == "cuda"
    limit = _limit(default=_LIMIT_ON_A_GPU if on_gpu else 1)
    if limit == 1 or not (engine == "batched" or (on_gpu and engine == "auto")):
        return 1
    clients = len(trial.sites.about.clients) + len(trial.sites.about.unseen)
    weights = sum(p.nbytes for p in learner.model.parameters() if p.requires_grad)
    each = max(1, _ROWS_PER_CLIENT * clients * weights)
    return max(1, min(limit, int(_SHARE_OF_MEMORY * total_memory(device) / each)))


def _limit(default: int) -> int:
    if not (given := os.environ.get(LIMIT_VARIABLE)):
        return default
    if not given.isdecimal() or int(given) < 1:
        raise FedgaugeError(f"{LIMIT_VARIABLE} must be a whole number of at least 1, not {given!r}")
    return int(given)


def _architecture(model: nn.Module) -> str:
    """All of a model but its trainable values. Frozen ones count, as rows do not carry them."""
    blank = copy.deepcopy(model)
    with torch.no_grad():
        for parameter in blank.parameters():
            if parameter.requires_grad:
                parameter.zero_()
    return digest(blank)
