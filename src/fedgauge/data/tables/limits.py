"""How large a table may be. Each limit is checked before the memory that it guards is taken."""

from fedgauge.errors import FedgaugeError

LIMITS = {
    "bytes": 2_000_000_000,
    "columns": 20_000,
    "cells": 200_000_000,
    "categories": 100_000,
    "classes": 1_000,
    "input values": 1_000_000_000,
}


def check(subject: str, count: int, what: str, fix: str = "use a sample of its rows") -> None:
    if count > LIMITS[what]:
        raise FedgaugeError(
            f"{subject} has {count:,} {what}, and the limit is {LIMITS[what]:,}; {fix}"
        )


def check_shape(name: str, rows: int, columns: int) -> None:
    check(name, columns, "columns", "select columns, or pass arrays to Federation.from_arrays")
    check(name, rows * columns, "cells")
