import numpy as np
import pytest
import torch
from engine_cases import Batches, Examples, make_engine
from torch import nn
from torch.nn.functional import cross_entropy


def focal(outputs, targets):
    """Each row's loss depends on the other rows of the call."""
    losses = cross_entropy(outputs, targets, reduction="none")
    weights = (1 - (-losses).exp()) ** 2
    return losses * weights / weights.mean()


@pytest.mark.parametrize(
    ("name", "loss", "at_once"),
    [("fused", None, 100), ("fused", None, 7), ("batched", None, 7), ("reference", focal, 100)],
)
def test_several_models_get_the_losses_that_each_has_alone(name, loss, at_once):
    torch.manual_seed(0)
    x, y, models = torch.randn(20, 4), torch.arange(20) % 3, [nn.Linear(4, 3) for _ in range(3)]
    engine = make_engine(name, models[0], examples := Examples(x, y), loss=loss)
    engine.examples_at_once = at_once
    batches = Batches.whole(examples, np.arange(20), np.array([0, 20]), np.zeros(2, np.uint64))
    rows = torch.stack([nn.utils.parameters_to_vector(each.parameters()) for each in models])
    expected = [[0, (loss or cross_entropy)(each(x), y).mean().item()] for each in models]
    found = engine.loss(rows.detach()[:, None].expand(3, 2, -1), batches)
    assert found.numpy() == pytest.approx(np.array(expected), rel=1e-5)
