"""Random numbers for compiled code, each a function of a key and a counter (SplitMix64)."""

import numpy as np

from fedgauge.engines.cpu.compiling import helper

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
