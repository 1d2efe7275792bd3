"""Draws every engine's batches from each client's key, so that all engines get the same ones."""

import numpy as np

from fedgauge import _random
from fedgauge.data.split import Indices
from fedgauge.engines.batches import Batches, Examples
from fedgauge.engines.cpu.compiling import entry_point, helper

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


def steps_per_epoch(sizes: Indices, batch_size: int) -> Indices:
    """A short last batch counts: no example is dropped."""
    return -(-sizes // batch_size)


def draw_batches(
    examples: Examples,
    starts: Indices,
    sizes: Indices,
    keys: _random.Keys,
    steps: int | Indices,
    batch_size: int,
) -> Batches:
    """`steps[c]` batches from the `sizes[c]` examples at `starts[c]`, reshuffled every epoch.

    Asking for more steps extends the sequence without changing its beginning.
    """
    steps = np.multiply(sizes > 0, steps).astype(np.int64, copy=False)
    epochs, rest = np.divmod(steps, np.maximum(steps_per_epoch(sizes, batch_size), 1))
    index = np.empty(epochs @ sizes + rest.sum() * batch_size, dtype=np.int64)
    batch_starts, batch_sizes, batch_keys = np.empty((3, steps.sum()), dtype=np.int64)
    drawn = batch_starts, batch_sizes, batch_keys.view(np.uint64), index
    deck = np.empty(sizes.max(initial=0), np.int64)
    _shuffle(starts, sizes, keys, steps, batch_size, deck, *drawn)
    return Batches(examples, steps, *drawn)


@helper
def _split_mix(state: np.uint64) -> np.uint64:
    z = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@entry_point
def _shuffle(
    starts: Indices,
    sizes: Indices,
    keys: _random.Keys,
    steps: Indices,
    batch_size: int,
    deck: Indices,
    batch_starts: Indices,
    batch_sizes: Indices,
    batch_keys: _random.Keys,
    index: Indices,
) -> None:
    """Fisher-Yates on a SplitMix64 stream, stopped after the last example needed."""
    written = batch = 0
    for client in range(len(sizes)):
        state, size, place = keys[client], sizes[client], 0
        for at in range(size):
            deck[at] = starts[client] + at
        for step in range(steps[client]):
            count = min(batch_size, size - place)
            batch_starts[batch], batch_sizes[batch] = written, count
            batch_keys[batch] = _split_mix((keys[client] ^ np.uint64(step)) + _GOLDEN)
            for here in range(place, place + count):
                state += _GOLDEN
                jump = ((_split_mix(state) >> _HALF) * np.uint64(size - here)) >> _HALF
                there = here + np.int64(jump)
                deck[here], deck[there] = deck[there], deck[here]
                index[written] = deck[here]
                written += 1
            place = place + count if place + count < size else 0
            batch += 1
