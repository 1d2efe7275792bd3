"""`TableModel`: a fitted model that is no network, as a module that is saved without pickle."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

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
