"""Random numbers for compiled code, each a function of a key and a counter (SplitMix64)."""

import math
from typing import Any

import numpy as np

from fedgauge._random import Keys
from fedgauge.engines.cpu.compiling import entry_point, helper
from fedgauge.engines.cpu.vectors import Pointer, address, advance

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@helper
def split_mix(state: np.uint64) -> np.uint64:
    z = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@helper
def uniform(key: np.uint64, counter: int) -> float:
    """Strictly between 0 and 1."""
    bits = split_mix(key + GOLDEN * np.uint64(counter + 1)) >> np.uint64(12)
    return (np.int64(bits) + 0.5) / 2.0**52


@helper
def add_gaussian(target: Pointer, count: int, key: np.uint64, deviation: float) -> None:
    """By Marsaglia's polar method, which gives two numbers at a time."""
    done = counter = 0
    while done < count:
        first, second = 2 * uniform(key, counter) - 1, 2 * uniform(key, counter + 1) - 1
        counter += 2
        square = first * first + second * second
        if square < 1:
            factor = deviation * math.sqrt(-2 * math.log(square) / square)
            target[done] += factor * first
            if done + 1 < count:
                target[done + 1] += factor * second
            done += 2


@entry_point
def add_gaussian_rows(rows: Any, keys: Keys) -> None:
    for row in range(len(keys)):
        add_gaussian(advance(address(rows), row * rows.shape[1]), rows.shape[1], keys[row], 1.0)
