from functools import partial

import numpy as np
import pytest
from algorithm_cases import assert_same, quadratics, row_of, small_run

import fedgauge as fg
from fedgauge.algorithms import IFCA, ClusteredFL, FedAMP, FedAvg

CLIENTS = 18


def planted(groups, seed):
    """Client i labels by one linear rule, with the classes rotated by i % groups."""
    rng = np.random.default_rng(seed)
    rule = np.linalg.qr(rng.standard_normal((4, 3)))[0]

    def part(clients, count):
        inputs = {client: rng.standard_normal((count, 4)).astype("float32") for client in clients}
        return {str(c): (x, ((x @ rule).argmax(1) + c % groups) % 3) for c, x in inputs.items()}

    late = range(CLIENTS, CLIENTS + groups)
    unseen = fg.Federation.from_arrays(part(late, 48), test=part(late, 48))
    training = range(CLIENTS)
    return fg.Federation.from_arrays(part(training, 48), test=part(training, 48), unseen=unseen)


def clusters_of(run, count):
    by_model = {}
    for client in range(count):
        key = row_of(run.personal_model(str(client))).numpy().tobytes()
        by_model.setdefault(key, []).append(client)
    return sorted(by_model.values())


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("participation", [1.0, 0.5])
@pytest.mark.parametrize("groups", [1, 2, 3])
@pytest.mark.parametrize("kind", [IFCA, partial(IFCA, sample=12), ClusteredFL])
def test_planted_clusters_are_recovered(kind, groups, participation, seed):
    algorithm = ClusteredFL() if kind is ClusteredFL else kind(clusters=groups)
    settings = {"rounds": 60, "lr": 0.1, "participation": participation}
    run = small_run(algorithm, planted(groups, seed), **settings)
    count = CLIENTS + groups
    assert clusters_of(run, count) == [list(range(first, count, groups)) for first in range(groups)]
    assert run.score() > 0.85


def test_fedamp_attends_within_planted_clusters():
    run = small_run(FedAMP(), planted(2, seed=0), rounds=30, lr=0.1)
    mixing = run._progress.server.mixing.clone().fill_diagonal_(0)
    assert mixing[::2, ::2].sum() > 2 * mixing[::2, 1::2].sum()


@pytest.mark.parametrize(
    "algorithm", [IFCA(clusters=1), ClusteredFL(1.0, 0, patience=0, min_clients=3, max_clusters=1)]
)
def test_one_cluster_is_fedavg(toy, algorithm):
    assert_same(toy.run(algorithm).personal_model("u"), toy.fedavg())


@pytest.mark.parametrize("algorithm", [IFCA(clusters=2), ClusteredFL(min_clients=4)])
def test_each_cluster_reaches_its_own_weighted_optimum(algorithm):
    federation, model = quadratics([1] * 4, [4, 5, -4, -6], sizes=[1, 3, 1, 1])
    run = fg.train(federation, model, algorithm, rounds=40, lr=0.5, local_steps=1)
    weights = [run.personal_model(client).weight.item() for client in "0123"]
    assert weights == pytest.approx([4.75, 4.75, -5, -5], abs=1e-4)


def test_ifca_leaves_a_cluster_alone_while_its_clients_are_absent():
    def weight(later):
        settings = {"rounds": 8, "participation": lambda number: "012" if number < 5 else later}
        run = fg.train(*quadratics([1] * 3, [4, 5, -9]), IFCA(), lr=0.3, **settings)
        return run.personal_model("2").weight.item()

    assert weight("01") == weight("") < 0


def test_clustered_fl_is_fedavg_until_it_splits():
    federation = planted(2, seed=0)
    clustered, fedavg = (small_run(each, federation) for each in (ClusteredFL(), FedAvg()))
    assert_same(clustered.personal_model("0"), row_of(fedavg.global_model()), 1e-6)


def test_clustered_fl_warns_of_too_few_clients_to_split():
    with pytest.warns(fg.FedgaugeWarning, match="fewer than min_clients=6"):
        small_run(ClusteredFL(), planted(2, seed=0), participation=0.2)
