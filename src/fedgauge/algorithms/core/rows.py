"""Small pieces of row algebra that several algorithms share."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedgauge.algorithms.core.clients import Clients
from fedgauge.data.split import Array
from fedgauge.engines.batches import Batches
from fedgauge.engines.optimizer import Optimizer, clip_

UNASSIGNED = -1
"""The cluster of a client that has none."""


def copy_buffers_(clients: Clients, rows: Tensor, source: Tensor) -> Tensor:
    """`rows`, given the buffers of `source`: statistics follow no update rule."""
    rows[:, clients.layout.buffers] = source[..., clients.layout.buffers]
    return rows


def as_trained(clients: Clients, rows: Tensor) -> Tensor:
    """`rows`, fine-tuned only if the user asks for it."""
    return clients.fine_tune(rows, only=torch.zeros_like(clients.is_new))


def penalized_gradient(
    clients: Clients, rows: Tensor, batch: Batches, pull: float, anchor: Tensor
) -> Tensor:
    """The direction that `descend` hands to momentum or Adam. Step with `without_penalties`."""
    direction, optimizer = clients.gradient(rows, batch), clients.optimizer
    if optimizer.clip is not None:
        clip_(direction, optimizer.clip)
    if optimizer.penalty or pull:
        direction.add_(rows, alpha=optimizer.penalty + pull)
    return direction.sub_(anchor, alpha=pull) if pull else direction


def without_penalties(optimizer: Optimizer) -> Optimizer:
    return replace(optimizer, weight_decay=optimizer.shrinking, clip=None)


def reach(clients: Clients) -> Array:
    """How far each client's steps follow a constant gradient, in learning rates."""
    rho, steps = clients.optimizer.momentum, clients.steps
    return np.asarray((steps - rho * (1 - rho**steps) / (1 - rho)) / (1 - rho))


def dot(left: Tensor, right: Tensor) -> Tensor:
    """Each client's inner product. NumPy needs no temporary, and so half PyTorch's time."""
    if left.is_cuda or left.dtype != torch.float32:
        return (left * right).sum(dim=1)
    with np.errstate(all="ignore"):
        return torch.from_numpy(np.vecdot(left.numpy(), right.numpy()))


def best_fit(
    clients: Clients, models: Tensor, rows: Batches | None = None
) -> tuple[Tensor, Tensor]:
    """Each client's lowest training loss among `models`, and the first model that has it."""
    losses = clients.loss(models[:, None], rows)
    return losses.amin(dim=0), losses.argmin(dim=0)


def average_within(models: Tensor, cluster: Tensor, changes: Tensor, weights: Tensor) -> Tensor:
    """`models`, each moved by the weighted mean change of its own clients, if it has any."""
    shares = weights * (cluster == torch.arange(len(models), device=cluster.device)[:, None])
    totals = shares.sum(dim=1, keepdim=True).clamp_(min=torch.finfo(shares.dtype).tiny)
    return torch.addmm(models, shares / totals, changes)
