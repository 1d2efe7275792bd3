"""An unseen client whose fine-tuning diverges loses its own score, and changes nothing else."""

import numpy as np
import pytest
import torch
from toys import blobs, flat

import fedgauge as fg


def federation(scale):
    parts = [
        {name: (x, x[:, 0] + 3 * int(name[1])) for name, (x, _) in blobs(seed=seed).items()}
        for seed in range(3)
    ]
    x, y = parts[0]["c0"]
    later = {"odd": (np.tile(scale * x, (8, 1)), np.tile(y, 8)), "usual": (x, y)}
    unseen = fg.Federation.from_arrays(later, test=later, task="regression")
    return fg.Federation.from_arrays(*parts, unseen=unseen, task="regression")


def test_the_run_keeps_its_models_and_scores():
    def train(scale):
        return fg.train(federation(scale), fg.models.linear(3, 1), fg.algorithms.FedAvg(), rounds=2)

    with pytest.warns(fg.FedgaugeWarning, match="diverged for 1 of the unseen"):
        odd, usual = train(1e4), train(1)
    assert torch.equal(flat(odd.global_model()), flat(usual.global_model()))
    assert odd.score() == usual.score()
    assert odd.score(clients="unseen") == usual.client_history["personal_test"].iloc[-1]
    with pytest.raises(fg.FedgaugeError, match="diverged for client 'odd'"):
        odd.personal_model("odd")


def test_the_comparison_chooses_the_same():
    options = {"algorithms": ["fedavg"], "rounds": 2, "lr": 0.1, "clip": None, "threads": 1}
    odd, usual = (fg.compare(federation(s), fg.models.linear(3, 1), **options) for s in (1e4, 1))
    assert odd.summary["recommendation"] == usual.summary["recommendation"]
    assert odd.summary["federation"]["interval"] == usual.summary["federation"]["interval"]
    assert any("diverged for 1 of the unseen" in each for each in odd.summary["warnings"])
    assert torch.equal(flat(odd.personal_model("usual")), flat(usual.personal_model("usual")))
