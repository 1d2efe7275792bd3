"""The settings that say how pooled rows become clients, and the partition that they choose."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from fedgauge import partition
from fedgauge.data.federation import Task
from fedgauge.data.split import Array
from fedgauge.errors import FedgaugeError, check_choice, check_count, check_number
from fedgauge.partition import Partition

DEFAULT_CLIENTS = 10
DEFAULT_SHARE = 0.2
DEFAULT_MIN_SIZE = 10

_BY_LABEL = ("dirichlet", "shards", "classes_per_client", "sorted_share")
PARTITIONS: dict[str, Callable[..., Partition]] = {
    name: getattr(partition, name) for name in ("iid", *_BY_LABEL, "size_skew", "natural")
}
_WITH_RANDOM_SIZES = ("dirichlet", "size_skew")


class Holdout(TypedDict, total=False):
    """The settings that apply however the clients were formed."""

    validation_share: float
    test_share: float
    unseen_clients: int
    max_train_rows: int
    seed: int


class Partitioning(TypedDict, total=False):
    """The partition, and the settings of the `fedgauge.partition` function that it names."""

    partition: str | Sequence[ArrayLike]
    clients: int
    min_size: int
    bins: int
    concentration: float
    per: Literal["class", "client"]
    shards_per_client: int
    shard_size: int
    classes_per_client: int
    sorted_share: float
    size_spread: float


class Dealing(Holdout, Partitioning, total=False):
    """Everything that turns pooled rows into a federation."""


def check_dealing(dealing: Mapping[str, Any], *, has_ids: bool = False) -> str | None:
    """Refuse settings that do not fit, before any data is read; return the partition's name."""
    for key in dealing:
        check_choice("setting", key, Dealing.__annotations__)
    held_out_shares(dealing)
    check_count("unseen_clients", dealing.get("unseen_clients", 0), at_least=0)
    check_count("seed", dealing.get("seed", 0), at_least=0)
    for key in ("clients", "max_train_rows"):
        check_count(key, dealing.get(key, 1))
    chosen = dealing.get("partition", "natural" if has_ids else "iid")
    name = chosen if isinstance(chosen, str) else None
    if name is not None:
        check_choice("partition", name, PARTITIONS)
    for key in dealing:
        if key in Holdout.__annotations__ or key == "partition" or (name and _applies(key, name)):
            continue
        fitting = " or ".join(repr(other) for other in PARTITIONS if _applies(key, other))
        what = f"partition {name!r}" if name else "a partition given as rows"
        raise FedgaugeError(f"{key} does not apply to {what}; remove it or choose {fitting}")
    if name == "natural" and not has_ids:
        raise FedgaugeError("partition 'natural' needs a client id for each row, and none is given")
    if name == "sorted_share" and "sorted_share" not in dealing:
        raise FedgaugeError("partition 'sorted_share' needs sorted_share, a number from 0 to 1")
    return name


def check_holdout(holdout: Mapping[str, Any]) -> None:
    """For sources that form their own clients, so that no setting of a partition applies."""
    for key in holdout:
        check_choice("setting", key, Holdout.__annotations__)
    check_dealing(holdout)


def held_out_shares(dealing: Mapping[str, Any]) -> tuple[float, float]:
    validation = dealing.get("validation_share", DEFAULT_SHARE)
    test = dealing.get("test_share", DEFAULT_SHARE)
    check_number("validation_share", validation, at_least=0, below=1)
    check_number("test_share", test, at_least=0, below=1)
    if validation + test >= 1:
        raise FedgaugeError(
            f"validation_share {validation:g} and test_share {test:g} leave no "
            "training rows; together they must be below 1"
        )
    return validation, test


def _applies(key: str, name: str) -> bool:
    if key == "bins":
        return name in _BY_LABEL
    return key in inspect.signature(PARTITIONS[name]).parameters


def partition_rows(
    targets: Array, ids: ArrayLike | None, dealing: Mapping[str, Any], task: Task
) -> tuple[Partition, list[str]]:
    """Every client's rows, the unseen clients' included, and notes on how they were chosen."""
    name = check_dealing(dealing, has_ids=ids is not None)
    if name is None:
        return _checked_rows(dealing["partition"], len(targets)), []
    if name == "natural":
        by_id = PARTITIONS[name](ids, min_size=dealing.get("min_size", 1))
        if (count := sum(map(len, by_id))) != len(targets):
            raise FedgaugeError(f"there are {count:,} client ids for {len(targets):,} rows")
        return by_id, []
    notes = []
    if "bins" in dealing:
        if task != "regression":
            raise FedgaugeError("bins applies only to regression; remove it")
        targets = partition.bin_targets(targets, bins=dealing["bins"])
        notes.append(f"The partition grouped the targets into {dealing['bins']} quantile bins.")
    elif task == "regression" and name in _BY_LABEL:
        raise FedgaugeError(
            f"partition {name!r} needs classes, but the task is regression; "
            "set bins (10, say) to partition by quantiles of the target"
        )
    parameters = inspect.signature(PARTITIONS[name]).parameters.values()
    settings = {p.name: dealing.get(p.name, p.default) for p in parameters if p.name != "labels"}
    clients = dealing.get("clients", DEFAULT_CLIENTS) + dealing.get("unseen_clients", 0)
    settings["clients"] = clients
    if name in _WITH_RANDOM_SIZES and "min_size" not in dealing:
        # A client of two or three rows has a score that is all noise.
        settings["min_size"] = max(1, min(DEFAULT_MIN_SIZE, len(targets) // (2 * clients)))
    rows = PARTITIONS[name](targets, **settings)
    listed = ", ".join(f"{key} {value}" for key, value in settings.items() if value is not None)
    notes.append(f"Partition: {name} ({listed}).")
    if rows.moved:
        notes.append(f"{rows.moved:,} rows were moved to meet min_size {settings['min_size']:,}.")
    return rows, notes


def _checked_rows(given: Any, rows: int) -> Partition:
    is_list = isinstance(given, Sequence) or np.ndim(given) > 0
    own = [np.asarray(indices) for indices in given] if is_list else []
    if not own:
        raise FedgaugeError(
            f"partition must be a name or a list with each client's row indices, not {given!r}"
        )
    names = given.names if isinstance(given, Partition) else ()
    checked = Partition(own, names=names if len(names) == len(own) else None)
    for name, indices in zip(checked.names, own, strict=True):
        if not indices.size:
            raise FedgaugeError(f"the partition gives client {name!r} no rows")
        if indices.ndim != 1 or indices.dtype.kind not in "iu":
            raise FedgaugeError(f"client {name!r} needs a flat list of whole row indices")
        if len(outside := indices[(indices < 0) | (indices >= rows)]):
            raise FedgaugeError(f"client {name!r} has row {outside[0]} of only {rows:,} rows")
    uses = np.bincount(np.concatenate(own, dtype=np.int64, casting="same_kind"))
    if uses.max() > 1:
        raise FedgaugeError(
            f"the partition uses row {uses.argmax()} {uses.max()} times, which would put "
            "training rows into test sets; use each row once at most"
        )
    return checked
