"""Dropout's masks, each entry a function of a key and its place."""

import numpy as np

from fedgauge._random import Keys
from fedgauge.engines.cpu.compiling import entry_point
from fedgauge.engines.cpu.draws import GOLDEN, split_mix
from fedgauge.engines.cpu.fused.records import Floats


@entry_point
def fill_masks(masks: Floats, keys: Keys, turn: int, chance: float) -> None:
    """Each key's `turn`th mask: 0 with this `chance`, and else what keeps the mean at 1.

    The hash has 32 bits, since vector units multiply no more.
    """
    lowest, scale = (
        np.uint32(chance * (2**32 - 1)),
        np.float32(1 / (1 - chance) if chance < 1 else 0),
    )
    for row in range(len(keys)):
        key, mask = split_mix(keys[row] + GOLDEN * np.uint64(turn + 1)), masks[row]
        low, high = np.uint32(key), np.uint32(key >> np.uint64(32))
        for place in range(len(mask)):
            z = np.uint32(np.uint32(place) + low)
            z = np.uint32(np.uint32(z ^ (z >> np.uint32(16))) * np.uint32(0x7FEB352D))
            z = np.uint32(np.uint32(z ^ (z >> np.uint32(15)) ^ high) * np.uint32(0x846CA68B))
            z = np.uint32(np.uint32(z ^ (z >> np.uint32(16))) * np.uint32(0x7FEB352D))
            mask[place] = scale * np.float32(z > lowest)
