"""The training loss: a name, or the user's own function."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedgauge.data.arrays import NO_LABEL
from fedgauge.data.split import Indices
from fedgauge.errors import FedgaugeError, check_choice
from fedgauge.models.seeding import draws
from fedgauge.scoring.form import STANDARD, Form
from fedgauge.scoring.shapes import without_broadcasting

LossFunction = Callable[[Tensor, Tensor], Tensor]


def _cross_entropy(form: Form, outputs: Tensor, targets: Tensor) -> Tensor:
    log_probabilities = form.logits(outputs).log_softmax(-1)
    if targets.is_floating_point():
        return -(targets * log_probabilities).sum(-1)
    return -log_probabilities.gather(-1, form.with_padding_as(0, targets)[..., None])[..., 0]


def _on_errors(penalty: Callable[[Tensor], Tensor]) -> LossFunction:
    return lambda outputs, targets: penalty(outputs.reshape(targets.shape) - targets)


_REGRESSION_LOSSES = {
    "mse": _on_errors(torch.square),
    "mae": _on_errors(torch.abs),
    "huber": _on_errors(lambda e: functional.huber_loss(e, 0 * e.detach(), reduction="none")),
}


@dataclass(frozen=True)
class Loss:
    name: str
    """A built-in loss's name, or "custom"."""
    function: LossFunction
    is_per_example: bool
    """False for a function that returns its own mean; such a loss cannot be weighted or padded."""
    class_weights: Tensor | None = None
    form: Form = STANDARD
    is_random: bool = False

    def mean(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Σ wᵢ lᵢ / Σ wᵢ, which is how PyTorch's cross-entropy treats class weights."""
        if not self.is_per_example:
            if weights is not None:
                raise _needs_rows("row weights")
            return self.function(outputs, targets)
        if weights is None and self.class_weights is None and self.form.ignored is None:
            if self._is_pytorchs(outputs, targets):
                return functional.cross_entropy(outputs, targets)  # In half the operations.
            return self.function(outputs, targets).mean()
        losses, shares = self._weighted(outputs, targets, weights)
        return quotient(losses.sum(), shares.sum())

    def _is_pytorchs(self, outputs: Tensor, targets: Tensor) -> bool:
        """Whether PyTorch's cross-entropy reads them the same way, and is the quicker."""
        is_flat = outputs.ndim == 2 and outputs.shape[1] > 1 and targets.ndim == 1
        is_stacked = torch._C._are_functorch_transforms_active()
        return self.name == "cross_entropy" and self.form == STANDARD and is_flat and not is_stacked

    def sums(
        self, outputs: Tensor, targets: Tensor, weights: Tensor | None, sizes: Indices
    ) -> Tensor:
        """The two sums of `mean`, for each consecutive run of `sizes` examples."""
        zeros = outputs.new_zeros(2, len(sizes))
        if not outputs.shape[0]:
            return zeros
        if not self.is_per_example:
            runs = zip(*(torch.split(t, sizes.tolist()) for t in (outputs, targets)), strict=True)
            means = [self.mean(o, t, weights) if len(o) else zeros[0, 0] for o, t in runs]
            return torch.stack([torch.stack(means), zeros[1] + 1])
        owners = torch.from_numpy(np.arange(len(sizes)).repeat(sizes)).to(outputs.device)
        return zeros.index_add_(1, owners, torch.stack(self._weighted(outputs, targets, weights)))

    def _weighted(
        self, outputs: Tensor, targets: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """wᵢ lᵢ and wᵢ for each example."""
        if weights is None and self.class_weights is None and self._is_pytorchs(outputs, targets):
            losses = functional.cross_entropy(outputs, targets, reduction="none")
            return losses, torch.ones_like(losses)
        losses = self.function(outputs, targets).reshape(len(outputs), -1)
        shares = torch.ones_like(losses) if weights is None else weights[:, None].expand_as(losses)
        if not targets.is_floating_point():
            labels = targets.reshape(len(outputs), -1)
            if self.class_weights is not None:
                shares = shares * self.class_weights[self.form.with_padding_as(0, labels)]
            if self.form.ignored is not None and labels.shape == losses.shape:
                shares = shares * ~self.form.is_padding(labels)
        return (shares * losses).sum(dim=1), shares.sum(dim=1)


def quotient(total: Tensor, weight: Tensor) -> Tensor:
    return total / weight.clamp(min=torch.finfo(total.dtype).tiny)


def _needs_rows(what: str) -> FedgaugeError:
    return FedgaugeError(f"{what} need a loss that returns one value a row (reduction='none')")


def resolve_loss(
    loss: str | LossFunction | None,
    task: str,
    outputs: Tensor,
    targets: Tensor,
    class_weights: Tensor | None,
    form: Form = STANDARD,
    model: nn.Module | None = None,
) -> Loss:
    """Check `loss` on a sample of the model's `outputs` and their `targets`."""
    if not callable(loss):
        known = {"cross_entropy": partial(_cross_entropy, form)}
        losses = _REGRESSION_LOSSES if task == "regression" else known
        name = loss or next(iter(losses))
        check_choice(f"{task} loss", name, losses)
        return Loss(name, losses[name], True, class_weights, form)
    if isinstance(loss, nn.BCELoss) and task != "regression" and not form.are_probabilities:
        raise FedgaugeError("BCELoss takes probabilities, so end the model in nn.Sigmoid()")
    targets = form.with_padding_as(0, targets)
    function = without_broadcasting(loss, outputs, targets)
    try:
        with torch.enable_grad():
            value = function(outputs, targets)
    except Exception as error:  # The user's function can raise anything.
        raise FedgaugeError(
            f"the loss fails on outputs of shape {tuple(outputs.shape)} and {targets.dtype} "
            f"targets of shape {tuple(targets.shape)}: {error}"
        ) from error
    if not isinstance(value, Tensor) or value.shape[:1] not in ((), outputs.shape[:1]):
        raise FedgaugeError("the loss must return a tensor: one value, or one value a row")
    if value.requires_grad and model is not None and _depends_on(value, model):
        raise FedgaugeError(
            "the loss reads the model's parameters, but clients train copies, which it cannot "
            "see; for a penalty use weight_decay"
        )
    if class_weights is not None and value.ndim == 0:
        raise _needs_rows("class weights")
    with torch.enable_grad():
        is_random = draws(partial(function, outputs, targets), outputs.device)
    if form.ignored is not None:
        is_per_label = value.numel() == targets.numel()
        label = 0 if is_per_label else _label_left_out(function, outputs, targets, form.ignored)
        function = partial(_relabelled, function, form, label)
    return Loss("custom", function, value.ndim > 0, class_weights, form, is_random)


@torch.enable_grad()
def _depends_on(value: Tensor, model: nn.Module) -> bool:
    trainable = [weights for weights in model.parameters() if weights.requires_grad]
    gradients = torch.autograd.grad(value.sum(), trainable, allow_unused=True, retain_graph=True)
    return any(gradient is not None for gradient in gradients)


def _relabelled(loss: LossFunction, form: Form, label: int, outputs: Tensor, y: Tensor) -> Tensor:
    return loss(outputs, form.with_padding_as(label, y))


def _label_left_out(loss: LossFunction, outputs: Tensor, targets: Tensor, ignored: int) -> int:
    """A loss that takes its own mean must skip padding itself: its gradient there is zero."""
    for label in (ignored, NO_LABEL):
        padded, leaf = torch.ones_like(targets), outputs.clone().requires_grad_()
        padded[0], padded[1] = label, 0
        with suppress(Exception), torch.enable_grad():  # The user's function can raise anything.
            if not torch.autograd.grad(loss(leaf, padded).sum(), leaf)[0][0].any():
                return label
    raise FedgaugeError(
        f"the loss counts padding (label {ignored}); give it an ignore_index, or let it return "
        "one value for each label (reduction='none')"
    )
