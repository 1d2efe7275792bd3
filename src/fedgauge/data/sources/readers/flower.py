"""The clients that a Flower Datasets partitioner forms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from fedgauge.data.federation import Federation, Origin, Task
from fedgauge.data.sources.readers.hugging_face import (
    as_names,
    deal_columns,
    import_extra,
    transformed,
)
from fedgauge.data.splitting.dealing import Holdout, check_holdout
from fedgauge.errors import FedgaugeError


def flower(
    partitioner: Any,
    *,
    inputs: str | Sequence[str],
    target: str,
    task: Task = "classification",
    **holdout: Unpack[Holdout],
) -> Federation:
    """Exactly the partitions of a partitioner that has its `dataset`, each cut as by `federate`.

    From a `FederatedDataset`, pass `partitioners["train"]`. Columns are read as by `hugging_face`.
    """
    check_holdout(holdout)
    kind = type(partitioner).__name__
    if not isinstance(partitioner, import_extra("flwr_datasets.partitioner").Partitioner):
        raise FedgaugeError(
            f"partitioner must be a Flower Datasets Partitioner, not {kind}; "
            "from a FederatedDataset, pass partitioners['train']"
        )
    if not partitioner.is_dataset_assigned():
        raise FedgaugeError(f"this {kind} has no data; set partitioner.dataset first")
    try:
        parts = [partitioner.load_partition(i) for i in range(partitioner.num_partitions)]
    except (ValueError, KeyError, IndexError) as error:
        raise FedgaugeError(f"{kind} cannot partition this data: {error}") from error
    if any(set(part.column_names) != set(partitioner.dataset.column_names) for part in parts):
        raise FedgaugeError(f"{kind} splits the columns; only partitions of the rows are supported")
    sizes = [len(part) for part in parts]
    natural_ids = getattr(partitioner, "partition_id_to_natural_id", None)
    names = np.arange(len(parts))
    if natural_ids:
        # Flower has no public name for the column that it partitions by.
        feature = partitioner.dataset.features.get(getattr(partitioner, "_partition_by", None))
        names = as_names(np.array([natural_ids[i] for i in names]), feature)
    rows = import_extra("datasets").concatenate_datasets(
        [transformed(part) for part in parts if len(part)]
    )
    origin = _origin(kind, sizes, len(partitioner.dataset))
    return deal_columns(rows, inputs, target, np.repeat(names, sizes), task, origin, holdout)


def _origin(kind: str, sizes: list[int], rows: int) -> Origin:
    origin = Origin(f"Flower Datasets {kind}")
    if empty := sizes.count(0):
        origin = replace(origin, notes=(f"{empty:,} partitions have no rows and were left out.",))
    if sum(sizes) > rows:
        repeats = f"{kind} dealt {sum(sizes):,} rows out of {rows:,}, so clients share rows."
        return replace(origin, warnings=(repeats,))
    return replace(origin, dropped={"in no client": rows - sum(sizes)} if sum(sizes) < rows else {})
