import numpy as np
import pytest
import torch
from algorithm_cases import assert_same, outputs_of, quadratics, row_of, small_run

import fedgauge as fg
from fedgauge.algorithms import APFL, IMAML, L2GD, Ditto, FedAMP, FedAvg, FedSplit, PFedMe, Separate

H, A = np.array([1.0, 3.0]), np.array([1.0, -1.0])


def personal_weights(run):
    return np.array([run.personal_model(client).weight.item() for client in "01"])


def test_fedsplit_keeps_the_mean_of_all_z(toy):
    z = dict.fromkeys(toy.sizes, toy.start)
    for cohort, lr in toy.rounds():
        w = toy.mean(z)
        for c in cohort:
            z[c] = z[c] + 2 * (toy.descend(w, c, lr, pull=1.5, anchor=2 * w - z[c]) - w)
    assert_same(toy.run(FedSplit(pull=1.5)).global_model(), toy.mean(z))


@pytest.mark.parametrize("participation", [1.0, 0.5])
def test_fedsplit_has_no_drift(participation):
    settings = {"rounds": 80, "lr": 0.05, "local_steps": 8, "participation": participation}
    run = fg.train(*quadratics(H, A, sizes=[3, 2]), FedSplit(pull=3**0.5), **settings)
    assert run.global_model().weight.item() == pytest.approx((3 - 6) / (3 + 6), abs=1e-5)


def test_pfedme_step_by_step(toy):
    def local(w, client, lr):
        personal = w
        for _ in range(toy.steps[client]):
            personal = toy.descend(personal, client, 0.05, 2, pull=4, anchor=w)
            w = w - lr * 4 * (w - personal)
        return w

    w = toy.start
    for cohort, lr in toy.rounds():
        w = (1 - 1.5) * w + 1.5 * toy.mean({client: local(w, client, lr) for client in cohort})
    run = toy.run(PFedMe(pull=4, inner_lr=0.05, inner_steps=2, server_lr=1.5))
    assert_same(run.global_model(), w)


def test_pfedme_minimizes_the_moreau_envelopes_and_scores_the_proximal_point():
    pull = 2
    envelope = H * pull / (H + pull)
    w = envelope @ A / envelope.sum()
    algorithm = PFedMe(pull=pull, inner_lr=0.25, inner_steps=15)
    run = fg.train(*quadratics(H, A), algorithm, rounds=30, lr=0.5, local_steps=1)
    assert run.global_model().weight.item() == pytest.approx(w, abs=1e-5)
    assert personal_weights(run) == pytest.approx((H * A + pull * w) / (H + pull), abs=1e-5)


@pytest.mark.parametrize("kind", [PFedMe, IMAML])
def test_an_unstable_penalty_is_refused(kind):
    with pytest.raises(fg.FedgaugeError, match=r"pull=20 with inner_lr=0\.1 diverges"):
        kind(pull=20, inner_lr=0.1)


def test_ditto_pulls_toward_the_model_as_received(toy):
    w, personal = toy.start, dict.fromkeys(toy.sizes, toy.start)
    for cohort, lr in toy.rounds():
        personal |= {c: toy.descend(personal[c], c, lr, pull=2, anchor=w) for c in cohort}
        w = toy.mean({client: toy.descend(w, client, lr) for client in cohort})
    run = toy.run(Ditto(pull=2))
    for client, row in personal.items():
        assert_same(run.personal_model(client), row)
    assert_same(run.personal_model("u"), toy.descend(w, "u", toy.lr))


def test_mr_mtl_pulls_each_model_toward_the_weighted_mean_of_all(toy):
    personal = dict.fromkeys(toy.sizes, toy.start)
    for cohort, lr in toy.rounds():
        w = toy.mean(personal)
        personal |= {c: toy.descend(personal[c], c, lr, pull=2, anchor=w) for c in cohort}
    run = toy.run(fg.algorithms.MRMTL(pull=2))
    assert_same(run.global_model(), toy.mean(personal))
    for client, row in personal.items():
        assert_same(run.personal_model(client), row)


def test_dittos_global_model_is_fedavgs():
    ditto, fedavg = (small_run(each, participation=0.6) for each in (Ditto(), FedAvg()))
    assert_same(ditto.global_model(), row_of(fedavg.global_model()), 0)


@pytest.mark.parametrize("algorithm", [Ditto(pull=0), FedAMP(attention=0, pull=0)])
def test_without_coupling_it_is_training_alone(algorithm):
    torch.testing.assert_close(outputs_of(small_run(algorithm)), outputs_of(small_run(Separate())))


def test_l2gd_settles_where_the_penalty_balances_the_gradient():
    # x_i = x̄ − ∇f_i(x_i)/λ. The coin's noise shrinks with the rate, which here falls to 0.
    pull = 2
    best = np.linalg.solve(np.diag(H + pull) - pull / 2, H * A)
    settings = {"rounds": 1000, "lr": 0.006, "lr_schedule": "linear", "local_steps": 3}
    run = fg.train(*quadratics(H, A), L2GD(pull), **settings)
    # A pull that is off by the factor 1 − p would move the first client's optimum by 0.14.
    assert personal_weights(run) == pytest.approx(best, abs=0.05)


def test_l2gd_keeps_the_mean_of_all_clients(toy):
    run = toy.run(L2GD())
    rows = {client: row_of(run.personal_model(client)) for client in toy.sizes}
    assert_same(run.global_model(), toy.mean(rows, weighted=False))


def test_l2gd_says_when_its_pull_is_cut_off():
    # With p = 1/5 and lr = 0.1, an averaging step reaches the mean at a pull of 2.5.
    with pytest.warns(fg.FedgaugeWarning, match=r"reduces to pull=2\.5"):
        fg.train(*quadratics(H, A), L2GD(pull=10), rounds=1, lr=0.1, local_steps=5)


def test_fedamp_mixes_by_distance(toy):
    def cloud(models, client):
        if client not in models:
            return toy.mean(models, weighted=False) if models else toy.start
        pairs = [(i, j) for i in models for j in models if i != j]
        squared = torch.stack([(models[i] - models[j]).square().sum() for i, j in pairs])
        xi = dict(zip(pairs, torch.exp(-squared / (0.7 * squared.median())), strict=True))
        scale = 0.6 / max(sum(xi[i, j] for j in models if j != i) for i in models)
        pulls = (xi[client, j] * (models[j] - models[client]) for j in models if j != client)
        return models[client] + scale * sum(pulls)

    models = {}
    for cohort, lr in toy.rounds():
        clouds = {client: cloud(models, client) for client in cohort}
        models |= {c: toy.descend(u, c, lr, pull=2, anchor=u) for c, u in clouds.items()}
    run = toy.run(FedAMP(attention=0.6, bandwidth=0.7, pull=2))
    for client, row in models.items():
        assert_same(run.personal_model(client), row)
    assert_same(run.personal_model("u"), toy.descend(cloud(models, "u"), "u", toy.lr))


def test_apfl_takes_the_same_steps_on_its_fast_path():
    # Clipping that never binds changes nothing but the path through the code.
    plain, general = (small_run(APFL(), clip=clip) for clip in (None, 1e9))
    torch.testing.assert_close(outputs_of(plain), outputs_of(general))
