"""The kernel's activations, dropout and norms, against the reference engine."""

import copy
from dataclasses import replace
from functools import partial
from itertools import combinations, pairwise

import numpy as np
import pytest
import torch
from engine_cases import draw, make_engine, random_case
from torch import nn

from fedgauge import _random
from fedgauge.engines.batches import Examples
from fedgauge.engines.cpu.fused import engine as fused
from fedgauge.engines.cpu.fused.records import BLOCK, DROPOUT
from fedgauge.engines.optimizer import Descent, Optimizer
from fedgauge.engines.private import Noising, descend_by_unit
from fedgauge.models.seeding import seeded

ACTIVATIONS = [
    *(nn.ReLU(), nn.ReLU6(), nn.Hardtanh(-0.5, 2), nn.LeakyReLU(0.2), nn.ELU(0.7), nn.SELU()),
    *(nn.Sigmoid(), nn.Tanh(), nn.Softplus(2), nn.SiLU(), nn.Mish(), nn.GELU(), nn.GELU("tanh")),
]
# A large epsilon keeps groups of two or three values from magnifying the rounding.
NORMS = [
    partial(nn.BatchNorm1d, eps=0.05),
    partial(nn.BatchNorm1d, eps=0.05, momentum=None),
    partial(nn.BatchNorm1d, eps=0.05, momentum=0.6, affine=False),
    lambda width: nn.BatchNorm1d(width).eval(),
    lambda width: nn.BatchNorm1d(width, eps=0.05).requires_grad_(False),
    partial(nn.LayerNorm, eps=0.05),
    partial(nn.LayerNorm, eps=0.05, bias=False),
    partial(nn.LayerNorm, eps=0.05, elementwise_affine=False),
]
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def kernel_mask(key, layer, examples, units, p):
    """Who is kept, by example and unit."""
    state = _random.mix(np.uint64([key]) - GOLDEN * np.uint64([layer + 2]), 0)
    keys = _random.mix(state + GOLDEN * np.arange(units, dtype=np.uint64), 0)
    z = np.arange(examples, dtype=np.uint32)[:, None] * np.uint32(0x9E3779B9) + np.uint32(keys)
    z = (z ^ z >> 16) * np.uint32(0x85EBCA6B) ^ np.uint32(keys >> np.uint64(32))
    return ((z ^ z >> 13) * np.uint32(0xC2B2AE35) >> 8) / 2**24 >= np.float32(p)


class KernelsDropout(nn.Module):
    def __init__(self, p, layer):
        super().__init__()
        self.p, self.layer = p, layer

    def forward(self, x):
        torch.rand(1)  # So that the reference engine seeds the generator with the batch's key.
        kept = kernel_mask(torch.initial_seed(), self.layer, *x.shape, self.p)
        return x * torch.from_numpy(kept) / (1 - self.p) if self.training else x


def with_kernels_masks(model, examples, task="classification"):
    kinds = make_engine("fused", model, examples, task)._net.layers["kind"]
    numbers = iter(np.flatnonzero(kinds == DROPOUT).tolist())
    layers = (
        KernelsDropout(layer.p, next(numbers)) if isinstance(layer, nn.Dropout) else layer
        for layer in copy.deepcopy(model)
    )
    return nn.Sequential(*layers)


def varied_model(rng, widths):
    """Any layers in any order, before the first linear layer too."""

    def between(width, count):
        for kind in rng.integers(4, size=count):
            yield [
                nn.ReLU(),
                ACTIVATIONS[rng.integers(len(ACTIVATIONS))],
                NORMS[rng.integers(len(NORMS))](width),
                nn.Dropout(rng.choice([0.1, 0.5])),
            ][kind]

    layers = list(between(widths[0], rng.choice([0, 0, 2])))
    for fan_in, units in pairwise(widths):
        layers += [nn.Linear(fan_in, units, bias=rng.random() < 0.8), *between(units, 3)]
    return nn.Sequential(*layers[: len(layers) - rng.choice([3, 3, 2])])


def check_varied(seed, wide=False):
    case = random_case(seed, wide, varied_model)
    plain = replace(case, model=with_kernels_masks(case.model, case.batches.examples, case.task))
    expected = plain.results("reference")
    for name, got in case.results("fused").items():
        scale = max(1, float(expected[name].abs().max()))
        torch.testing.assert_close(got, expected[name], rtol=3e-4, atol=3e-5 * scale, msg=name)


@pytest.mark.parametrize("seed", range(60))
def test_any_chain_agrees_with_the_reference_engine(seed):
    check_varied(seed, wide=seed >= 45)


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_an_activation_and_its_derivatives_hold_far_from_zero(activation):
    """Each client has one input, and a weight of one on either side."""
    sizes = torch.logspace(-4, 2.5, 150)
    x = torch.cat([-sizes, sizes])[:, None]
    examples, model = Examples(x, -torch.ones(len(x))), nn.Sequential(nn.Linear(1, 1), activation)
    batch, rows = draw(examples, [1] * len(x), 1, 1), torch.tensor([1.0, 0]).expand(len(x), 2)
    engine = make_engine("fused", model, examples, "regression")
    exact = x.double().requires_grad_()
    values = activation(exact)
    (slopes,) = torch.autograd.grad((values + 1).square().sum(), exact, create_graph=True)
    (bends,) = torch.autograd.grad(slopes.sum(), exact)
    close = partial(torch.testing.assert_close, rtol=1e-5, check_dtype=False)
    close(engine.predict(rows, batch), values, atol=5e-7)
    close(engine.gradient(rows, batch)[:, 1:], slopes, atol=5e-6)
    close(engine.hessian_product(rows, rows.flip(1), batch)[:, 1:], bends, atol=5e-5)


def examples_of(count, width=6):
    with seeded(0):
        return Examples(torch.randn(count, width), torch.randint(3, (count,)))


def around(*middle):
    with seeded(0):
        return nn.Sequential(nn.Linear(6, 11), *middle, nn.Linear(11, 3))


@pytest.mark.parametrize("middle", [*ACTIVATIONS, nn.LayerNorm(11), nn.BatchNorm1d(11)], ids=str)
def test_a_bad_input_spoils_only_its_client(middle):
    examples = examples_of(18)
    engine = make_engine("fused", around(middle, nn.Dropout()), examples, threads=1)
    examples.x[7, 0] = torch.nan
    rows, batches = engine.network.start.expand(3, -1), draw(examples, [3, 12, 3], 1, 12)
    for found in (engine.descend(rows, batches, Descent(0.1)), engine.gradient(rows, batches)):
        assert found.isfinite().all(1).tolist() == [True, False, True]
    assert engine.predict(rows, batches).isnan().any(1).sum() == 1


@pytest.mark.parametrize("only", ["all", "norms", "rest"])
@pytest.mark.parametrize("size", [1, 2, BLOCK, BLOCK + 1, 3 * BLOCK + 5])
def test_batch_norm_sees_a_whole_batch_of_any_size(size, only):
    examples, found = examples_of(2 * size + 4), []
    for name in ("fused", "reference"):
        engine = make_engine(name, around(nn.BatchNorm1d(11), nn.Tanh()), examples)
        norms = engine.layout.mask(lambda entry: entry.is_batch_norm)
        mask = {"all": None, "norms": norms, "rest": ~norms}[only]
        descent = Descent(0.01, Optimizer(weight_decay=0.5 * (only == "all")), mask=mask)
        batches = draw(examples, [3, 2 * size + 1], 3, size)
        found.append(engine.descend(engine.network.start.expand(2, -1), batches, descent))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


def test_dropout_keeps_its_share_and_each_draw_is_independent():
    """The kernel's masks are these, as the test of any chain shows."""
    masks = [kernel_mask(key, layer, 400, 250, 0.2) for key in (0, 1) for layer in (0, 1)]
    limit = 4.5 / masks[0].size ** 0.5
    assert all(abs(mask.mean() - 0.8) < 0.4 * limit for mask in masks)
    shifted = [np.roll(masks[0], by, axis) for by in (1, 2, 8, 16) for axis in (0, 1)]
    for first, second in [*combinations(masks, 2), *((masks[0], each) for each in shifted)]:
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < limit
    for axis, count in enumerate(masks[0].shape):
        assert masks[0].mean(axis).var() == pytest.approx(0.16 / count, rel=0.3)


def test_dropout_of_everything_leaves_only_the_last_bias_to_train():
    engine = make_engine("fused", around(nn.Dropout(1.0)), examples := examples_of(5))
    (gradient,) = engine.gradient(engine.network.start[None], draw(examples, [5], 1, 5))
    assert gradient.nonzero().flatten().tolist() == list(range(len(gradient)))[-3:]


def test_results_depend_on_neither_threads_nor_other_clients(monkeypatch):
    monkeypatch.setattr(fused, "_WORK_PER_THREAD", 1)
    model = around(nn.BatchNorm1d(11), nn.GELU(), nn.Dropout(), nn.LayerNorm(11))
    sizes = np.random.default_rng(0).integers(30, size=200)
    examples = examples_of(int(sizes.sum()))
    batches, is_odd = draw(examples, sizes, 3, 8), np.arange(200) % 2

    def trained(threads, batches):
        engine = make_engine("fused", model, examples, threads=threads)
        return engine.descend(engine.network.start.expand(200, -1), batches, Descent(0.1))

    assert torch.equal(alone := trained(1, batches), trained(3, batches))
    assert torch.equal(alone[1::2], trained(2, batches.between(0, 3 * is_odd))[1::2])


@pytest.mark.parametrize("mask", [None, "head", "body"])
@pytest.mark.parametrize("norm", [nn.LayerNorm(11), nn.BatchNorm1d(11).eval()], ids=str)
def test_examples_are_clipped_as_if_one_by_one(norm, mask):
    examples, model = examples_of(230), around(nn.ReLU(), norm, nn.SiLU())
    engine, reference = (make_engine(name, model, examples) for name in ("fused", "reference"))
    descent = Descent(0.5, mask=mask and getattr(engine.layout, mask))
    noising = Noising(1.0, np.array([0.1, 0.2]), np.array([20.0, 200]))
    given = engine.network.start.expand(2, -1), draw(examples, [20, 210], [2, 1], 200), descent
    expected = descend_by_unit(reference, *given, noising)
    torch.testing.assert_close(engine.descend_privately(*given, noising), expected)
