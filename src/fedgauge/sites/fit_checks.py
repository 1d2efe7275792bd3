"""Checks that a model, a loss and a metric fit the data, before any training."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from fedgauge.data import Federation
from fedgauge.data.arrays import NO_LABEL
from fedgauge.data.transforms.rebuild import groups_of
from fedgauge.engines.batches import Examples
from fedgauge.engines.population import as_tensor, examples_for
from fedgauge.errors import FedgaugeError, check_choice
from fedgauge.models.calling import Calling
from fedgauge.models.network import Network
from fedgauge.scoring.form import STANDARD, Form
from fedgauge.settings import ClassWeights, Settings


def try_on_sample(
    federation: Federation, model: nn.Module, settings: Settings, device: torch.device
) -> tuple[Network, Examples]:
    train = federation.train
    if not train.sizes.any():
        raise FedgaugeError("no client has training rows")
    rows = np.linspace(0, len(train.y) - 1, 5).astype(np.int64)
    calling = Calling(
        federation.fields, torch.bfloat16 if settings.autocast else None, settings.augment
    )
    network = Network(model, as_tensor(train.x[rows]), device, calling, settings.frozen)
    return network, examples_for(network, train.x[rows], train.y[rows])


def form_of(federation: Federation, network: Network, settings: Settings) -> Form:
    """How to read the outputs and labels. The fused kernel relies on the checks for its bounds."""
    got, wanted = tuple(network.traits.outputs.shape[1:]), federation.train.y.shape[1:]
    # The user's own loss and metric may read outputs of any shape.
    is_free = callable(settings.loss) and not isinstance(settings.metric, str | None)
    if federation.task == "regression":
        if settings.ignore_label is not None:
            raise FedgaugeError("ignore_label applies to classification only")
        if math.prod(got) != math.prod(wanted) and not is_free:
            raise FedgaugeError(
                f"the model's outputs have shape {got}, but the targets have shape {wanted or (1,)}"
            )
        return STANDARD
    ignored = _ignored_label(federation, settings)
    classes = _classes_needed(federation, ignored)
    if settings.autocast and network.traits.ending in ("sigmoid", "softmax"):
        raise FedgaugeError("autocast rounds probabilities to 0 and 1; let the model return logits")
    if wanted and got == wanted and classes <= 2:
        if not is_free and wanted[-1] > 1 and (federation.train.y.sum(-1) == 1).all():
            raise FedgaugeError(
                "every row has exactly one label; for one-hot labels pass their argmax"
            )
        ending = network.traits.ending
        return Form(ending if ending == "sigmoid" else None, ignored=ignored, is_multi_label=True)

    def fits(width: tuple[int, ...], rest: tuple[int, ...]) -> bool:
        return rest == wanted and (math.prod(width) >= classes or classes <= 2)

    fits_last = fits(got[-1:], got[:-1])
    fits_second = len(got) > 1 and fits(got[:1], got[1:])
    if not (fits_last or fits_second or is_free):
        hint = ""
        if wanted and classes <= 2:
            hint = f", or {wanted} for several yes-or-no labels a row (multi-label)"
        elif not (federation.train.y == 0).any():
            hint = "; no label is 0, so if the classes count from 1, subtract 1"
        raise FedgaugeError(
            f"the model's outputs have shape {got}, but {classes} classes need "
            f"{(*wanted, classes)}{hint}"
        )
    wants_second = isinstance(settings.loss, nn.CrossEntropyLoss | nn.NLLLoss)
    is_second = fits_second and (wants_second or not fits_last)
    return Form(network.traits.ending if fits_last or fits_second else None, is_second, ignored)


def _ignored_label(federation: Federation, settings: Settings) -> int | None:
    names, given = federation.class_names, settings.ignore_label
    if given is not None and str(given) != str(NO_LABEL):
        check_choice("ignore_label", str(given), names)
        return names.index(str(given))
    if (index := getattr(settings.loss, "ignore_index", None)) in range(len(names)):
        return index
    labels = (split.y for group in groups_of(federation) for split in group.parts.values())
    return NO_LABEL if any(y.ndim > 1 and y.min(initial=0) < 0 for y in labels) else None


def _classes_needed(federation: Federation, ignored: int | None) -> int:
    """Padding needs no output if it is labelled beyond the classes, as 255 often is."""
    if ignored != len(federation.class_names) - 1:
        return len(federation.class_names)
    labels = (split.y for group in groups_of(federation) for split in group.parts.values())
    return 1 + max(int(y.max(initial=0, where=y != ignored)) for y in labels)


def resolve_class_weights(
    given: ClassWeights, federation: Federation, network: Network, form: Form
) -> Tensor | None:
    """ "balanced" weights by inverse frequency among all training clients' training rows."""
    if given is None:
        return None
    if federation.task != "classification":
        raise FedgaugeError("class_weights apply to classification only")
    classes = _classes_needed(federation, form.ignored)
    wanted = f'class_weights must be "balanced" or {classes} numbers of at least 0, not {given!r}'
    if isinstance(given, str):
        if given != "balanced":
            raise FedgaugeError(wanted)
        labels = federation.train.y
        counts = np.bincount(labels[(labels >= 0) & (labels != form.ignored)], minlength=classes)
        given = counts.sum() / (classes * np.maximum(counts, 1))
    try:
        weights = torch.as_tensor(given, dtype=network.dtype, device=network.device).contiguous()
    except (TypeError, ValueError) as error:
        raise FedgaugeError(wanted) from error
    if form.is_multi_label and weights.shape != (2,):
        raise FedgaugeError(f"{wanted}: they weigh no and yes, for all labels alike")
    are_usable = (weights.isfinite() & (weights >= 0)).all()
    if weights.ndim != 1 or len(weights) < classes or not are_usable:
        raise FedgaugeError(wanted)
    return weights
