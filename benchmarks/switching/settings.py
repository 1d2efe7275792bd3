"""The settings. Defaults were chosen on DEVELOPMENT alone; EVALUATION measures them.

Images are halved to 14 × 14 pixels and models are small, so that every round of every run can be
personalized and scored within minutes.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.preprocessing import scale

import fedgauge as fg
from fedgauge.data.transforms.rebuild import map_splits


@dataclass(frozen=True)
class Setting:
    data: Callable[..., fg.Federation]
    """Takes `seed`."""
    hidden: tuple[int, ...]
    rounds: int = 200
    shuffled: float = 0.0
    """The share of the classes that each client permutes."""
    algorithm: str = "FedAvg"
    options: dict = field(default_factory=dict)

    def train(self, seed: int, **more) -> fg.Run:
        federation = self.data(seed=seed)
        if self.shuffled:
            similarity = 1 - self.shuffled
            federation = fg.data.shuffle_labels(federation, model_similarity=similarity, seed=seed)
        model = fg.models.mlp(federation.input_shape, self.hidden, federation.outputs, seed=seed)
        algorithm = getattr(fg.algorithms, self.algorithm)()
        options = {"rounds": self.rounds, "seed": seed, "threads": 1, **self.options, **more}
        return fg.train(federation, model, algorithm, **options)


def teacher(**dials):
    return partial(fg.data.teacher, unseen_clients=0, **dials)


def images(source, clients, rows, **partition):
    """`rows` random images, of which each client trains on half and tests on three tenths."""

    def data(seed):
        pool = source(clients=1, validation_share=0, test_share=0).train
        kept = np.random.default_rng(seed).permutation(len(pool.y))[:rows]
        federation = fg.data.federate(
            pool.x[kept], pool.y[kept], clients=clients, test_share=0.3, seed=seed, **partition
        )
        return map_splits(federation, lambda _, split: replace(split, x=_halved(split.x)))

    return data


def _halved(x):
    return x.reshape(len(x), 14, 2, 14, 2).mean(axis=(2, 4))


def dirichlet(concentration):
    return {"partition": "dirichlet", "concentration": concentration, "min_size": 30}


def heart(seed):
    path = Path(os.environ["FEDGAUGE_DATA"]) / "tables" / "heart.csv"
    return fg.data.table(path, client="hospital", target="disease", test_share=0.3, seed=seed)


def arrays(load, **dealing):
    def data(seed):
        x, y = load()
        return fg.data.federate(scale(x).astype("f"), y, test_share=0.3, seed=seed, **dealing)

    return data


MNIST, FASHION = fg.data.mnist, fg.data.fashion_mnist
EMNIST = partial(fg.data.emnist, split="bymerge", files="test")
CANCER = partial(load_breast_cancer, return_X_y=True)
NOISY = partial(make_classification, 1200, 20, n_informative=6, flip_y=0.2, random_state=0)
DIGITS = partial(fg.data.digits, clients=10, test_share=0.3, **dirichlet(0.5))
TWO_CLASSES = {"partition": "classes_per_client", "classes_per_client": 2}
ONE_EPOCH = {"local_epochs": 1}
MOMENTUM = {"local_epochs": 1, "lr": 0.01, "momentum": 0.9}
SAMPLED = {"local_epochs": 1, "participation": 0.2}

DEVELOPMENT = {
    "teacher-6d": Setting(teacher(dimension=6, clients=20, model_similarity=0.9), (48, 48)),
    "teacher-6d-deep": Setting(
        teacher(dimension=6, clients=20, model_similarity=1.0), (32,) * 4, options={"lr": 0.02}
    ),
    "teacher-3d-unrelated": Setting(teacher(dimension=3, clients=20, model_similarity=0.5), (48,)),
    "teacher-6d-two-labels": Setting(teacher(dimension=6, clients=20, labels_per_client=2), (48,)),
    "teacher-6d-shuffled": Setting(teacher(dimension=6, clients=20), (48, 48), 300, shuffled=0.7),
    "teacher-6d-linear": Setting(teacher(dimension=6, clients=20, input_shift=4), (), 100),
    "synthetic-linear": Setting(
        partial(fg.data.synthetic, clients=20, test_share=0.3), (), options={"lr": 0.01}
    ),
    "digits": Setting(DIGITS, (32,)),
    "digits-shuffled": Setting(DIGITS, (32, 32), shuffled=0.5),
    "fashion": Setting(images(FASHION, 20, 8000, **dirichlet(0.3)), (48,), options=ONE_EPOCH),
    "fashion-shuffled": Setting(
        images(FASHION, 20, 8000, **dirichlet(1.0)), (48,), shuffled=0.5, options=MOMENTUM
    ),
    "fashion-two-classes": Setting(images(FASHION, 20, 8000, **TWO_CLASSES), (), 150),
    "fashion-sampled": Setting(images(FASHION, 60, 9000, **dirichlet(0.2)), (32,), options=SAMPLED),
    "cancer-linear": Setting(arrays(CANCER, clients=4, **dirichlet(1.0)), (), 100),
    "noisy-table-linear": Setting(arrays(NOISY, clients=5, **dirichlet(2.0)), (), 100),
    "noisy-table": Setting(arrays(NOISY, clients=5, **dirichlet(2.0)), (32,)),
}

EVALUATION = {
    "teacher": Setting(teacher(), (64, 64)),
    "teacher-dissimilar": Setting(teacher(model_similarity=0.7, input_shift=5), (64, 64)),
    "teacher-three-labels": Setting(teacher(labels_per_client=3), (64, 64)),
    "teacher-shuffled": Setting(teacher(), (64, 64), shuffled=0.5),
    "teacher-linear": Setting(teacher(), ()),
    "mnist-client-momentum": Setting(
        images(MNIST, 30, 15000, **dirichlet(0.5)), (64,), options=MOMENTUM
    ),
    "mnist-server-momentum": Setting(
        images(MNIST, 30, 15000, **dirichlet(0.5)), (64,), algorithm="FedAvgM", options=ONE_EPOCH
    ),
    "mnist-shuffled": Setting(images(MNIST, 30, 15000, **dirichlet(0.5)), (64,), shuffled=0.5),
    "mnist-sampled": Setting(
        images(MNIST, 100, 20000, **dirichlet(0.1)), (64,), 300, options=SAMPLED
    ),
    "mnist-two-classes-linear": Setting(images(MNIST, 30, 15000, **TWO_CLASSES), ()),
    "emnist": Setting(images(EMNIST, 30, 18000, **dirichlet(0.5)), (96,), options=ONE_EPOCH),
    "emnist-shuffled": Setting(images(EMNIST, 30, 18000, **dirichlet(0.5)), (96,), shuffled=0.5),
    "emnist-linear": Setting(images(EMNIST, 30, 18000, **dirichlet(0.1)), ()),
    "heart-linear": Setting(heart, (), 100),
    "heart": Setting(heart, (32,)),
    "heart-shuffled-linear": Setting(heart, (), 100, shuffled=1.0),
}

SUITES = {
    "development": (DEVELOPMENT, (100, 101, 102, 103, 104, 105)),
    "evaluation": (EVALUATION, (0, 1, 2)),
}
