"""Steps on an algorithm's own objective, for all clients at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import vmap

from fedgauge.engines.batches import Batches
from fedgauge.engines.engine import Engine, gather
from fedgauge.engines.objective import Objective, Pass, gradients_of, is_shared, mean_of
from fedgauge.engines.optimizer import Descent, Stepper, TrainedContext
from fedgauge.engines.torch.reference import track_buffers_
from fedgauge.engines.torch.stacked_noise import StackedNoise
from fedgauge.engines.torch.stacking import Stack, plan_stacks
from fedgauge.engines.torch.survey import global_noise


def descend_stacked(
    engine: Engine,
    rows: Tensor,
    batches: Batches,
    descent: Descent,
    objective: Objective,
    can_pad: bool,
) -> Tensor:
    """It raises whatever `vmap` does, for an objective that branches on its tensors' values."""
    layout = engine.layout
    # With the longest first, the clients that still have steps are always a prefix.
    order = np.argsort(-batches.steps, kind="stable")
    first, steps = batches.first_batch[order], batches.steps[order]
    permutation = torch.from_numpy(order).to(rows.device)
    context = {name: _of(each, permutation) for name, each in objective.context.items()}
    chosen = [first[steps > step] + step for step in range(batches.longest)]
    can_pad = can_pad and _can_pad(engine, rows, batches, objective)
    rows, descent = rows[permutation], descent.on(rows.device).of(permutation)
    stepper, trained = Stepper(layout), TrainedContext(context, objective.trained)
    plan = plan_stacks(batches, chosen, can_pad=can_pad, spread=np.inf)
    for own, stacks in zip(chosen, plan, strict=True):
        active = slice(0, len(own))
        whole = rows[active, layout.parameters], rows[active, layout.buffers]
        found = [
            _differentiate(engine, objective, whole, context, batches, each, len(stacks) == 1)
            for each in stacks
        ]
        if len(stacks) > 1:
            back = torch.cat([stack.members for stack in stacks]).argsort()
            found = [[torch.cat(pieces)[back] for pieces in zip(*found, strict=True)]]
        buffers, gradient, *others = found[0]
        stepper.step_(rows[active], gradient, descent.of(active))
        trained.step_(active, others, descent.of(active))
        track_buffers_(rows[active, layout.buffers], buffers, descent.mask)
    for name in objective.trained:
        objective.context[name][permutation] = context[name]
    return rows[permutation.argsort()]


def _of(values: Tensor, clients: Tensor) -> Tensor:
    return values if is_shared(values) else values[clients]


def _can_pad(engine: Engine, rows: Tensor, batches: Batches, objective: Objective) -> bool:
    """Only if it gives a value for each example, which padding leaves as it is.

    Otherwise each size of batch takes its own pass.
    """
    network, largest = engine.network, int(batches.sizes.argmax())
    if batches.sizes.min() == batches.sizes[largest]:
        return False
    client = int(np.searchsorted(np.cumsum(batches.steps), largest, side="right"))
    context = {name: each[client] for name, each in objective.context.items()}
    row = 1.1 * rows[client] + 0.01  # A penalty for moving is zero where the steps start.
    size = int(batches.sizes[largest])

    def values(padding: int) -> Tensor:
        places = torch.arange(size + padding, device=rows.device)
        x, targets, _ = gather(batches, int(batches.starts[largest]) + places.clamp(max=size - 1))
        with global_noise(network, 0), network.recording_features() as seen:
            outputs, _ = network.call(row, row[:0], x, training=False)
        own, batch = Pass(outputs, seen[-1]), (x, targets, (places < size).to(row))
        return objective.value(network, engine.objective, own, batch, context, 0)

    plain = values(0)
    return plain.ndim == 1 and torch.allclose(plain, values(size)[:size], rtol=1e-5, atol=1e-7)


def _differentiate(
    engine: Engine,
    objective: Objective,
    rows: tuple[Tensor, Tensor],
    context: Mapping[str, Tensor],
    batches: Batches,
    stack: Stack,
    is_everyone: bool,
) -> list[Tensor]:
    """The stack's new buffers, and its gradients: the model's, and then the trained context's."""
    network, count = engine.network, len(stack.members)
    noise = StackedNoise(network, engine.objective, stack)
    members = slice(0, count) if is_everyone else stack.members
    x, targets, weights = gather(batches, stack.entries)
    if stack.is_real is not None:
        weights = stack.is_real.to(rows[0]) if weights is None else weights * stack.is_real
    parameters = rows[0][members].detach().requires_grad_()
    shared = {name: is_shared(each) for name, each in context.items()}
    own = {name: each[0 if shared[name] else members] for name, each in context.items()}
    own |= {name: own[name].detach().requires_grad_() for name in objective.trained}

    def client_loss(parameters: Tensor, buffers: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
        """Its arguments are flat, since vmap takes long to walk nested ones."""
        batch, named = others[:3], dict(zip(own, others[4:], strict=True))
        with network.recording_features() as seen, noise.of_member(others[3]):
            outputs, buffers = network.call(parameters, buffers, batch[0], training=True)
        passed = Pass(outputs, seen[-1])
        values = objective.value(network, engine.objective, passed, batch, named, count)
        return mean_of(values, batch[2]), buffers

    leaves = [parameters, *(own[name] for name in objective.trained)]
    mapped = parameters, rows[1][members], x, targets, weights, noise.members
    arguments: tuple[Any, ...] = *mapped, *own.values()
    axes = (
        *(None if each is None else 0 for each in mapped),
        *(None if s else 0 for s in shared.values()),
    )
    with torch.enable_grad(), noise.of_stack():
        if count == 1:  # The longest client's last steps, where vmap would be most of the cost.
            alone = (
                each if axis is None else each[0]
                for each, axis in zip(arguments, axes, strict=True)
            )
            losses, buffers = (each[None] for each in client_loss(*alone))
        else:
            losses, buffers = vmap(client_loss, axes, randomness="different")(*arguments)
        return [buffers, *gradients_of(losses.sum(), leaves)]
