"""The training loss: a name, or the user's own function."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fedgauge.errors import FedgaugeError, check_choice
from fedgauge.scoring.shapes import without_broadcasting

LossFunction = Callable[[Tensor, Tensor], Tensor]


def as_logits(outputs: Tensor) -> Tensor:
    """A model with a single output gives the logit of class 1."""
    if outputs.ndim > 1 and outputs.shape[-1] > 1:
        return outputs
    positive = outputs[:, None] if outputs.ndim == 1 else outputs
    return torch.cat([torch.zeros_like(positive), positive], dim=-1)


def _cross_entropy(outputs: Tensor, targets: Tensor) -> Tensor:
    log_probabilities = as_logits(outputs).log_softmax(-1)
    if targets.is_floating_point():
        return -(targets * log_probabilities).sum(-1)
    return -log_probabilities.gather(-1, targets[..., None])[..., 0]


def _on_errors(penalty: Callable[[Tensor], Tensor]) -> LossFunction:
    return lambda outputs, targets: penalty(outputs.reshape(targets.shape) - targets)


_LOSSES: dict[str, dict[str, LossFunction]] = {
    "classification": {"cross_entropy": _cross_entropy},
    "regression": {
        "mse": _on_errors(torch.square),
        "mae": _on_errors(torch.abs),
        "huber": _on_errors(lambda e: functional.huber_loss(e, 0 * e.detach(), reduction="none")),
    },
}


@dataclass(frozen=True)
class Loss:
    name: str
    """A built-in loss's name, or "custom"."""
    function: LossFunction
    is_per_row: bool
    """False for a function that returns its own mean; such a loss cannot be weighted or padded."""
    class_weights: Tensor | None = None

    def mean(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Σ wᵢ lᵢ / Σ wᵢ, which is how PyTorch's cross-entropy treats class weights."""
        if not self.is_per_row:
            if weights is not None:
                raise _needs_rows("row weights")
            return self.function(outputs, targets)
        if weights is None and self.class_weights is None:
            return self.function(outputs, targets).mean()
        losses, shares = self._weighted(outputs, targets, weights)
        return _quotient(losses.sum(), shares.sum())

    def means(
        self, outputs: Tensor, targets: Tensor, weights: Tensor | None, sizes: list[int]
    ) -> Tensor:
        """The `mean` of each consecutive run of `sizes` rows; zero for an empty one."""
        zeros = outputs.new_zeros(len(sizes))
        if not len(outputs):
            return zeros
        if not self.is_per_row:
            runs = zip(torch.split(outputs, sizes), torch.split(targets, sizes), strict=True)
            return torch.stack([self.mean(o, t, weights) if len(o) else zeros[0] for o, t in runs])
        owners = torch.repeat_interleave(torch.tensor(sizes, device=outputs.device))
        losses, shares = self._weighted(outputs, targets, weights)
        return _quotient(zeros.index_add(0, owners, losses), zeros.index_add(0, owners, shares))

    def _weighted(
        self, outputs: Tensor, targets: Tensor, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """wᵢ lᵢ and wᵢ for each row."""
        losses = self.function(outputs, targets).reshape(len(outputs), -1)
        shares = torch.ones_like(losses) if weights is None else weights[:, None].expand_as(losses)
        if self.class_weights is not None and not targets.is_floating_point():
            shares = shares * self.class_weights[targets].reshape(len(outputs), -1)
        return (shares * losses).sum(dim=1), shares.sum(dim=1)


def _quotient(total: Tensor, weight: Tensor) -> Tensor:
    return total / weight.clamp(min=torch.finfo(total.dtype).tiny)


def _needs_rows(what: str) -> FedgaugeError:
    return FedgaugeError(f"{what} need a loss that returns one value a row (reduction='none')")


def resolve_loss(
    loss: str | LossFunction | None,
    task: str,
    outputs: Tensor,
    targets: Tensor,
    class_weights: Tensor | None,
) -> Loss:
    """Check `loss` on a sample of the model's `outputs` and their `targets`."""
    if not callable(loss):
        name = loss or next(iter(_LOSSES[task]))
        check_choice(f"{task} loss", name, _LOSSES[task])
        return Loss(name, _LOSSES[task][name], True, class_weights)
    function = without_broadcasting(loss, outputs, targets)
    try:
        value = function(outputs, targets)
    except Exception as error:  # The user's function can raise anything.
        raise FedgaugeError(
            f"the loss fails on outputs of shape {tuple(outputs.shape)} and {targets.dtype} "
            f"targets of shape {tuple(targets.shape)}: {error}"
        ) from error
    if not isinstance(value, Tensor) or value.shape[:1] not in ((), outputs.shape[:1]):
        raise FedgaugeError("the loss must return a tensor: one value, or one value a row")
    if class_weights is not None and value.ndim == 0:
        raise _needs_rows("class weights")
    return Loss("custom", function, value.ndim > 0, class_weights)
