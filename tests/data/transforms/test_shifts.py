import numpy as np
import pytest
from data_cases import rows_of

import fedgauge as fg


@pytest.fixture(scope="module")
def labelled():
    """A row's inputs are its true label and its number."""
    labels = np.arange(8_000) % 10
    x = np.stack([labels, np.arange(8_000)], axis=1).astype(np.float32)
    return fg.data.federate(x, labels, clients=36, unseen_clients=4)


def permutation_of(federation, client):
    x, y = rows_of(federation, client)
    true, given = np.unique(np.stack([x[:, 0].astype(int), y]), axis=1)
    assert true.tolist() == sorted(given) == list(range(10)), "one permutation for all parts"
    return given


@pytest.mark.parametrize(("similarity", "permuted"), [(0, 10), (0.5, 5), (0.75, 3), (1, 0)])
def test_each_client_permutes_its_share_of_labels_alike_in_all_parts(
    labelled, similarity, permuted
):
    shuffled = fg.data.shuffle_labels(labelled, model_similarity=similarity)
    groups = (shuffled, shuffled.unseen)
    moved = np.array([permutation_of(g, c) != np.arange(10) for g in groups for c in g.clients])
    assert moved.sum(axis=1).max() == permuted
    # A random permutation has one fixed point on average.
    assert moved.sum(axis=1).mean() == pytest.approx(max(permuted - 1, 0), abs=0.5)
    assert moved.any(axis=0).all() == bool(permuted)
    np.testing.assert_array_equal(labelled.train.y, labelled.train.x[:, 0])


def test_a_similarity_too_high_to_change_a_label_is_flagged(labelled):
    shuffled = fg.data.shuffle_labels(labelled, model_similarity=0.9)
    assert shuffled.fingerprint == labelled.fingerprint
    assert "no label changed" in shuffled.origin.warnings[0]


def test_clients_take_the_angles_in_turn():
    upright = fg.data.digits(clients=3, unseen_clients=2)
    turned = fg.data.rotate(upright)
    for before, after in ((upright, turned), (upright.unseen, turned.unseen)):
        for client in before.clients:
            expected = np.rot90(rows_of(before, client)[0], k=int(client), axes=(2, 3))
            np.testing.assert_allclose(rows_of(after, client)[0], expected, atol=1e-6)


def test_each_client_has_one_noise_level_below_the_limit(labelled):
    noisy = fg.data.add_noise(labelled, noise=3)
    train, test = (
        np.array([(new[c][0] - old[c][0]).std() for c in old])
        for new, old in ((noisy.train, labelled.train), (noisy.test, labelled.test))
    )
    np.testing.assert_allclose(test, train, rtol=0.35)
    assert train.min() < 0.5 < 2.5 < train.max() < 3.4


def test_pooled_targets_are_one_copy_of_the_training_clients_rows(labelled):
    pooled = fg.data.pool_targets(labelled)
    for part in ("validation", "test"):
        for x, _ in (*pooled.parts[part].values(), *pooled.unseen.parts[part].values()):
            assert np.shares_memory(x, labelled.parts[part].x)
            assert len(x) == 36 * 40
    assert pooled.train is labelled.train
    assert sum(pooled.origin.dropped.values()) == 4 * 80


@pytest.mark.parametrize("share", [0.25, 1])
def test_swapped_rows_all_come_from_one_other_client(labelled, share):
    swapped = fg.data.swap_targets(labelled, share=share)
    owner = {row: c for c in labelled.clients for row in rows_of(labelled, c)[0][:, 1]}
    for client in labelled.clients:
        foreign = [owner[row] for row in rows_of(swapped, client)[0][:, 1] if owner[row] != client]
        assert (len(foreign), len(set(foreign))) == (share * 80, 1)
    assert swapped.train is labelled.train
    assert sorted(swapped.test.x[:, 1]) == sorted(labelled.test.x[:, 1])


def test_drift_by_label_gives_windows_of_different_classes(labelled):
    drifting = fg.data.add_drift(labelled, phases=2, rounds_per_phase=5)
    assert (drifting.drift.phases, drifting.drift.rounds_per_phase) == (2, 5)
    for client, (x, y) in drifting.train.items():
        assert len(set(y[:60]) & set(y[60:])) <= 1
        np.testing.assert_array_equal(x[:, 0], y)
        assert sorted(x[:, 1]) == sorted(labelled.train[client][0][:, 1])
    assert len({y[0] for _, y in drifting.train.values()}) > 5


def test_drift_by_input_splits_a_gaussian_into_half_spaces():
    source = fg.data.teacher(clients=1, train_rows=4_000, input_variance=1, unseen_clients=0)
    x = fg.data.add_drift(source, phases=2, rounds_per_phase=1, by="input").train.x
    gap = np.linalg.norm(x[:2_000].mean(axis=0) - x[2_000:].mean(axis=0))
    assert gap == pytest.approx(2 * (2 / np.pi) ** 0.5, rel=0.05)
    unchanged = fg.data.add_drift(source, phases=2, rounds_per_phase=1, by="row")
    np.testing.assert_array_equal(unchanged.train.x, source.train.x)


def test_changes_that_cannot_apply_are_refused(labelled):
    tokens = fg.data.federate(np.ones((9, 2), dtype=int), np.ones(9), clients=1, task="regression")
    for change, message in (
        (lambda: fg.data.rotate(labelled), r"needs images.*\(2,\)"),
        (lambda: fg.data.add_noise(tokens, noise=1), "real-valued inputs"),
        (lambda: fg.data.shuffle_labels(tokens, model_similarity=0), "regression"),
        (lambda: fg.data.swap_targets(tokens), "nobody to swap"),
        (lambda: fg.data.add_drift(tokens, phases=6, rounds_per_phase=1), "5 training rows"),
        (lambda: fg.data.add_noise(fg.data.pool_targets(labelled), noise=1), "after other"),
    ):
        with pytest.raises(fg.FedgaugeError, match=message):
            change()


def test_drift_by_label_takes_sequences_that_begin_with_padding():
    labels = np.array([[-100, 1], [0, 1], [1, 0], [-100, 0]])
    federation = fg.Federation.from_arrays({"a": (np.zeros((4, 2)), labels)})
    drifting = fg.data.add_drift(federation, phases=2, rounds_per_phase=1)
    assert sorted(drifting.train.y.tolist()) == sorted(labels.tolist())
