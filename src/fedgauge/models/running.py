"""Runs a copy of a module on tensors other than its own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from fedgauge.errors import FedgaugeError
from fedgauge.models.calling import Calling
from fedgauge.models.copying import copy_of

_DROPPING = _DropoutNd, nn.MultiheadAttention, nn.RNNBase
_LARGE_TABLE = 2**17
"""Weights of an embedding, from which a sparse gradient is the quicker."""


def refuse_alias() -> NoReturn:
    raise FedgaugeError(
        "the model uses a parameter that it keeps in a list or closure, or does so again in the "
        "backward pass, as activation checkpointing does. Read it from its layer in forward(); "
        "checkpointing needs engine='auto' or 'reference'"
    )


class _Absent(Tensor):
    """Stands for a weight between calls. A stale one in its place would silently not train."""

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        refuse_alias()


class RunningCopy:
    """Unlike `torch.func.functional_call`, it copes with a layer that is registered twice.

    It is a copy because a pass may leave parts of its graph behind, as recurrent layers do, and
    such a module can no longer be copied for the user.
    """

    def __init__(self, module: nn.Module, names: Sequence[str], calling: Calling) -> None:
        self._calling = calling
        own, nothing = dict([*module.named_parameters(), *module.named_buffers()]), torch.empty(0)
        self._absent = {name: nothing.as_subclass(_Absent) for name in names}
        replaced: dict[int, Any] = {id(tensor): tensor for tensor in module.parameters()}
        replaced |= {id(own[name]): tensor for name, tensor in self._absent.items()}
        self.module = copy_of(module, replaced)
        layers = list(self.module.modules())
        for layer in layers:
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # The same gradient, in the form that a flat row needs.
        self.dropouts = [m for m in layers if isinstance(m, _DROPPING) and "forward" not in vars(m)]
        """PyTorch's layers that may drop values."""
        self._large_tables = [
            layer
            for layer in layers
            if type(layer) is nn.Embedding
            and layer.num_embeddings * layer.embedding_dim >= _LARGE_TABLE
            and "weight" in layer._parameters
            and not layer.scale_grad_by_freq
        ]
        self._switching = [(each, isinstance(each, _BatchNorm)) for each in layers if each.training]
        name_of = {id(tensor): name for name, tensor in self._absent.items()}
        self._slots: list[tuple[dict[str, Any], str, str]] = [
            (table, key, name_of[id(tensor)])
            for layer in layers
            for table in (layer._parameters, layer._buffers)
            for key, tensor in table.items()
            if id(tensor) in name_of
        ]
        buffers = {id(layer._buffers) for layer in layers}
        self._buffer_slots = [slot for slot in self._slots if id(slot[0]) in buffers]

    @contextmanager
    def holding(self, tensors: Mapping[str, Tensor]) -> Iterator[None]:
        """Backward passes belong in the block too, since they may run the module again."""
        self.put(tensors)
        try:
            yield
        finally:
            self.put(self._absent)

    @contextmanager
    def with_sparse_gradients(self) -> Iterator[None]:
        """For its large embeddings, whose weights must then be leaves of the graph."""
        for layer in self._large_tables:
            layer.sparse = True
        try:
            yield
        finally:
            for layer in self._large_tables:
                layer.sparse = False

    def put(self, tensors: Mapping[str, Tensor]) -> None:
        for table, key, name in self._slots:
            if name in tensors:
                table[key] = tensors[name]

    def buffers(self) -> dict[str, Tensor]:
        """A pass may have replaced them, instead of changing them."""
        return {name: table[key] for table, key, name in self._buffer_slots}

    def __call__(self, x: Tensor, *, training: bool) -> Any:
        is_single = x.shape[0] == 1
        for layer, is_batch_norm in self._switching:
            # One example has no batch statistics, so BatchNorm uses and keeps its running ones.
            if layer.training != (wanted := training and not (is_single and is_batch_norm)):
                layer.training = wanted
        for table, key, _ in self._buffer_slots:
            if table[key].requires_grad:  # It would lead into an earlier pass's graph.
                table[key] = table[key].detach()
        return self._calling(self.module, x)
