import pytest
import torch
from engine_cases import draw, make_engine
from torch import nn
from torch.nn.utils import parameters_to_vector

import fedgauge as fg
from fedgauge.engines.batches import Examples
from fedgauge.engines.optimizer import Descent, Optimizer
from fedgauge.models.seeding import seeded


class Viewing(nn.Module):
    """`view` fails on channels-last activations."""

    def __init__(self):
        super().__init__()
        self.convolve, self.norm = nn.Conv2d(2, 16, 3), nn.BatchNorm2d(16)
        self.classify = nn.Linear(16 * 6 * 6, 3)

    def forward(self, x):
        return self.classify(self.norm(self.convolve(x)).relu().view(len(x), -1))


@pytest.mark.parametrize("build", [Viewing, lambda: fg.models.cnn((2, 8, 8), 3)])
def test_a_thread_for_each_client_changes_no_bit(build):
    with seeded(0):
        model, examples = build(), Examples(torch.randn(40, 2, 8, 8), torch.randint(3, (40,)))
    batches = draw(examples, [9, 0, 20, 11], 3, 8)

    def results(threads):
        engine = make_engine("reference", model, examples, threads=threads)
        with engine.running():
            start = engine.network.start.expand(4, -1)
            rows = engine.descend(start, batches, Descent(0.05, Optimizer(momentum=0.5)))
            found = rows, engine.predict(rows, batches), engine.gradient(rows, batches.step(0))
            assert torch.get_num_threads() == threads
        return found

    torch.testing.assert_close(results(3), results(1), rtol=0, atol=0)


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("corrected", [False, True])
def test_the_cnn_trains_as_in_a_plain_loop(momentum, corrected):
    with seeded(0):
        model = fg.models.cnn((1, 12, 12), 3)
        examples = Examples(torch.randn(19, 1, 12, 12), torch.randint(3, (19,)))
        engine = make_engine("reference", model, examples, threads=1)
        start = engine.network.start
        anchor, shift = start + 0.01 * torch.randn_like(start), 0.01 * torch.randn(1, len(start))
    batches, rule = draw(examples, [19], 3, 8), Optimizer(momentum=momentum, weight_decay=0.01)
    terms = (torch.tensor([0.5]), anchor, shift) if corrected else ()
    with engine.running():
        rows = engine.descend(start[None], batches, Descent(0.05, rule, *terms))
        outputs = engine.predict(rows, batches)

    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum, weight_decay=0.01)
    for first, size in zip(batches.starts, batches.sizes, strict=True):
        index = batches.index[first : first + size]
        loss = nn.functional.cross_entropy(model(examples.x[index]), examples.y[index])
        if corrected:
            row = parameters_to_vector(model.parameters())
            loss += 0.25 * (row - anchor).square().sum() + row @ shift[0]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    torch.testing.assert_close(rows[0], parameters_to_vector(model.parameters()))
    torch.testing.assert_close(outputs, model(examples.x[batches.index[batches.entries]]))
