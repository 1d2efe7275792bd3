"""The experiments by name, each with its study file and what `--scale quick` changes in it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fedgauge.reproduction.experiments import (
    algorithm_map,
    behrens_dials,
    behrens_emnist,
    behrens_grid,
    behrens_variants,
    liu,
    other_tables,
)
from fedgauge.reproduction.findings import Finding
from fedgauge.reproduction.points import Points

_STUDIES = Path(__file__).parents[1] / "studyfile" / "shipped"


@dataclass(frozen=True)
class Experiment:
    name: str
    covers: str
    judge: Callable[[Points], Iterator[Finding]]
    quick: tuple[str, ...]
    """Overrides, as for `--set`."""

    @property
    def study(self) -> Path:
        return _STUDIES / f"{self.name}.toml"


_TEACHER = (
    "seeds=2",
    "model.hidden=[64, 32]",
    "training.lr=[0.05, 0.1]",
    "algorithms.fedprox.mu=0.01",
    "algorithms.separate.lr=0.05",
)
_CORNERS = ("sweep.data.model_similarity=[0.75, 0.95]", "sweep.data.input_shift=[0, 10]")
_EMNIST = (
    "model.hidden=[64]",
    "training.lr=0.1",
    "training.rounds=100",
    "training.evaluate_every=50",
    "algorithms.separate.rounds=10",
)
_LIU = ("training.local_epochs=1", "seeds=1")

EXPERIMENTS = {
    each.name: each
    for each in (
        Experiment("behrens-similarity", "Figure 4, Table 1", behrens_dials.similarity, _TEACHER),
        Experiment("behrens-shift", "Figure 5", behrens_dials.shift, _TEACHER),
        Experiment("behrens-grid", "Figures 6 and 7", behrens_grid.grid, _TEACHER),
        Experiment(
            "behrens-teachers",
            "Figure 6 on other teachers",
            behrens_grid.teachers,
            (*_TEACHER, *_CORNERS),
        ),
        Experiment("behrens-unseen", "Figure 8", behrens_variants.unseen, _TEACHER),
        Experiment("behrens-epochs", "Figure 9", behrens_variants.epochs, _TEACHER),
        Experiment("behrens-labels", "Figure 11", behrens_variants.labels, _TEACHER),
        Experiment("behrens-groups", "Figures 12 and 13", behrens_variants.groups, _TEACHER),
        Experiment(
            "behrens-central",
            "The central run",
            behrens_variants.central,
            ("seeds=2", "training.lr=[0.01, 0.05]", "algorithms.separate.lr=0.05"),
        ),
        Experiment(
            "behrens-emnist",
            "Figure 14",
            behrens_emnist.grid,
            (*_EMNIST, "sweep.data.model_similarity=[0.0, 1.0]"),
        ),
        Experiment(
            "behrens-emnist-sorted",
            "Figure 14 at sorted share 0.8",
            behrens_emnist.sorted_row,
            _EMNIST,
        ),
        Experiment(
            "liu-cnn",
            "Liu et al.'s table, with controls",
            liu.switching,
            (*_LIU, "data.max_train_rows=50", "data.validation_share=0.02", "data.test_share=0.05"),
        ),
        Experiment("liu-mlp", "The same with a smaller network", liu.switching, _LIU),
        Experiment(
            "mcmahan-iid",
            "FedAvg's rounds to 97%",
            other_tables.mcmahan,
            ("seeds=2", "training.lr=0.2"),
        ),
        Experiment(
            "mcmahan-shards",
            "The same on label-sorted shards",
            other_tables.mcmahan,
            ("seeds=1", "training.lr=0.1"),
        ),
        Experiment(
            "scaffold",
            "SCAFFOLD's rounds to 50%",
            other_tables.scaffold,
            ("seeds=1", "training.lr=0.1", "training.rounds=30"),
        ),
        Experiment(
            "pfedme",
            "pFedMe on Synthetic",
            other_tables.pfedme,
            ("seeds=2", "training.rounds=200", "algorithms.separate.rounds=20"),
        ),
        Experiment(
            "map",
            "Every algorithm, over similarity and shift",
            algorithm_map.winners,
            (
                "seeds=1",
                "training.rounds=50",
                "training.lr=0.1",
                "tuning.trials=1",
                *(f"algorithms.{name}.lr=0.3" for name in ("maml", "fomaml", "imaml")),
                "sweep.data.model_similarity=[0.5, 1.0]",
                "sweep.data.input_shift=[0, 100]",
            ),
        ),
    )
}
