"""Draws every engine's batches from each client's key, so that all engines get the same ones."""

import math

import numpy as np

from fedgauge import _random
from fedgauge.data.split import Array, Indices, starts_of
from fedgauge.engines.batches import Batches, Examples
from fedgauge.engines.cpu.compiling import allocating, entry_point
from fedgauge.engines.cpu.draws import GOLDEN, split_mix, uniform
from fedgauge.engines.cpu.vectors import address

_HALF = np.uint64(32)


def steps_per_epoch(sizes: Indices, batch_size: int) -> Indices:
    """A short last batch counts: no example is dropped."""
    return -(-sizes // batch_size)


@allocating
def salted(keys: _random.Keys, clients: Indices, salt: np.uint64) -> _random.Keys:
    """`_random.mix(keys[clients], salt)`, which in NumPy takes as long as a small step."""
    mixed = np.empty(len(clients), np.uint64)
    for at, client in enumerate(clients):
        mixed[at] = split_mix((keys[client] ^ salt) + GOLDEN)
    return mixed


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
    counts = np.full(len(sizes), steps, dtype=np.int64)
    return Batches(examples, counts, *_shuffle(starts, sizes, keys, counts, batch_size))


@allocating
def _shuffle(
    starts: Indices, sizes: Indices, keys: _random.Keys, steps: Indices, batch_size: int
) -> tuple[Indices, Indices, _random.Keys, Indices]:
    """Fisher-Yates on a SplitMix64 stream, stopped after the last example needed.

    It sets the `steps` of clients without examples to 0.
    """
    entries = batches = most = 0
    for client, size in enumerate(sizes):
        steps[client] = max(steps[client], 0) if size else 0
        epochs, rest = divmod(steps[client], max(-(-size // batch_size), 1))
        entries += epochs * size + rest * batch_size
        batches, most = batches + steps[client], max(most, size)
    index = np.empty(entries + most, np.int64)  # The deck lies at its end.
    batch_starts, batch_sizes = np.empty(batches, np.int64), np.empty(batches, np.int64)
    batch_keys = np.empty(batches, np.uint64)
    written = batch = 0
    cards, drawn = address(index[entries:]), address(index)  # Arrays would check indices' signs.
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
    return batch_starts, batch_sizes, batch_keys, index[:entries]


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
