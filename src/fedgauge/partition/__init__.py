"""Partitions: labels in, row indices for each client out.

Each takes `labels`, one for each row, and the number of `clients`, and returns a `Partition`. It
uses every row once and never redraws. It gives every client at least `min_size` rows, or refuses
with the numbers. The same `seed` gives the same partition.
"""

from fedgauge.partition.by_class import classes_per_client, dirichlet, shards, sorted_share
from fedgauge.partition.by_row import iid, natural, size_skew
from fedgauge.partition.labels import bin_targets
from fedgauge.partition.result import Partition

__all__ = [
    "Partition",
    "bin_targets",
    "classes_per_client",
    "dirichlet",
    "iid",
    "natural",
    "shards",
    "size_skew",
    "sorted_share",
]
