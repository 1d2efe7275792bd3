"""Draws every engine's batches from each client's key, so that all engines get the same ones."""

import math

import numpy as np

from fedgauge import _random
from fedgauge.data.split import Array, Indices, starts_of
from fedgauge.engines.batches import Batches, Examples
from fedgauge.engines.cpu.compiling import entry_point
from fedgauge.engines.cpu.draws import GOLDEN, split_mix, uniform
from fedgauge.engines.cpu.vectors import address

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
    cards, drawn = address(deck), address(index)  # Arrays would check each index's sign.
    for client in range(len(sizes)):
        state, size, first, place = keys[client], sizes[client], starts[client], 0
        for at in range(size):
            cards[at] = first + at
        for step in range(steps[client]):
            count = min(batch_size, size - place)
            batch_starts[batch], batch_sizes[batch] = written, count
            batch_keys[batch] = split_mix((keys[client] ^ np.uint64(step)) + GOLDEN)
            for here in range(place, place + count):
                state += GOLDEN
                jump = ((split_mix(state) >> _HALF) * np.uint64(size - here)) >> _HALF
                there = here + np.int64(jump)
                card = cards[there]
                cards[there] = cards[here]
                cards[here] = drawn[written] = card
                written += 1
            place = place + count if place + count < size else 0
            batch += 1


def sample_poisson(
    examples: Examples,
    starts: Indices,
    sizes: Indices,
    keys: _random.Keys,
    steps: Indices,
    rates: Array,
) -> Batches:
    """As `draw_batches`, but a batch takes each example at its client's rate, and may be empty."""
    owners = np.repeat(np.arange(len(steps)), steps)
    numbers = np.arange(len(owners)) - starts_of(steps)[owners]
    batch_keys = _random.mix(keys[owners], numbers.astype(np.uint64))
    counts = np.empty(len(owners), dtype=np.int64)
    sampling = starts[owners], sizes[owners], rates[owners], _random.mix(batch_keys, 1), counts
    _sample(*sampling, counts[:0])
    _sample(*sampling, index := np.empty(counts.sum(), dtype=np.int64))
    return Batches(examples, steps, starts_of(counts), counts, batch_keys, index)


@entry_point
def _sample(
    starts: Indices,
    sizes: Indices,
    rates: Array,
    keys: _random.Keys,
    counts: Indices,
    index: Indices,
) -> None:
    """Jumps from one sampled example to the next. With an empty `index`, it only counts."""
    written = 0
    for batch in range(len(counts)):
        count, place, log_miss = 0, -1, math.log1p(-rates[batch])
        while True:
            place += 1
            if rates[batch] < 1:
                place += int(math.log(uniform(keys[batch], count)) / log_miss)
            if place >= sizes[batch]:
                break
            if len(index):
                index[written + count] = starts[batch] + place
            count += 1
        counts[batch] = count
        written += count
