"""Federations, and the sources and generators that make them."""

from fedgauge.data.federation import Federation
from fedgauge.data.heterogeneity import inspect
from fedgauge.data.sources.generators.synthetic import synthetic
from fedgauge.data.sources.generators.teacher import teacher
from fedgauge.data.sources.images.cifar import cifar10
from fedgauge.data.sources.images.digits import digits
from fedgauge.data.sources.images.emnist import emnist
from fedgauge.data.sources.images.mnist import fashion_mnist, mnist
from fedgauge.data.sources.readers.flower import flower
from fedgauge.data.sources.readers.hugging_face import hugging_face
from fedgauge.data.sources.readers.idx import idx
from fedgauge.data.sources.readers.leaf import leaf
from fedgauge.data.sources.readers.npz import npz
from fedgauge.data.sources.readers.pytorch import torch_dataset
from fedgauge.data.splitting.pooled import federate, repartition
from fedgauge.data.tables import table
from fedgauge.data.transforms.scenarios import add_drift, pool_targets, swap_targets
from fedgauge.data.transforms.shifts import add_noise, rotate, shuffle_labels

__all__ = [
    "Federation",
    "add_drift",
    "add_noise",
    "cifar10",
    "digits",
    "emnist",
    "fashion_mnist",
    "federate",
    "flower",
    "hugging_face",
    "idx",
    "inspect",
    "leaf",
    "mnist",
    "npz",
    "pool_targets",
    "repartition",
    "rotate",
    "shuffle_labels",
    "swap_targets",
    "synthetic",
    "table",
    "teacher",
    "torch_dataset",
]
