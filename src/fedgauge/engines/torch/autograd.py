"""What the two engines that run the user's module have in common."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from fedgauge.models.network import Network
from fedgauge.models.seeding import seeded


def noise_of(network: Network, key: int) -> AbstractContextManager[None]:
    if not network.traits.is_random:
        return nullcontext()
    return seeded(key, network.device, everywhere=network.traits.draws_outside_torch)


def differentiate(loss: Tensor, parameters: Tensor, vector: Tensor | None) -> Tensor:
    """The gradient of `loss` or, given a vector, its product with the Hessian."""
    (gradient,) = torch.autograd.grad(loss, parameters, create_graph=vector is not None)
    if vector is None:
        return gradient
    if not gradient.requires_grad:
        return torch.zeros_like(gradient)
    return torch.autograd.grad(gradient, parameters, vector, materialize_grads=True)[0].detach()


def track_buffers_(buffers: Tensor, updated: Tensor, mask: Tensor | None) -> None:
    """Store what a training pass left in the buffers, except where `mask` freezes them."""
    if width := buffers.shape[-1]:
        buffers.copy_(updated if mask is None else updated.where(mask[-width:], buffers))
