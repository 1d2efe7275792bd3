"""Hugging Face's convention for causal language models, whose labels are their own inputs."""

from dataclasses import replace

import numpy as np
import torch

from fedgauge.data import Federation
from fedgauge.data.arrays import NO_LABEL
from fedgauge.data.fields import columns_of
from fedgauge.data.split import Array, Split
from fedgauge.data.transforms.rebuild import map_splits
from fedgauge.engines.population import examples_for
from fedgauge.engines.torch.survey import global_noise
from fedgauge.errors import warn
from fedgauge.models.calling import has_hugging_face_layers
from fedgauge.models.network import Network
from fedgauge.scoring.form import Form


def with_next_tokens(federation: Federation, network: Network, form: Form) -> Federation:
    """Moves each label to the position that predicts it, as such a model's own loss does.

    Otherwise the model would learn to copy its input. Labels that were moved already stay.
    """
    x, y = federation.train.x, federation.train.y
    is_text = federation.task == "classification" and y.ndim == 2 and not form.is_multi_label
    if not is_text or not has_hugging_face_layers(network.module):
        return federation
    is_label = (y != NO_LABEL) & (y != form.ignored)
    row = int(is_label.sum(1).argmax())
    places = {field.name: columns for field, columns in columns_of(federation.fields).items()}
    mask = x[:, places.get("attention_mask", slice(0))]
    if mask.shape == y.shape and (is_label & (mask == 0)).any():
        warn(f"some labels lie where attention_mask is 0; label padding {NO_LABEL}, or it counts")
    for columns in places.values() or [slice(0, None)]:
        if x[:, columns].shape == y.shape and np.array_equal(x[:, columns][is_label], y[is_label]):
            place = int(np.flatnonzero(is_label[row]).max(initial=0))
            if _reads_up_to(place, network, form, x[row], columns.start):
                return map_splits(federation, _moved)
    return federation


@torch.no_grad()
def _reads_up_to(place: int, network: Network, form: Form, inputs: Array, first: int) -> bool:
    """Whether the token at `place` changes that position's outputs, and no earlier ones."""
    changed = inputs.copy()
    changed[first + place] = abs(int(inputs[first + place]) - 1)
    weights = network.start[network.layout.parameters], network.start[network.layout.buffers]

    def outputs(row: Array) -> torch.Tensor:
        x = examples_for(network, row[None], row[:0]).x
        with global_noise(network, 0):
            return form.standard(network.call(*weights, x, training=False)[0])[0]

    is_same = torch.isclose(outputs(inputs), outputs(changed), rtol=1e-3, atol=1e-5).all(-1)
    return place > 0 and bool(is_same[:place].all() and not is_same[place])


def _moved(_: str, split: Split) -> Split:
    return replace(split, y=np.pad(split.y[:, 1:], ((0, 0), (0, 1)), constant_values=NO_LABEL))
