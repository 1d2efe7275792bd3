"""Checks that a model, a loss and a metric fit the data, before any training."""

import numpy as np
import torch
from torch import Tensor, nn

from fedgauge.data import Federation
from fedgauge.engines.batches import Examples
from fedgauge.engines.population import as_tensor, examples_for
from fedgauge.errors import FedgaugeError
from fedgauge.models.network import Network
from fedgauge.settings import ClassWeights


def try_on_sample(
    federation: Federation, model: nn.Module, device: torch.device
) -> tuple[Network, Examples]:
    train = federation.train
    if not train.sizes.any():
        raise FedgaugeError("no client has training rows")
    rows = np.linspace(0, len(train.y) - 1, 5).astype(np.int64)
    network = Network(model, as_tensor(train.x[rows]), device)
    return network, examples_for(network, train.x[rows], train.y[rows])


def check_outputs(federation: Federation, outputs: Tensor, targets: Tensor) -> None:
    """What the built-in losses and metrics need. The fused kernel relies on it for its bounds."""
    got, wanted = tuple(outputs.shape[1:]), tuple(targets.shape[1:])
    if federation.task == "regression":
        if outputs.numel() != targets.numel():
            raise FedgaugeError(
                f"the model's outputs have shape {got}, but the targets have shape {wanted or (1,)}"
            )
        return
    classes = len(federation.class_names)
    is_single_logit = classes <= 2 and got in ((*wanted, 1), ())
    if not is_single_logit and (not got or got[:-1] != wanted or got[-1] < classes):
        raise FedgaugeError(
            f"the model's outputs have shape {got}, but {classes} classes need {(*wanted, classes)}"
        )


def resolve_class_weights(
    given: ClassWeights, federation: Federation, network: Network
) -> Tensor | None:
    """ "balanced" weights by inverse frequency among all training clients' training rows."""
    if given is None:
        return None
    if federation.task != "classification":
        raise FedgaugeError("class_weights apply to classification only")
    classes = len(federation.class_names)
    wanted = f'class_weights must be "balanced" or {classes} numbers of at least 0, not {given!r}'
    if isinstance(given, str):
        if given != "balanced":
            raise FedgaugeError(wanted)
        counts = np.bincount(federation.train.y.reshape(-1), minlength=classes)
        given = counts.sum() / (classes * np.maximum(counts, 1))
    try:
        weights = torch.as_tensor(given, dtype=network.dtype, device=network.device).contiguous()
    except (TypeError, ValueError) as error:
        raise FedgaugeError(wanted) from error
    if (
        weights.ndim != 1
        or len(weights) < classes
        or not (weights.isfinite() & (weights >= 0)).all()
    ):
        raise FedgaugeError(wanted)
    return weights
