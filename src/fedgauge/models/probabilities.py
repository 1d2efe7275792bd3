"""Tells a model that returns probabilities from one that returns logits."""

import torch
from torch import Tensor, nn

from fedgauge.scoring.form import Form

_SQUASHING = ("Sigmoid", "Softmax", "Hardsigmoid")
_KEEPING_VALUES = (
    *("Alias", "AsStrided", "Clamp", "Clone", "Permute", "Reshape", "Select", "Slice", "Squeeze"),
    *("ToCopy", "Transpose", "UnsafeView", "Unsqueeze", "View"),
)


def gives_probabilities(module: nn.Module, x: Tensor, outputs: Tensor) -> bool:
    """Given its `outputs` for `x`: whether they sum to one, or come from a sigmoid or softmax.

    Their range cannot tell, since small logits may all lie between 0 and 1 too.
    """
    if not 0 <= float(outputs.min()) <= float(outputs.max()) <= 1:
        return False
    if outputs.shape[1:].numel() > 1 and (outputs.sum(-1) - 1).abs().max() < 1e-5:
        return True
    with torch.enable_grad():
        step = module(x.clone()).grad_fn
    while step is not None and step.name().startswith(_KEEPING_VALUES):
        step = step.next_functions[0][0]
    return step is not None and step.name().startswith(_SQUASHING)


@torch.no_grad()
def class_probabilities(module: nn.Module, x: Tensor) -> Tensor:
    """`[rows, classes]` in float64, from a classifier in eval mode with one label a row."""
    outputs = module(x).reshape(len(x), -1)
    form = Form(are_probabilities=gives_probabilities(module, x[:2], outputs))
    return form.logits(outputs.double()).softmax(1)
