import numpy as np
import pytest
import torch
from engine_cases import draw, make_engine

import fedgauge as fg
from fedgauge.engines.batches import Examples
from fedgauge.engines.optimizer import Descent, Optimizer
from fedgauge.engines.torch import batched
from fedgauge.engines.torch.stacking import plan_stacks

SIZES = [8] * 99 + [8000]


@pytest.mark.parametrize(("batch_size", "steps"), [(8000, 1), (16, [1] * 99 + [500])])
def test_one_huge_client_adds_little_padding(batch_size, steps):
    examples = Examples(torch.zeros(sum(SIZES), 1), torch.zeros(sum(SIZES)))
    batches = draw(examples, SIZES, steps, batch_size)
    assert np.array_equal(np.sort(batches.index), np.arange(sum(SIZES)))
    chosen = [batches.first_batch[batches.steps > at] + at for at in range(batches.longest)]
    plan = plan_stacks(batches, chosen, can_pad=True)
    assert sum(stack.entries.numel() for stacks in plan for stack in stacks) < 1.2 * sum(SIZES)


@pytest.mark.parametrize("optimizer", [Optimizer(momentum=0.5), Optimizer("adam")])
@pytest.mark.parametrize(("steps", "stacked"), [([4, 40, 3, 4, 4], 4), ([0, 40, 0, 0, 0], 0)])
def test_a_client_with_far_more_steps_takes_them_unstacked(optimizer, steps, stacked, monkeypatch):
    planned = []

    def plan(batches, chosen, **options):
        planned.extend(chosen)
        return plan_stacks(batches, chosen, **options)

    monkeypatch.setattr(batched, "plan_stacks", plan)
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(100, 3, generator=generator)
    examples, model = Examples(x, x.argmax(1)), fg.models.mlp(3, (4,), 3)
    engine, oracle = (make_engine(name, model, examples) for name in ("batched", "reference"))
    rows = engine.network.start + 0.1 * torch.randn(5, engine.layout.size, generator=generator)
    descent = Descent(torch.linspace(0.01, 0.05, 5), optimizer, 0.3, rows.flip(0))
    batches = draw(examples, [20] * 5, steps, 8)
    planned.clear()
    got = engine.descend(rows, batches, descent)
    assert len(planned) == stacked
    torch.testing.assert_close(got, oracle.descend(rows, batches, descent), rtol=1e-4, atol=1e-5)
