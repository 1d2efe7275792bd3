import numpy as np
from engine_cases import draw
from scipy import stats

from fedgauge import _random
from fedgauge.engines.shuffling import salted


def test_every_epoch_uses_each_row_once_in_a_new_order():
    batches = draw(None, [5, 0, 33], steps=[2, 3, 6], batch_size=16)
    assert batches.sizes.tolist() == [5, 5, 16, 16, 1, 16, 16, 1]
    first, second = batches.index[10:43], batches.index[43:]
    assert sorted(first) == sorted(second) == list(range(5, 38))
    assert first.tolist() != second.tolist()


def test_more_steps_extend_the_same_sequence():
    short, long = (draw(None, [33], steps, 8).index for steps in (2, 9))
    assert short.tolist() == long[:16].tolist()


def test_all_orders_are_equally_likely():
    orders = draw(None, [4] * 6000, 1, 4).index.reshape(-1, 4) % 4
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001


def test_compiled_keys_are_those_of_numpy():
    keys, clients = np.array([0, 5, 2**64 - 1], np.uint64), np.array([2, 0])
    for salt in 0, 2**63 + 7:
        assert (salted(keys, clients, np.uint64(salt)) == _random.mix(keys[clients], salt)).all()
