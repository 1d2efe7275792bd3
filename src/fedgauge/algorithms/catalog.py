"""What `fedgauge list` and the manual say about each built-in algorithm."""

import json
from dataclasses import fields
from typing import NamedTuple

from fedgauge.algorithms.core import Algorithm
from fedgauge.algorithms.registry import BUILT_IN


class Facts(NamedTuple):
    """At the default settings. P is the model's size, and N the number of clients."""

    state: str
    """What each client keeps, and in brackets what the server keeps besides one model."""
    traffic: str
    """Numbers that one client receives and sends in a round."""
    gradients: str
    """Gradient evaluations in a round, for a client with K local steps."""
    unseen: str


_TUNES, _ADAPTS, _CHOOSES = "fine-tunes", "adapting steps", "picks by training loss"

FACTS = {
    "separate": Facts("P", "0", "K", "trains alone as long"),
    "separate_matched": Facts("P", "0", "K", "fine-tunes the initial model"),
    "pooled": Facts("0", "0", "K", "global model"),
    "fedavg": Facts("0", "2P", "K", _TUNES),
    "fedprox": Facts("0", "2P", "K", _TUNES),
    "scaffold": Facts("P (server P)", "4P", "K", _TUNES),
    "fedsplit": Facts("P", "2P", "K", _TUNES),
    "fedavgm": Facts("0 (server P)", "2P", "K", "as its client"),
    "fedadam": Facts("0 (server 2P)", "2P", "K", "as its client"),
    "fedyogi": Facts("0 (server 2P)", "2P", "K", "as its client"),
    "moon": Facts("P", "2P", "2K", _TUNES),
    "feddyn": Facts("P (server P)", "2P", "K", _TUNES),
    "fednova": Facts("0", "2P + 1", "K", _TUNES),
    "fedlc": Facts("0", "2P", "K", _TUNES),
    "fedntd": Facts("0", "2P", "1.5K", _TUNES),
    "fedsam": Facts("0", "2P", "2K", _TUNES),
    "qfedavg": Facts("0", "2P + 1", "K", _TUNES),
    "fedmedian": Facts("0", "2P", "K", _TUNES),
    "fedtrimmedmean": Facts("0", "2P", "K", _TUNES),
    "maml": Facts("0", "2P", "3K − 2", _ADAPTS),
    "fomaml": Facts("0", "2P", "K", _ADAPTS),
    "imaml": Facts("0", "2P", "K + 10", "penalized adapting steps"),
    "per_fedavg": Facts("0", "2P", "K", "one adapting step"),
    "reptile": Facts("0", "2P", "K", _TUNES),
    "local_update": Facts("0", "2P", "K", _TUNES),
    "pfedme": Facts("0", "2P", "5K", "penalized steps"),
    "ditto": Facts("P", "2P", "2K", _TUNES),
    "mr_mtl": Facts("P", "2P", "K", _TUNES),
    "apfl": Facts("P + 1", "2P", "2K", "one round of its steps"),
    "fedala": Facts("2 head + 1", "2P", "K + sample", _TUNES),
    "l2gd": Facts("P", "2P", "K on average", "fine-tunes the mean model"),
    "fedamp": Facts("0 (server NP + 2N²)", "2P", "K", "fine-tunes the mean model"),
    "fedfomo": Facts("P + N (server NP)", "5P + 4", "K", "mixes models, then fine-tunes"),
    "fedper": Facts("head", "2 body", "K", "fine-tunes a head"),
    "fedrep": Facts("head", "2 body", "3K", "fine-tunes a head"),
    "lg_fedavg": Facts("body", "2 head after warm-up", "K", "fine-tunes a body"),
    "fedbabu": Facts("0", "2 body", "K", _TUNES),
    "fedbn": Facts("norms", "2P − 2 norms", "K", "fits its BatchNorm layers"),
    "fedrod": Facts("head", "2P", "K", "one round of its steps"),
    "fedproto": Facts("P (server prototypes)", "2 prototypes", "K", "fine-tunes the initial model"),
    "fedgh": Facts("P", "head + prototypes", "K", "fine-tunes the initial body"),
    "fedpac": Facts(
        "0 (server N·head + prototypes)",
        "2P + 3 prototypes − classes + 1",
        "K + epoch",
        "fine-tunes a head",
    ),
    "contextualization": Facts(
        "8 (server 8 units)", "2P + 16 units", "K", "fine-tunes the first bias"
    ),
    "clustered_fl": Facts("0 (server P a cluster)", "2P", "K", _CHOOSES),
    "ifca": Facts("0 (server 2P)", "3P + 2", "K", _CHOOSES),
    "fedem": Facts("3 (server 3P)", "6P", "3K", "fits its mixture's weights"),
    "knn_per": Facts("0", "2P", "K", "builds its memory"),
    "data_interpolation": Facts("0", "2P", "K", "trains on its mixture"),
    "fedmd": Facts("P (server outputs)", "2 outputs", "2K", "distills, then fine-tunes"),
}

LEGEND = (
    "P is the model's size, N the number of clients and K a round's local steps. Figures are for "
    "one client, one round and the default settings."
)


def describe() -> list[tuple[str, ...]]:
    """Each algorithm's name, class, default settings and `Facts`, related ones together."""
    return [
        (name, type(BUILT_IN[name]).__name__, _settings(BUILT_IN[name]), *facts)
        for name, facts in FACTS.items()
    ]


def _settings(algorithm: Algorithm) -> str:
    values = {each.name: getattr(algorithm, each.name) for each in fields(algorithm)}  # type: ignore[arg-type]
    return ", ".join(
        f"{name}={json.dumps(value.name if isinstance(value, Algorithm) else value)}"
        for name, value in values.items()
    )
