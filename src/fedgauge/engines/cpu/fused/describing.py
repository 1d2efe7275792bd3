"""Lays a traced chain of steps out as the kernel's table of layers."""

import numpy as np
import torch
from torch import Tensor

from fedgauge.engines.cpu.fused.records import LAYER, LINEAR, SCALE, Net
from fedgauge.engines.cpu.fused.steps import (
    LOG_SOFTMAX,
    RELU,
    SIGMOID,
    SOFTMAX,
    NotFusibleError,
    Step,
)
from fedgauge.engines.cpu.fused.tracing import Trace
from fedgauge.engines.cpu.ir import LANES
from fedgauge.engines.losses import Loss
from fedgauge.models.network import Network

_ENDINGS = {"sigmoid": SIGMOID, "softmax": Step(SOFTMAX), "log_softmax": Step(LOG_SOFTMAX)}
_SPARE_UNITS = 32
"""Room for the padding of transposes."""


def describe(trace: Trace, network: Network, objective: Loss) -> tuple[Net, range]:
    """The net, which for a classifier ends in a logit for each class, and its features' units."""
    table, steps = _Table(network), _up_to_logits(trace.steps, objective)
    features = table.top
    for number, step in enumerate(steps):
        # The values before the ReLU are lost, so they must not be the features.
        follows_linear = 0 < number != trace.before_head and steps[number - 1].kind == LINEAR
        if step == RELU and follows_linear and number + 1 < len(steps):
            table.layers[-1]["rectifies"] = True
        else:
            table.add(step)
        features = table.top if number < trace.before_head else features
    classifies, weights = objective.name == "cross_entropy", objective.class_weights
    if classifies and len(table.top) == 1:  # The first class's logit is then zero.
        table.add(Step(LINEAR, tensors={"weight": network.start.new_tensor([[0], [1]])}))
    net = Net(
        layers=np.array(table.layers, dtype=LAYER),
        constants=torch.cat(table.constants).numpy(),
        size=network.layout.size,
        parameters=network.layout.parameter_count,
        units=table.units + _SPARE_UNITS,
        classifies=classifies,
        class_weights=(network.start[:0] if weights is None else weights).numpy(),
        lowest=0,
    )
    return training_only(
        net, [e.start for e in network.layout.entries if not e.is_buffer]
    ), features


def training_only(net: Net, offsets: list[int]) -> Net:
    """The net that finds gradients for just the tensors that start there."""
    layers = net.layers.copy()
    for role in ("weight", "bias"):
        layers[f"trains_{role}"] = [offset in offsets for offset in layers[role].tolist()]
    trains = (layers["trains_weight"] | layers["trains_bias"]).tolist()
    return net._replace(layers=layers, lowest=[*trains, True].index(True))


def _up_to_logits(steps: list[Step], objective: Loss) -> list[Step]:
    if ending := objective.form.ending:
        if steps[-1:] != [_ENDINGS[ending]]:
            raise NotFusibleError(f"the model's {ending} is not its last step")
        steps = steps[:-1]
    if any(step.kind in (SOFTMAX, LOG_SOFTMAX) for step in steps):
        raise NotFusibleError("it knows a softmax only as a classifier's last step, in both modes")
    if not any(step.kind in (LINEAR, SCALE) for step in steps):
        raise NotFusibleError("the model has no layer with weights")
    return steps


class _Table:
    def __init__(self, network: Network) -> None:
        self.layers: list[np.void] = []
        self.constants, self.units = [network.start[:0]], 0
        self.top = self._new_level(network.traits.inputs[0].numel())
        self._tensors = dict([*network.module.named_parameters(), *network.module.named_buffers()])
        self._in_row = {id(self._tensors[e.name]): e.start for e in network.layout.entries}

    def add(self, step: Step) -> None:
        layer, below = np.zeros(1, LAYER)[0], self.top
        tensors = {role: self._tensors.get(given, given) for role, given in step.tensors.items()}
        width = len(tensors["weight"]) if step.kind == LINEAR else len(below)
        if not (width and below):
            raise NotFusibleError("a layer has no units")
        self.top = self._new_level(width)
        layer["kind"], layer["inputs"], layer["outputs"] = step.kind, len(below), width
        layer["below"], layer["above"] = below.start, self.top.start
        layer["setting"], layer["other_setting"] = step.settings
        layer["follows_relu"] = bool(self.layers) and self.layers[-1]["rectifies"]
        if step.kind in (LINEAR, SCALE):
            tensors = {"weight": torch.ones(width), "bias": torch.zeros(width)} | tensors
        else:
            layer["weight"] = layer["bias"] = -1
            layer["slopes"] = self._new_level(width).start
        for role, tensor in tensors.items():
            is_matrix = step.kind == LINEAR and role == "weight"
            shape = () if role == "batches_seen" else (width, len(below)) if is_matrix else (width,)
            if tensor.shape != shape:  # The kernel checks no bounds.
                raise NotFusibleError(
                    f"a layer's {role} has shape {tuple(tensor.shape)}, not {shape}"
                )
            layer[role] = self._locate(tensor)
        self.layers.append(layer)

    def _new_level(self, width: int) -> range:
        first, self.units = self.units, self.units + -(-width // LANES) * LANES
        return range(first, first + width)

    def _locate(self, tensor: Tensor) -> int:
        if id(tensor) in self._in_row:
            return self._in_row[id(tensor)]
        self.constants.append(tensor.detach().reshape(-1).float())
        return ~sum(map(len, self.constants[:-1]))
