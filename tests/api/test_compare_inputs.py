"""`compare` on unusual but legitimate models, arguments and tables."""

import numpy as np
import pytest
import torch
from study_cases import table
from torch import nn
from toys import blob_federation, blobs, flat, small_mlp

import fedgauge as fg
from fedgauge.data.transforms.scenarios import pool_targets

QUICK = {"algorithms": ["fedavg"], "rounds": 2, "lr": 0.1, "threads": 1}
COLUMNS = {"client": "site", "target": "y"}


def test_numpy_numbers_are_taken_as_plain_ones():
    options = {
        "algorithms": [fg.algorithms.FedProx(np.float32(0.5))],
        "rounds": np.int64(2),
        "min_gain": np.float32(0.25),
    }
    summary = fg.compare(blob_federation(), small_mlp(), **QUICK | options).summary
    assert (summary["min_gain"], summary["settings"]["rounds"]) == (0.25, 2)
    assert summary["algorithms"]["fedprox"]["settings"]["mu"] == 0.5


@pytest.mark.parametrize("model", [small_mlp().double(), nn.Linear(3, 2)])
def test_the_final_model_is_of_the_given_kind(model):
    final = fg.compare(blob_federation(), model, **QUICK).personal_model("c0")
    assert (type(final), flat(final).dtype) == (type(model), flat(model).dtype)
    assert not torch.equal(flat(final), flat(model))


def test_a_given_model_fits_the_folds_that_lack_a_rare_category():
    frame = table(4, 20, features=2).assign(kind=["a", "b"] * 39 + ["rare", "scarce"])
    result = fg.compare(frame, fg.models.linear(6, 1), **COLUMNS, **QUICK)
    assert result.summary["federation"]["score"] < 1
    assert (result.predict(frame)["prediction"] - frame["y"]).std() < 1


def test_references_cover_a_column_of_targets_and_a_custom_metric():
    def accuracy(outputs, targets):
        return ((outputs - targets).abs() < 0.5).float().mean()

    parts = [{name: (x, x[:, :1]) for name, (x, _) in blobs(seed=s).items()} for s in range(3)]
    federation = fg.Federation.from_arrays(*parts, task="regression")
    references = fg.compare(federation, metric=accuracy, **QUICK).summary["references"]
    assert [entry["status"] for entry in references.values()] == ["ok"] * 5


def test_a_metric_for_one_logit_is_not_given_two():
    def hits(outputs, targets):
        return ((outputs.reshape(-1) > 0) == targets).float().mean()

    result = fg.compare(blob_federation(), nn.Linear(3, 1), metric=hits, **QUICK)
    references = result.summary["references"]
    assert [label for label in references if references[label]["status"] == "ok"] == ["pooled"]


def test_adam_leaves_out_the_default_algorithms_that_refuse_it():
    options = QUICK | {"algorithms": None, "optimizer": "adam", "rounds": 1}
    algorithms = fg.compare(blob_federation(), small_mlp(), **options).summary["algorithms"]
    assert "fedavg" in algorithms
    assert "scaffold" not in algorithms


def test_an_empty_list_of_rates_is_refused():
    with pytest.raises(fg.FedgaugeError, match="lr is an empty list"):
        fg.compare(blob_federation(), **QUICK | {"lr": []})


@pytest.mark.parametrize(("years", "folds"), [(3, 1), (5, 2)])
def test_a_history_of_a_few_years_is_enough(years, folds):
    frame = table(4, 20, features=2).assign(year=np.resize(2000 + np.arange(years), 80))
    assert fg.compare(frame, time="year", **COLUMNS, **QUICK).summary["method"]["folds"] == folds


def test_groups_that_span_clients_get_a_warning():
    frame = table(4, 20, features=2).assign(patient=np.arange(80) % 79)
    warnings = fg.compare(frame, group="patient", **COLUMNS, **QUICK).summary["warnings"]
    assert any("'patient' has values in several clients ('0')" in each for each in warnings)


def test_scoring_more_clients_on_the_same_rows_adds_no_certainty():
    def width(copies):
        clients = [f"c{i}" for i in range(copies)]
        train, validation, test = (blobs([40], seed)["c0"] for seed in range(3))
        federation = fg.Federation.from_arrays(
            dict.fromkeys(clients, train), {"c0": validation}, {"c0": test}
        )
        options = {"metric": "log_loss", "batch_size": None, **QUICK}
        summary = fg.compare(pool_targets(federation), fg.models.linear(3, 2), **options).summary
        return np.ptp(summary["federation"]["interval"])

    assert width(16) > 0.7 * width(2)
