"""Checks an engine against the module itself, on one made-up batch."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fedgauge.engines.batches import Batches, Examples
from fedgauge.engines.cpu.fused.recognize import Twin
from fedgauge.engines.cpu.fused.steps import NotFusibleError
from fedgauge.engines.engine import Engine
from fedgauge.models.calling import PLAIN
from fedgauge.models.network import recording_input

_ROWS = 7
_TOLERANCE, _NEGLIGIBLE = 1e-3, 1e-6


class _WithoutDropout(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_dropout = func.__name__.strip("_") == "dropout"
        return args[0] if is_dropout else func(*args, **(kwargs or {}))


def check_on_probe(engine: Engine, twin: Twin, width: int) -> None:
    """`engine` has `width` outputs, and must leave out dropout, whose masks are not PyTorch's."""
    network, generator = engine.network, torch.Generator().manual_seed(0)
    x, targets = (
        torch.randn(_ROWS, *shape, generator=generator, dtype=torch.float32)
        for shape in (network.traits.inputs.shape[1:], [width])
    )
    examples = Examples(x, torch.zeros(_ROWS, dtype=torch.int64))
    batch = Batches.whole(examples, np.arange(_ROWS), np.array([_ROWS]), np.zeros(1, np.uint64))
    batch, rows = replace(batch, soft_targets=targets.softmax(1)), network.start[None]
    try:
        expected = _by_pytorch(engine, twin, x, targets.softmax(1))
    except Exception as error:  # The user's forward can raise anything.
        raise NotFusibleError(f"the model fails on a probe batch ({error})") from None
    found = {
        "outputs": engine.predict(rows, batch),
        "features": engine.predict(rows, batch, features=True),
        "gradients": engine.gradient(rows, batch)[0, engine.layout.parameters],
    }
    for (name, got), wanted in zip(found.items(), expected, strict=True):
        limit = _TOLERANCE * wanted.norm() + _NEGLIGIBLE
        if got.shape != wanted.shape or not (got - wanted).norm() <= limit:
            raise NotFusibleError(f"its {name} differ from the model's own on a probe batch")


def _by_pytorch(engine: Engine, twin: Twin, x: Tensor, targets: Tensor) -> list[Tensor]:
    with torch.no_grad(), recording_input(twin.head) as seen:
        outputs = PLAIN(twin.set_to(training=False), x.clone())
    with torch.enable_grad():
        with _WithoutDropout():
            in_training = PLAIN(twin.set_to(training=True), x.clone())
        loss = engine.objective.mean(in_training, targets)
        trained = [each for each in twin.module.parameters() if each.requires_grad]
        gradients = torch.autograd.grad(loss, trained, materialize_grads=True)
    return [outputs, seen[-1], torch.cat([each.reshape(-1) for each in gradients])]
