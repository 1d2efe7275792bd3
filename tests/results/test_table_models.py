"""Models that are no networks are saved, loaded and called, and share their tensors."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

import fedgauge as fg
from fedgauge.learners import Fitted, Learner
from fedgauge.learners.learner import ModelScore, Outcome
from fedgauge.learners.table_model import TableModel
from fedgauge.scoring.predictions import MODELS, Predictions

ITEMS, CLIENTS = 120, 6


class Lookup(TableModel):
    kind = "test_lookup"

    def forward(self, x, levels=None):
        return (self.by_level[levels[:, 0]] + self.offsets.sum())[:, None]


@dataclass(frozen=True)
class Means(Learner):
    """Each item's effect, and each client's."""

    def fit(self, sites):
        train = sites.gathered().train
        levels, own = train.levels[:, 0], np.zeros(CLIENTS)
        for _ in range(30):
            sums = np.bincount(levels, train.y.ravel() - own[train.owners], 100_000)
            by_level = sums / np.bincount(levels, minlength=100_000).clip(1)
            own = np.bincount(train.owners, train.y.ravel() - by_level[levels]) / train.sizes
        return FittedMeans(torch.tensor(by_level), torch.tensor(own), train.clients)


@dataclass(frozen=True)
class FittedMeans(Fitted):
    by_level: torch.Tensor
    own: torch.Tensor
    clients: tuple

    def predict(self, *_):
        raise NotImplementedError

    def module(self, client):
        if client is None:
            return Lookup(by_level=self.by_level, offsets=self.own.mean()[None])
        # A shape of its own for each client, and views that begin at one address.
        at = self.clients.index(client)
        offsets = self.own[at].repeat(at + 1) / (at + 1)
        return Lookup(by_level=self.by_level, offsets=offsets, unused=self.own[: at + 1])

    def outcome(self, sites, scorer):
        federation = sites.gathered()

        def predicted(split, model):
            if not len(split.y):
                return None
            offsets = self.own[split.owners] if model == "personal" else self.own.mean()
            outputs = (self.by_level[split.levels[:, 0]] + offsets).numpy().reshape(split.y.shape)
            return Predictions(
                *map(federation.target_scale.restore, (outputs, split.y)), split.sizes
            )

        scores = {}
        for model in MODELS:
            held, test = predicted(federation.validation, model), predicted(federation.test, model)
            scores[model] = ModelScore(1, None, None, held and scorer.overall(held), test)
        return Outcome(scores)


@pytest.mark.filterwarnings("ignore::fedgauge.FedgaugeWarning")
def test_they_predict_from_level_codes_and_a_shared_tensor_is_kept_once(tmp_path, monkeypatch):
    monkeypatch.setattr(fg.Result, "_report_files", lambda _: {})
    site, item = np.divmod(np.arange(CLIENTS * ITEMS), ITEMS)
    frame = pd.DataFrame({"site": site, "item": item, "y": 7.5 * site + item % 17})
    frame["part"] = np.array(["train"] * 4 + ["validation", "test"])[(site + item) % 6]
    options = {"client": "site", "target": "y", "split": "part", "categorical": "item"}
    fresh = fg.compare(
        frame, algorithms=[Means()], rounds=1, lr=0.01, threads=1, out=tmp_path, **options
    )
    assert fresh.verdict == "federate_and_personalize"
    assert (tmp_path / "models/personal.safetensors").stat().st_size < 1.1 * 8 * 100_000

    frame.to_parquet(tmp_path / "table.parquet")
    again = fg.run_study(tmp_path / "advised.toml", overrides=["save_models=false"], threads=1)
    assert (again.recommended, again.summary["algorithms"]["means"]["trials"]) == ("means", 1)

    new = pd.concat([frame, frame[:1].assign(site=99, y=7.5 * 2.5)])
    for result in (fresh, fg.load(tmp_path)):
        predicted = result.predict(new, model=torch.nn.Linear(1, 1))["prediction"]
        assert predicted.to_numpy() == pytest.approx(new["y"].to_numpy(), abs=1e-4)
        first, last = result.personal_model("0"), result.personal_model("5")
        assert first.by_level.data_ptr() == last.by_level.data_ptr()
        assert (len(first.unused), len(last.unused)) == (1, 6)

    path = tmp_path / "models/models.json"
    facts = json.loads(path.read_text())
    assert facts["global"]["architecture"] == {"kind": "test_lookup"}
    path.write_text(path.read_text().replace("test_lookup", "later"))
    with pytest.raises(fg.FedgaugeError, match="unknown kind 'later'; upgrade"):
        fg.load(tmp_path).global_model()
