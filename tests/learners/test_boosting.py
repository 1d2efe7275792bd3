import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from table_cases import SitesApart, federation, rows

from fedgauge.learners.boosting.alone import BoostingAlone
from fedgauge.learners.boosting.kernels import add_up
from fedgauge.learners.boosting.model import Binning
from fedgauge.learners.boosting.together import Boosting
from fedgauge.sites.questions import picked
from fedgauge.sites.simulated import SimulatedSites
from fedgauge.sites.statistics import AskMoments, bin_edges


def assert_as_scikit_learn(found, bins, y, classes, categories, tolerance):
    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    options = {"max_iter": 8, "max_depth": 3, "min_samples_leaf": 10, "l2_regularization": 1}
    trees = kind(**options, early_stopping=False, categorical_features=categories).fit(bins, y)
    if classes:
        assert softmax(found, axis=1) == pytest.approx(trees.predict_proba(bins), abs=tolerance)
    else:
        assert found.ravel() == pytest.approx(trees.predict(bins), abs=tolerance)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_it_grows_the_trees_of_scikit_learn_on_the_same_bins(classes):
    # Classes of equal size, so that smoothing their frequencies changes nothing.
    data = federation(rows(classes, each=150, seed=1))
    fitted = Boosting(trees=8).fit(SimulatedSites(data))
    bins = fitted.forest.binning.bins(data.train.x, data.train.owners)
    found = fitted.predict(data.train, "personal")
    assert_as_scikit_learn(found, bins, data.train.y.ravel(), classes, [2, 3], 1e-6)


def test_alone_each_client_gets_the_trees_of_its_own_rows():
    frame = rows(sites=3, each=200)
    data = federation(frame.drop(frame.index[205:400]))  # One is too small for any tree.
    fitted = BoostingAlone(trees=8).fit(SimulatedSites(data))
    for own in data.train.each():
        found, y = fitted.predict(own, "personal"), own.y.ravel()
        if len(y) == 5:
            assert found.ravel() == pytest.approx([y.mean()] * 5)
        else:
            bins = fitted.own[own.clients[0]].binning.bins(own.x, 0)[:, :-1]
            assert_as_scikit_learn(found, bins, y, 0, [2], 1e-6)


@pytest.mark.parametrize(
    ("classes", "depth", "leaf"), [(0, 5, 10), (3, 5, 10), (2, 1, 10), (0, 70, 1)]
)
def test_summed_histograms_give_the_trees_and_bytes_of_gathered_rows(classes, depth, leaf):
    data = federation(rows(classes))
    learner = Boosting(depth=depth, smallest_leaf=leaf, trees=10)
    gathered, apart = (learner.fit(sites(data)) for sites in (SimulatedSites, SitesApart))
    assert apart.bytes_sent == gathered.bytes_sent
    assert apart.predict(data.train, "personal") == pytest.approx(
        gathered.predict(data.train, "personal"), abs=1e-12
    )


def test_a_depth_may_be_a_small_numpy_integer():
    data = federation(rows())
    fits = [Boosting(depth=each, trees=60).fit(SimulatedSites(data)) for each in (3, np.int8(3))]
    assert np.array_equal(*(each.predict(data.train, "personal") for each in fits))


def test_bins_found_from_counts_are_about_equal_even_for_a_skewed_column():
    frame = rows(each=500).drop(columns="colour")
    frame = frame.assign(a=np.exp(2 * frame["a"]), b=(frame["b"] > 2.5) + (frame["b"] > 0) * 1.5)
    data = federation(frame, keep=["a"])
    dialogue = SitesApart(data).dialogue()
    (skewed, _), (steps, _) = bin_edges(dialogue, dialogue.ask(AskMoments()), (0, 1), 20)
    assert np.bincount(skewed.searchsorted(data.train.x[:, 0])) == pytest.approx([200] * 20, abs=30)
    counts = frame["b"].value_counts().sort_index()
    assert list(np.bincount(steps.searchsorted(data.train.x[:, 1]))) == list(counts)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.uint8])
def test_a_value_on_an_edge_goes_into_the_lower_bin(dtype):
    edges = np.array([[1.0, 2.5, 4.0], [3.0, np.inf, np.inf]])
    binning = Binning(np.array([2, 0]), edges, np.zeros((0, 2), dtype=np.int64))
    x = np.array([[3, 9, 1], [4, 9, 4], [0, 9, 5]], dtype)
    assert binning.bins(x, 7).tolist() == [[0, 0, 7], [2, 1, 7], [3, 0, 7]]
    with pytest.raises(IndexError):
        binning.bins(x[:, :2], 7)
    with pytest.raises(ValueError, match="do not fit the numbers"):
        Binning(binning.numbers[:1], edges, binning.categories).bins(x, 7)


def test_histograms_of_many_features_and_trees_are_the_sums_of_their_rows():
    rng = np.random.default_rng(0)
    starts = np.r_[0, rng.integers(1, 257, size=70).cumsum()]
    bins = rng.integers(np.diff(starts), size=(50, 70)).astype(np.uint8)
    nodes, slots = rng.integers(-1, 4, size=(3, 50), dtype=np.int32), np.array([2, -1, 0, 1])
    first, second = rng.normal(size=(2, 3, 50))
    expected = np.zeros((3, starts[-1], 3))
    for at in zip(*np.nonzero((nodes >= 0) & (slots[nodes] >= 0)), strict=True):
        expected[slots[nodes[at]], starts[:-1] + bins[at[1]]] += first[at], second[at], 1
    assert np.allclose(add_up(bins, starts, nodes, slots, first, second), expected)


@pytest.mark.parametrize("starts", [[1, 3, 5], [0, 400, 402], [0, 4, 2]])
def test_histograms_are_refused_unless_their_bins_lie_end_to_end(starts):
    bins, nodes, ones = np.zeros((5, 2), np.uint8), np.zeros((1, 5), np.int32), np.ones((1, 5))
    with pytest.raises(ValueError, match="end to end"):
        add_up(bins, np.array(starts), nodes, np.array([0]), ones, ones)


def test_kernels_read_nothing_past_arrays_of_the_wrong_kind():
    bins, nodes, none = np.zeros((5, 1), np.uint8), np.zeros((1, 5), np.int32), np.ones((1, 5, 0))
    with pytest.raises(ValueError, match="derivatives"):
        add_up(bins, np.array([0, 2]), nodes, np.array([0]), none, none)
    assert len(picked(np.ones((5, 3)), np.zeros(3, bool))[1]) == 3


def test_an_unseen_client_finds_its_own_level():
    frame = rows(sites=9, each=150)
    frame["y"] += 20 * (frame["site"] == 8)
    sites = SimulatedSites(federation(frame, unseen_clients=["8"]))
    fitted, newcomer = Boosting(trees=60).fit(sites), sites.gathered().unseen.train
    errors = fitted.predict(newcomer, "personal").ravel() - newcomer.y.ravel()
    assert abs(errors.mean()) * sites.gathered().target_scale.scale < 0.5
    saved = fitted.module("8")(torch.tensor(newcomer.x)).numpy()
    assert saved == pytest.approx(fitted.predict(newcomer, "personal"), abs=1e-4)
