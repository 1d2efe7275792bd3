"""`engine="auto"` against the plain PyTorch loop, on models that the fused engine does not take.

python benchmarks/models.py [CASE ...]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import everyday_models as models
import numpy as np
import torch
from rich.console import Console
from rich.table import Table
from speed import Contest, processor
from torch import nn

from fedgauge.engines.threads import default_threads
from fedgauge.models.seeding import seeded


@dataclass(frozen=True)
class Case:
    """A workload whose clients may differ in size, and whose inputs may be tokens."""

    build: Callable[[], nn.Module]
    inputs: tuple[int, ...]
    sizes: tuple[int, ...]
    batch_size: int = 16
    has_tokens: bool = False
    lr: float = 0.01
    rounds: int = 5
    plain_rounds: int = 1

    @property
    def steps(self):
        return sum(-(-size // self.batch_size) for size in self.sizes)

    def model(self):
        with seeded(0):
            return self.build()

    def data(self):
        """The classes are far from equally common, so that a few rounds clearly lower the loss."""
        rng, shape = np.random.default_rng(0), (sum(self.sizes), *self.inputs)
        y = rng.choice(models.CLASSES, shape[0], p=[0.8, 0.05, 0.05, 0.05, 0.05])
        x = rng.integers(models.WORDS, size=shape) if self.has_tokens else rng.normal(size=shape)
        x = torch.from_numpy(x if self.has_tokens else x.astype(np.float32))
        pairs = zip(x.split(self.sizes), torch.from_numpy(y).split(self.sizes), strict=True)
        return {str(client): pair for client, pair in enumerate(pairs)}

    def settings(self):
        return {"lr": self.lr, "local_epochs": 1, "batch_size": self.batch_size}


class WithoutStatistics(Contest):
    """Its losses ignore BatchNorm's running statistics, which the plain loop does not average."""

    def plain(self, threads, rounds):
        return _forgetting(super().plain(threads, rounds))

    def check(self, name, model):
        super().check(name, _forgetting(model))


def _forgetting(model):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean = layer.running_var = None
    return model


def _table(build, sizes=(64,) * 40, **options):
    return Case(build, (20,), sizes, **options)


def _text(build, sizes=(64,) * 10, length=20):
    return Case(build, (length,), sizes, has_tokens=True)


_UNEVEN = tuple(range(20, 180, 6))
_with_batch_norm = partial(models.ResidualMLP, norm=nn.BatchNorm1d)
_lstm = partial(models.Recurrent, nn.LSTM)

CASES = {
    "wide-and-deep": _table(models.WideAndDeep),
    "residual-mlp": _table(models.ResidualMLP),
    "residual-batch-norm": _table(_with_batch_norm),
    "residual-512": _table(partial(models.ResidualMLP, 512), (128,) * 10, batch_size=32),
    "embedding": _text(models.MeanEmbedding, (64,) * 40),
    "embedding-large": _text(partial(models.MeanEmbedding, 20_000, 64)),
    "lstm": _text(_lstm),
    "lstm-dropout": _text(partial(_lstm, num_layers=2, dropout=0.2)),
    "gru": _text(partial(models.Recurrent, nn.GRU)),
    "transformer": _text(partial(models.Transformer, 20), (48,) * 6),
    "transformer-tiny": _text(partial(models.Transformer, 8, 16, dropout=0), length=8),
    "text-cnn": _text(models.TextCNN),
    "cnn-dropout": Case(models.DropoutCNN, (1, 28, 28), (96,) * 10, 32),
    "cnn-batch-norm": Case(models.batch_norm_cnn, (3, 32, 32), (64,) * 6, 32, lr=0.001),
    "resnet": Case(models.ResNet, (3, 16, 16), (64,) * 6, 32),
    "one-huge-client": _table(models.WideAndDeep, (10_000, *[10] * 99), rounds=2),
    "one-huge-lstm": _text(_lstm, (800, *[16] * 9)),
    "uneven": _table(models.ResidualMLP, _UNEVEN),
    "uneven-batch-norm": _table(_with_batch_norm, _UNEVEN),
    "two-clients": _table(models.ResidualMLP, (640, 640)),
    "full-batches": _table(models.ResidualMLP, (1000,) * 20, batch_size=1000),
    "full-uneven-batch-norm": _table(_with_batch_norm, _UNEVEN, batch_size=max(_UNEVEN)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; default all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=default_threads())
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown case {unknown.pop()!r}")

    table = Table("case", "engine", "plain loop, ms", "fedgauge, ms", "× plain loop")
    table.caption = f"A round; {processor()}, {options.threads} threads"
    for name in options.cases or CASES:
        contest = WithoutStatistics(CASES[name], options.threads)
        plain, own = contest.time_in_turns(options.repeats).values()
        figures = f"{1e3 * plain:.1f}", f"{1e3 * own:.1f}", f"{plain / own:.2f}"
        table.add_row(name, contest.engine, *figures)
    Console(width=100).print(table)


if __name__ == "__main__":
    main()
