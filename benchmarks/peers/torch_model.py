"""The problem's model for the peers that use PyTorch."""

from functools import cache

import torch
from torch import nn


@cache
def build(problem):
    weights = map(torch.tensor, problem.arrays()[2])
    return nn.Sequential(*(_layer(kind, setting, weights) for kind, setting in problem.layers))


def _layer(kind, setting, weights):
    if kind not in ("Linear", "Conv2d", "BatchNorm1d"):
        arguments = {"Dropout": [setting], "MaxPool2d": [2]}.get(kind, [])
        return getattr(nn, kind)(*arguments)
    weight, bias = next(weights), next(weights)
    if kind == "Conv2d":
        outputs, inputs, *window = weight.shape
        layer = nn.Conv2d(inputs, outputs, window, padding=setting)
    else:
        layer = getattr(nn, kind)(*reversed(weight.shape))
    layer.load_state_dict(layer.state_dict() | {"weight": weight, "bias": bias})
    return layer
