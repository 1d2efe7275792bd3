import math

import pytest
import torch
from engine_cases import draw, make_engine
from torch import nn

from fedgauge.engines.batches import Examples
from fedgauge.engines.optimizer import Descent, Optimizer
from fedgauge.models import mlp
from fedgauge.models.seeding import seeded

INPUTS, ROWS, CLIENTS = 136, 80, 3
SGD = Descent(lr=0.05, optimizer=Optimizer("sgd"))


def images():
    """Mostly zeros, and the first input always."""
    with seeded(0):
        x = torch.rand(CLIENTS * ROWS, INPUTS) * (torch.rand(CLIENTS * ROWS, INPUTS) < 0.2)
        x[:, 0] = 0
        return Examples(x, torch.randint(5, (len(x),)))


def results(name, model, examples, descent=SGD, change_rows=lambda rows: None):
    engine = make_engine(name, model, images(), threads=1)
    rows = engine.network.start.repeat(CLIENTS, 1)
    change_rows(rows)
    batches = draw(examples, [ROWS] * CLIENTS, 2, ROWS // 2)
    return engine.descend(rows, batches, descent), engine.predict(rows, batches)


def finite_clients(values):
    return values.reshape(CLIENTS, -1).isfinite().all(1).tolist()


@pytest.mark.parametrize("name", ["fused", "reference"])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_bad_weight_on_a_zero_input_spoils_only_its_client(name, value):
    def spoil(rows):
        rows[1, 0] = value

    for values in results(name, mlp(INPUTS, (128, 40), 5), images(), change_rows=spoil):
        assert finite_clients(values) == [True, False, True]


@pytest.mark.parametrize("name", ["fused", "reference"])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_bad_input_spoils_only_its_client(name, value):
    examples = images()
    examples.x[ROWS + 3, 7] = value
    for values in results(name, mlp(INPUTS, (128, 40), 5), examples):
        assert finite_clients(values) == [True, False, True]


@pytest.mark.parametrize("name", ["fused", "reference"])
@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_overflow_spoils_only_its_client(name, momentum):
    descent = Descent(torch.tensor([0.05, 1e30, 0.05]), Optimizer("sgd", momentum=momentum))
    rows, _ = results(name, mlp(INPUTS, (131, 40), 5), images(), descent)
    assert finite_clients(rows) == [True, False, True]


def test_results_do_not_depend_on_other_clients_inputs():
    model, denser = mlp(INPUTS, 47, 5), images()
    denser.x[: 2 * ROWS] += 1
    descent = Descent(0.05, Optimizer("sgd", clip=0.1))
    both = (results("fused", model, examples, descent) for examples in (images(), denser))
    for first, second in zip(*both, strict=True):
        assert torch.equal(first.reshape(CLIENTS, -1)[2], second.reshape(CLIENTS, -1)[2])


def test_a_first_layer_may_share_its_weights():
    with seeded(0):
        shared = nn.Linear(INPUTS, INPUTS)
        model = nn.Sequential(shared, nn.ReLU(), shared, nn.ReLU(), nn.Linear(INPUTS, 5))
    fused, expected = (results(name, model, images()) for name in ("fused", "reference"))
    torch.testing.assert_close(fused, expected, rtol=2e-4, atol=2e-5)
