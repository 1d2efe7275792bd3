"""`TableModel`: a fitted model that is no network, as a module that is saved without pickle."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from fedgauge.data.split import Array
from fedgauge.errors import FedgaugeError

_KINDS: dict[str, type["TableModel"]] = {}


class TableModel(nn.Module):
    """It has only buffers, and is made from them alone. Modules may share them, so leave them be.

    A subclass can be loaded once its file is imported.
    """

    kind: ClassVar[str]
    """Its name in `models.json`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    @classmethod
    def of_arrays(cls, **arrays: Array) -> Self:
        return cls(**{name: torch.from_numpy(each) for name, each in arrays.items()}).eval()

    @property
    def tensors(self) -> dict[str, Tensor]:
        return dict(self.named_buffers(remove_duplicate=False))

    def forward(self, x: Tensor, levels: Tensor | None = None) -> Tensor:
        """A logit for each class, or the standardized targets. `levels` is `Split.levels`."""
        raise NotImplementedError

    @staticmethod
    def rebuild(kind: str, tensors: Mapping[str, Tensor]) -> "TableModel":
        if kind not in _KINDS:
            raise FedgaugeError(
                f"the saved models are of the unknown kind {kind!r}; upgrade fedgauge"
            )
        return _KINDS[kind](**tensors).eval()
