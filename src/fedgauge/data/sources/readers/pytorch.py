"""PyTorch `Dataset`s, read once into memory."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fedgauge.data.federation import Federation, Origin, Task
from fedgauge.data.sources.readers.pixels import with_bytes_as_images
from fedgauge.data.split import Array
from fedgauge.data.splitting.dealing import Dealing, check_dealing
from fedgauge.data.splitting.pooled import deal
from fedgauge.errors import FedgaugeError


def torch_dataset(
    dataset: Any,
    *,
    ids: ArrayLike | None = None,
    task: Task = "classification",
    **dealing: Unpack[Dealing],
) -> Federation:
    """A `Dataset` of `(input, target)` pairs, or `{client: Dataset}`, dealt as by `federate`.

    Every item is read once, so a random augmentation is drawn once too. Images of bytes become
    (channels, height, width), scaled to 0..1; anything else is as given.
    """
    by_client = isinstance(dataset, Mapping)
    if by_client and ids is not None:
        raise FedgaugeError("ids does not apply to {client: Dataset}, which names the clients")
    check_dealing(dealing, has_ids=by_client or ids is not None)
    xs: list[Array] = []
    ys: list[Array] = []
    owners: list[str] = []
    for name, own in dataset.items() if by_client else [("", dataset)]:
        where = f"the dataset of client {name!r}" if by_client else "the dataset"
        before = len(xs)
        for position, item in enumerate(_items(own, where)):
            if isinstance(item, str) or not isinstance(item, Sequence) or len(item) != 2:
                raise FedgaugeError(f"item {position} of {where} must be a pair (input, target)")
            for values, column in zip(item, (xs, ys), strict=True):
                column.append(_as_array(values))
                if column[-1].shape != column[0].shape:
                    raise FedgaugeError(
                        f"item {position} of {where} has shape {column[-1].shape} where the first "
                        f"has {column[0].shape}; resize or pad them to one"
                    )
        if len(xs) == before:
            raise FedgaugeError(f"{where} is empty")
        owners += [str(name)] * (len(xs) - before)
    origin = Origin("PyTorch dataset")
    ids = owners if by_client else ids
    return with_bytes_as_images(
        deal(np.array(xs), np.array(ys), origin, dealing, ids=ids, task=task)
    )


def _items(dataset: Any, where: str) -> Iterable[Any]:
    # By length: a map-style dataset need not raise IndexError at its end.
    if not isinstance(dataset, Iterable) and hasattr(dataset, "__len__"):
        return (dataset[position] for position in range(len(dataset)))
    if isinstance(dataset, Iterable):
        return dataset
    raise FedgaugeError(
        f"{where} must be iterable or have a length; it is {type(dataset).__name__}"
    )


def _as_array(values: Any) -> Array:
    """A copy, since a dataset may hand out the same buffer again."""
    return np.array(values.detach().cpu().numpy() if hasattr(values, "detach") else values)
