"""The batched engine's graphs, through a stand-in for CUDA's."""

from dataclasses import replace

import pytest
import torch
from engine_cases import draw, make_engine, random_case
from graph_cases import RecordedGraphs
from torch import nn

import fedgauge as fg
from fedgauge.engines.batches import Examples
from fedgauge.engines.cuda import graphs as cuda_graphs
from fedgauge.engines.cuda import replay
from fedgauge.engines.cuda.replay import Replayer
from fedgauge.engines.optimizer import Descent
from fedgauge.models.seeding import seeded


@pytest.fixture
def graphs(monkeypatch):
    monkeypatch.setattr(cuda_graphs, "capture_on", recorded := RecordedGraphs())
    return recorded


def doubled(rows):
    return (2 * rows,)


def descents(model, name):
    with seeded(0):
        x = torch.randn(80, 3)
    examples = Examples(x, x.argmax(1))
    engine = make_engine(name, model, examples)
    batches = draw(examples, [20, 20, 17, 23], [6, 6, 5, 4], 8)
    return engine.descend(engine.network.start.expand(4, -1), batches, Descent(0.1))


def test_the_stand_in_bakes_in_numbers_and_addresses(graphs):
    state = {"factor": 2.0, "rows": (first := torch.ones(3))}
    again, (output,) = graphs.capture(lambda: (state["factor"] * state["rows"],))
    assert output.isnan().all()
    state.update(factor=5.0, rows=torch.zeros(3))
    first.fill_(4)
    again()
    assert output.tolist() == [8, 8, 8]
    with pytest.raises(RuntimeError, match="not permitted"):
        graphs.capture(lambda: (first * first.sum().item(),))


@pytest.mark.parametrize("seed", range(14))
def test_replayed_operations_agree_with_the_reference(seed, graphs):
    case = random_case(seed)
    how = case.model, case.batches.examples, case.task, None, case.class_weights
    engine, oracle = (make_engine(name, *how) for name in ("batched", "reference"))

    def results(engine, scale):
        rows, batch = scale * case.rows, case.batches.step(0)
        return [
            engine.descend(rows, case.batches, replace(case.descent, lr=scale * case.descent.lr)),
            engine.gradient(rows, batch),
            engine.hessian_product(rows, scale * case.vectors, batch),
        ]

    for scale in (0.5, 0.7):
        results(engine, scale)
    captures, replays = graphs.captures, graphs.replays
    got, _ = results(engine, 1.0), results(engine, 0.9)
    torch.testing.assert_close(got, results(oracle, 1.0), rtol=2e-4, atol=2e-5)
    assert graphs.captures == captures
    assert graphs.replays >= replays + 2 * (case.batches.longest + 2)


def test_replayed_steps_track_batch_norm_statistics(graphs):
    with seeded(0):
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))
    got, wanted = (descents(model, name) for name in ("batched", "reference"))
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-5)
    assert graphs.replays


def test_dropout_is_not_captured(graphs):
    model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.Linear(4, 3))
    assert torch.equal(descents(model, "batched"), descents(model, "batched"))
    assert not graphs.captures


class Uploading(nn.Linear):
    def forward(self, x):
        return super().forward(x) * torch.tensor([1.0, 2.0, 3.0], device=x.device)


def test_a_failed_capture_warns_once_and_changes_no_result(graphs):
    model = Uploading(3, 3)
    with pytest.warns(RuntimeWarning, match="no CUDA graph.*not permitted") as warned:
        got = descents(model, "batched")
    assert (len(warned), graphs.replays) == (1, 0)
    torch.testing.assert_close(got, descents(model, "reference"), rtol=1e-4, atol=1e-5)


def test_nearby_counts_of_rows_share_a_graph(graphs):
    replayer = Replayer(graphs.capture, 10**6)
    for count in (33, 34, 40, 35, 39):
        rows = torch.randn(count, 2)
        assert torch.equal(replayer.call(doubled, [rows])[0], 2 * rows)
    assert (graphs.captures, graphs.replays) == (1, 3)


@pytest.mark.parametrize(("most_graphs", "most_bytes"), [(2, 10**6), (64, 8 * (1 + 2) + 10)])
def test_the_cache_is_bounded(most_graphs, most_bytes, graphs, monkeypatch):
    monkeypatch.setattr(replay, "MOST_GRAPHS", most_graphs)
    replayer = Replayer(graphs.capture, most_bytes)
    for width in [1, 2, 3, 4] * 5:
        rows = torch.randn(1, width)
        assert torch.equal(replayer.call(doubled, [rows])[0], 2 * rows)
    assert (graphs.captures, graphs.replays) == (2, 6)


def test_a_run_replays_nearly_all_its_steps(graphs):
    federation = fg.data.teacher(clients=4, unseen_clients=0, train_rows=32, test_rows=8)
    model = fg.models.mlp(federation.input_shape, (8,), federation.outputs)
    options = {"rounds": 5, "lr_schedule": "cosine", "optimizer": "adam", "device": "cpu"}
    got, wanted = (
        fg.train(federation, model, fg.algorithms.FedProx(), engine=engine, **options)
        for engine in ("batched", "reference")
    )
    assert (graphs.captures, graphs.replays) == (1, 6 * 4 - 2)
    weights = (run.global_model().state_dict() for run in (got, wanted))
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)
