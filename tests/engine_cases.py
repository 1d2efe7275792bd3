"""Seeded random problems on which the engines must agree."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from fedgauge.engines.batches import Batches, Examples
from fedgauge.engines.choose import choose_engine
from fedgauge.engines.losses import resolve_loss
from fedgauge.engines.optimizer import Descent, Optimizer
from fedgauge.engines.shuffling import draw_batches
from fedgauge.models.network import Network
from fedgauge.models.seeding import seeded


def make_engine(name, model, examples, task="classification", loss=None, weights=None, threads=2):
    sample = Examples(examples.x[:3], examples.y[:3])
    network = Network(model, sample.x, torch.device("cpu"))
    objective = resolve_loss(loss, task, network.traits.outputs, sample.y, weights)
    return choose_engine(name, network, objective, sample, threads)


def draw(examples, sizes, steps, batch_size, seed=0):
    sizes = np.array(sizes)
    keys = np.arange(len(sizes), dtype=np.uint64) + np.uint64(1000 * seed)
    steps = np.broadcast_to(steps, sizes.shape).astype(np.int64)
    return draw_batches(examples, sizes.cumsum() - sizes, sizes, keys, steps, batch_size)


@dataclass
class Case:
    model: nn.Module
    task: str
    class_weights: torch.Tensor | None
    batches: Batches
    rows: torch.Tensor
    vectors: torch.Tensor
    descent: Descent

    def results(self, name, threads=2):
        examples = self.batches.examples
        engine = make_engine(
            name, self.model, examples, self.task, None, self.class_weights, threads
        )
        batch = self.batches.step(1)
        return {
            "descend": engine.descend(self.rows, self.batches, self.descent),
            "change": self.rows + engine.change(self.rows, self.batches, self.descent),
            "gradient": engine.gradient(self.rows, batch),
            "hessian_product": engine.hessian_product(self.rows, self.vectors, batch),
            "predict": engine.predict(self.rows, self.batches),
            "features": engine.predict(self.rows, self.batches, features=True),
            "loss": engine.loss(self.rows, self.batches),
        }


def _random_model(rng, widths):
    layers = []
    for fan_in, units in pairwise(widths):
        layer = nn.Linear(fan_in, units, bias=rng.random() < 0.8)
        layers += [layer, nn.ReLU() if rng.random() < 0.85 else nn.Identity()]
    if len(widths) > 2 and rng.random() < 0.3:
        layers[2 * rng.integers(len(widths) - 1)].weight.requires_grad_(False)
    return nn.Sequential(*layers[:-1])


def random_case(seed, wide=False, make_model=_random_model):
    """Ragged clients, odd widths and a random choice of every option.

    `wide` cases are large enough for the fused engine to skip zeros, and most of their clients
    have inputs that are mostly zeros.
    """
    rng = np.random.default_rng(seed)

    def sometimes(value, otherwise=None, chance=0.4):
        return value if rng.random() < chance else otherwise

    with seeded(seed):
        task = sometimes("regression", "classification")
        widths = [int(w) for w in rng.choice([1, 3, 8, 17, 33, 64, 70], rng.integers(1, 4))]
        outputs = int(rng.integers(2 if task == "classification" else 1, 12))
        if wide:
            hidden = rng.choice([33, 47, 128, 131, 144], rng.integers(3)).tolist()
            widths = [int(rng.choice([128, 149, 200])), *hidden]
            outputs += 0 if hidden else 31
        model = make_model(rng, [*widths, outputs])
        sizes = rng.permutation([0, 1, 7, 33, int(rng.integers(2, 100)), 450])
        total = int(sizes.sum())
        y = (
            torch.randint(outputs, (total,))
            if task == "classification"
            else torch.randn(total, outputs)
        )
        examples = Examples(torch.randn(total, widths[0]), y)
        if wide:
            density = np.repeat(rng.choice([0.02, 0.2, 0.4, 1.0], len(sizes)), sizes)
            examples.x[rng.random(examples.x.shape) > density[:, None]] = 0
        batch_size = int(rng.choice([37, 70, 400] if wide else [1, 5, 16, 37, 64, 400]))
        batches = draw(examples, sizes, rng.integers(1, 5, len(sizes)), batch_size, seed)
        entries = len(batches.index)
        batches = replace(
            batches,
            weights=sometimes(torch.rand(entries) + 0.1),
            soft_targets=sometimes(torch.randn(entries, outputs).softmax(1), chance=0.2),
        )
        network = Network(model, examples.x[:3], torch.device("cpu"))

        def nearby():
            rows = network.start + 0.05 * torch.randn(len(sizes), network.layout.size)
            return sometimes(rows[0], rows)

        adam = rng.random() < 0.15
        optimizer = Optimizer(
            "adam" if adam else "sgd",
            momentum=0.0 if adam else sometimes(0.9, 0.0, 0.3),
            weight_decay=sometimes(0.1, 0.0, 1.0 if adam else 0.3),
            clip=sometimes(0.5, chance=0.2),
        )
        mask = sometimes(network.layout.head, torch.rand(network.layout.size) < 0.5)
        descent = Descent(
            lr=0.002 if adam else sometimes(0.05 * torch.rand(len(sizes)), 0.03),
            optimizer=optimizer,
            pull=sometimes(torch.rand(len(sizes)), 0.7),
            anchor=sometimes(nearby()),
            shift=sometimes(nearby()),
            mask=sometimes(mask),
        )
        rows, vectors = (nearby().expand(len(sizes), -1) for _ in range(2))
        class_weights = sometimes(torch.rand(outputs) + 0.2) if task == "classification" else None
        return Case(model, task, class_weights, batches, rows, vectors, descent)


def check_agreement(seed, engines, wide=False):
    case = random_case(seed, wide)
    expected = case.results("reference")
    for name in engines:
        torch.testing.assert_close(case.results(name), expected, rtol=2e-4, atol=2e-5)
