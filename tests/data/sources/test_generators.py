import numpy as np
import pytest
import torch
from data_cases import rows_of
from scipy.special import erf
from sklearn.linear_model import LogisticRegression

import fedgauge as fg
from fedgauge.data.sources import teacher_draws
from fedgauge.data.sources.teacher_draws import Network

teacher = fg.data.teacher


def linear_fit(x, y):
    """The training accuracy of a nearly unregularized linear model."""
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    return LogisticRegression(C=1e6, solver="newton-cg", max_iter=200).fit(x, y).score(x, y)


def test_the_defaults_are_the_papers():
    federation = teacher()
    assert (len(federation.clients), len(federation.unseen.clients)) == (30, 10)
    assert [set(split.sizes) for split in federation.parts.values()] == [{64}, {64}, {256}]
    x, _ = rows_of(federation)
    assert (x.dtype, x.shape[1], federation.outputs) == (np.float32, 4, 10)
    np.testing.assert_allclose(np.cov(x.T), 15 * np.eye(4), atol=0.7)
    assert len(np.unique(x, axis=0)) == len(x)


def test_the_network_agrees_with_pytorch():
    network = Network.draw([3, 7, 5, 4], np.random.default_rng(0))
    x = np.random.default_rng(1).normal(size=(500, 3))
    hidden = torch.tensor(x)
    for layer in map(torch.tensor, network.layers):
        scores = torch.nn.functional.linear(hidden, layer[:-1].T, layer[-1])
        hidden = scores.relu()
    np.testing.assert_array_equal(network.label(x), scores.argmax(dim=1))


@pytest.mark.parametrize("similarity", [0, 0.75, 0.95])
def test_two_clients_weights_have_the_closed_form_correlation(similarity):
    common = Network.draw([200, 200], np.random.default_rng(0))
    a, b = (common.personal(similarity, np.random.default_rng(s)).layers[0].ravel() for s in (1, 2))
    variance = similarity**2 + (1 - similarity) ** 2
    assert a.var() == pytest.approx(variance, rel=0.03)
    assert np.corrcoef(a, b)[0, 1] == pytest.approx(similarity**2 / variance, abs=0.015)


def test_similarity_changes_only_the_labels_and_ever_more_of_them():
    common = teacher(model_similarity=1).test
    variants = [teacher(model_similarity=similarity).test for similarity in (0.95, 0.85, 0.75, 0)]
    agreement = [np.mean(variant.y == common.y) for variant in variants]
    assert all(np.array_equal(variant.x, common.x) for variant in variants)
    assert agreement == sorted(agreement, reverse=True)
    assert 0.85 < agreement[0] < 1
    assert agreement[-1] < 0.25


def test_input_shift_moves_each_client_by_a_mean_of_that_variance():
    small = {"clients": 400, "train_rows": 3, "validation_rows": 0, "test_rows": 0}
    moves = teacher(input_shift=9, **small).train.x - teacher(**small).train.x
    moves = moves.reshape(400, 3, 4)
    assert np.ptp(moves, axis=1).max() < 1e-4
    assert moves.var() == pytest.approx(9, rel=0.12)


def test_both_readings_of_the_papers_input_variance():
    as_std = teacher(input_shift=10, input_shift_as="std")
    assert as_std.fingerprint == teacher(input_shift=100).fingerprint
    narrow, wide = teacher(input_variance=1), teacher()
    np.testing.assert_allclose(narrow.train.x * 15**0.5, wide.train.x, rtol=1e-5)
    assert narrow.origin.notes == wide.origin.notes


def test_a_client_keeps_its_rows_when_others_are_added():
    few, many = teacher(clients=2, test_rows=5), teacher(clients=9)
    for ours, theirs in zip(few.train["1"], many.train["1"], strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_the_teacher_seed_sets_the_labels_and_not_the_inputs():
    first, second = teacher(seed=1), teacher(seed=1, teacher_seed=2)
    np.testing.assert_array_equal(first.train.x, second.train.x)
    assert np.mean(first.train.y == second.train.y) < 0.5
    assert first.fingerprint == teacher(seed=1, teacher_seed=1).fingerprint


@pytest.mark.parametrize("dimension", [2, 4, 20])
def test_the_search_finds_a_teacher_that_uses_enough_classes(dimension):
    assert len(np.unique(teacher(model_similarity=1, dimension=dimension).test.y)) >= 8


def test_subsampling_keeps_the_same_few_labels_both_ways():
    settings = {"dimension": 2, "labels_per_client": 3, "clients": 8, "unseen_clients": 0}
    gaussian, box = (teacher(label_sampling=how, **settings) for how in ("gaussian", "box"))
    chosen = [{*rows_of(gaussian, c)[1], *rows_of(box, c)[1]} for c in gaussian.clients]
    assert {len(labels) for labels in chosen} == {3}
    assert len(set(map(frozenset, chosen))) > 3


def test_box_sampling_is_uniform_and_rejection_sampling_is_gaussian():
    # With every label kept, nothing is rejected. Kurtosis: 3 if normal, 1.8 if uniform.
    settings = {"classes": 2, "labels_per_client": 2, "clients": 1, "test_rows": 5_000}
    for how, kurtosis in (("gaussian", 3), ("box", 1.8)):
        x = teacher(label_sampling=how, unseen_clients=0, **settings).test.x
        assert np.mean(((x - x.mean(0)) / x.std(0)) ** 4) == pytest.approx(kurtosis, abs=0.15)


def test_clients_short_of_labels_are_named():
    federation = teacher(labels_per_client=8, model_similarity=0, clients=3, unseen_clients=0)
    short = [c for c in federation.clients if len(set(rows_of(federation, c)[1])) < 6]
    assert short
    assert all(client in federation.origin.warnings[0] for client in short)


def test_rejection_sampling_gives_up():
    positive = Network((np.array([[-1.0, 1.0], [0.0, 0.0]]),), np.arange(2))
    signs = iter([1] + [-1] * 100)

    def positive_only_at_first(rows, _):
        return np.full((rows, 1), next(signs))

    rng = np.random.default_rng(0)
    sample, _ = teacher_draws.with_few_labels(positive_only_at_first, positive, 1, "gaussian", rng)
    with pytest.raises(fg.FedgaugeError, match=r"labels \[1\] are too rare.* 0 of 2 rows"):
        sample(2, rng)


def test_easy_clients_are_linear_and_imitate_the_hard_teacher():
    settings = {"model_similarity": 1, "clients": 4, "unseen_clients": 2, "test_rows": 1_000}
    mixed, plain = teacher(easy_share=0.5, **settings), teacher(**settings)
    assert mixed.clients == ("hard-0", "easy-1", "hard-2", "easy-3")
    assert mixed.unseen.clients == ("hard-4", "easy-5")
    np.testing.assert_array_equal(mixed.test["hard-0"][1], plain.test["0"][1])
    assert linear_fit(*mixed.test["easy-1"]) > 0.99 > 0.9 > linear_fit(*mixed.test["hard-0"])
    majority = np.bincount(plain.test["1"][1]).max() / 1_000
    assert np.mean(mixed.test["easy-1"][1] == plain.test["1"][1]) > majority + 0.1


def test_the_hidden_manifold_folds_one_linear_map_and_keeps_the_labels():
    latent, linear = teacher(), teacher(ambient_dimension=300, manifold="linear")
    np.testing.assert_array_equal(linear.train.y, latent.train.y)
    features = np.linalg.lstsq(latent.train.x, linear.train.x)[0]
    assert features.var() == pytest.approx(1 / 4, rel=0.15)
    np.testing.assert_allclose(latent.unseen.test.x @ features, linear.unseen.test.x, atol=1e-3)
    for manifold, fold in ((None, np.sign), ("erf", erf), ("relu", lambda x: x.clip(min=0))):
        folded = teacher(ambient_dimension=300, manifold=manifold, clients=2).train.x
        np.testing.assert_allclose(folded, fold(linear.train.x[:128]), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_similarity": 1.5}, "at most 1, not 1.5"),
        ({"input_shift": -1}, "input_shift must be"),
        ({"labels_per_client": 10}, "the teacher uses 8 classes"),
        ({"label_sampling": "box"}, "only with labels_per_client"),
        ({"manifold": "erf"}, "only with ambient_dimension"),
        ({"ambient_dimension": 4}, "at least 5"),
        ({"min_classes": 11}, "at most 10"),
        ({"dimension": 1, "hidden": [], "min_classes": 10}, "lower min_classes to"),
    ],
)
def test_bad_teacher_settings_are_named(settings, message):
    with pytest.raises(fg.FedgaugeError, match=message):
        teacher(**settings)


def test_synthetic_has_the_published_sizes_means_and_covariance():
    federation = fg.data.synthetic(clients=300, input_spread=2, dimension=20)
    own = [rows_of(federation, client)[0] for client in federation.clients]
    extra = np.array([len(x) - 50 for x in own])
    assert extra.min() >= 0
    np.testing.assert_allclose(np.log(np.quantile(extra, [0.5, 0.8413])), [4, 6], atol=0.4)
    means = np.array([x.mean(axis=0) for x in own])
    assert means.mean(axis=1).var() == pytest.approx(2**2 + 1 / 20, rel=0.25)
    assert means.var(axis=1, ddof=1).mean() == pytest.approx(1, rel=0.1)
    centred = np.concatenate([x - mean for x, mean in zip(own, means, strict=True)])
    np.testing.assert_allclose(centred.var(axis=0), np.arange(1, 21) ** -1.2, rtol=0.03)


def test_synthetic_clients_share_one_linear_model_only_if_iid():
    settings = {"clients": 10, "dimension": 5, "max_train_rows": 60}
    shared, own = fg.data.synthetic(iid=True, **settings), fg.data.synthetic(**settings)
    assert linear_fit(shared.train.x, shared.train.y) > 0.99 > linear_fit(own.train.x, own.train.y)


def test_synthetic_weight_spread_changes_no_label():
    none, much = (fg.data.synthetic(clients=5, weight_spread=spread) for spread in (0, 5))
    assert none.fingerprint == much.fingerprint
    assert fg.data.synthetic(clients=5, size_factor=5).rows == 5 * none.rows
