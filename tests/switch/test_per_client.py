"""Clients that choose how long to fine-tune."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from switch_cases import lines, teacher, train

import fedgauge as fg
from fedgauge.scoring.metrics import METRICS
from fedgauge.scoring.predictions import Predictions
from fedgauge.sites.lengths import PRIOR_ROWS, SHARES, best_after_shrinking, choose_lengths

PER_CLIENT = fg.FineTune(steps=16, per_client=True)


def test_a_client_overrules_the_others_only_with_enough_rows():
    # The mean gain of fine-tuning is (9 · 0.1 − 0.4) / 10 = 0.05, so the odd client declines once
    # 0.4 rows > 0.05 PRIOR_ROWS.
    merits = np.array([[0.5, 0.1]] + [[0.5, 0.6]] * 9)
    for rows, choice in ((0, 1), (PRIOR_ROWS / 8 - 1, 1), (PRIOR_ROWS / 8 + 1, 0)):
        chosen = best_after_shrinking(merits, np.array([rows] + [50] * 9), np.ones(10, bool))
        assert list(chosen) == [choice] + [1] * 9


def test_unscored_clients_follow_and_diverged_lengths_are_passed_over():
    merits = np.array([[0.1, 0.2, 0.3], [np.nan] * 3, [0.1, 0.2, -np.inf]])
    assert list(best_after_shrinking(merits, np.array([9, 0, 9]), np.ones(3, bool))) == [2, 2, 1]


def test_choosing_does_not_flatter_the_validation_score():
    """Every length guesses at random, so an honest score is a half; the best of five is more."""
    rng, sizes = np.random.default_rng(0), np.full(1000, 20)
    labels, scorer = rng.integers(2, size=20_000), METRICS["classification"]["accuracy"]
    tried = [Predictions(rng.standard_normal((20_000, 2)), labels, sizes) for _ in SHARES]
    lengths = choose_lengths(tried, scorer, np.ones(1000, bool), np.arange(20_000))
    scores = np.array([scorer.per_client(given) for given in tried])
    assert scores[np.searchsorted(SHARES, lengths.shares), np.arange(1000)].mean() > 0.6
    assert scorer.overall(lengths.validation) == pytest.approx(0.5, abs=3 * 0.5 / 20_000**0.5)


def test_the_odd_client_fine_tunes_and_those_who_would_overfit_do_not():
    federation = lines([1] * 39 + [-2], rows=[4] * 39 + [8], validation_rows=400, noise=0.5)
    run = train(federation, rounds=60, lr=0.02, personalization=replace(PER_CLIENT, steps=64))
    everybody = train(federation, rounds=60, lr=0.02, personalization=fg.FineTune(steps=64))
    shares = run.client_history.fine_tune_share
    assert shares[39] >= 0.5
    assert shares[:39].median() <= 0.125
    assert run.score() < everybody.score()


def test_each_personal_model_is_the_scored_one_at_its_own_length():
    federation = teacher(model_similarity=0.9)
    run = train(federation, rounds=20, personalization=PER_CLIENT)
    table = run.client_history
    assert table.fine_tune_share.nunique() > 2
    for share, clients in table.groupby("fine_tune_share"):
        fixed = train(federation, rounds=20, personalization=fg.FineTune(steps=int(16 * share)))
        for client in clients.itertuples():
            model = run.personal_model(client.client)
            assert torch.equal(model[-1].weight, fixed.personal_model(client.client)[-1].weight)
            group = federation if client.group == "training" else federation.unseen
            x, y = group.test[client.client]
            assert np.mean(model(torch.tensor(x)).argmax(1).numpy() == y) == client.personal_test


def test_test_rows_and_unseen_clients_sway_no_length():
    federation, other = teacher(), teacher(seed=1, unseen_clients=30)
    first, second = (
        train(given, rounds=10, personalization=PER_CLIENT).client_history[:12]
        for given in (federation, replace(federation, test=other.test, unseen=other.unseen))
    )
    columns = ["fine_tune_share", "personal_validation"]
    assert first[columns].equals(second[columns])


def test_clients_decline_fine_tuning_that_diverges():
    run = train(lines([1, 2]), rounds=10, personalization=replace(PER_CLIENT, steps=64, lr=100))
    assert run.score("personal") == run.score("global") is not None


def test_refusals():
    with pytest.raises(fg.FedgaugeError, match="reads validation rows"):
        train(lines([1, 2], validation_rows=0), personalization=PER_CLIENT)
    with pytest.raises(fg.FedgaugeError, match="true or false, not 'yes'"):
        fg.FineTune(per_client="yes")
