"""Synthetic(α, β), the generator of FedProx (Li et al., 2020) and pFedMe (Dinh et al., 2020)."""

from typing import Unpack

import numpy as np

from fedgauge import _random
from fedgauge.data.federation import Federation, Origin
from fedgauge.data.splitting.dealing import Holdout, check_holdout
from fedgauge.data.splitting.pooled import deal
from fedgauge.errors import FedgaugeError, check_count, check_number

DEFAULT_SPREAD = 0.5


def synthetic(
    *,
    clients: int = 30,
    weight_spread: float | None = None,
    input_spread: float | None = None,
    iid: bool = False,
    size_factor: int = 1,
    dimension: int = 60,
    classes: int = 10,
    **holdout: Unpack[Holdout],
) -> Federation:
    """Each client labels its own Gaussian inputs with its own linear model.

    Client i has `size_factor` × (⌊lognormal(4, 2)⌋ + 50) rows x ~ N(v_i, diag j^−1.2), labelled
    argmax(x W_i + b_i). The entries of v_i are N(B_i, 1), those of W_i and b_i are N(u_i, 1), and
    B_i and u_i are normal with standard deviations `input_spread` (β) and `weight_spread` (α), 0.5
    by default. u_i adds the same amount to every class's score, so α changes no label: the models
    are unrelated even at 0. With `iid`, all clients share W and b, and v is 0.
    """
    check_holdout(holdout)
    check_count("clients", clients)
    check_count("size_factor", size_factor)
    check_count("dimension", dimension)
    check_count("classes", classes, at_least=2)
    if iid and (weight_spread, input_spread) != (None, None):
        raise FedgaugeError("weight_spread and input_spread do not apply with iid; remove them")
    weight_spread = DEFAULT_SPREAD if weight_spread is None else weight_spread
    input_spread = DEFAULT_SPREAD if input_spread is None else input_spread
    check_number("weight_spread", weight_spread, at_least=0, at_most=1e6)
    check_number("input_spread", input_spread, at_least=0, at_most=1e6)

    seed = holdout.get("seed", 0)
    deviations = np.arange(1, dimension + 1) ** -0.6
    xs, ys = [], []
    for client in range(clients + holdout.get("unseen_clients", 0)):
        of_model = _random.generator(seed, "synthetic model", 0 if iid else client)
        model = of_model.standard_normal((dimension + 1, classes))
        model += weight_spread * of_model.standard_normal()
        rng = _random.generator(seed, "synthetic inputs", client)
        rows = size_factor * (int(rng.lognormal(4, 2)) + 50)
        mean = rng.standard_normal(dimension) + input_spread * rng.standard_normal()
        x = rng.normal(0 if iid else mean, deviations, (rows, dimension)).astype(np.float32)
        xs.append(x)
        ys.append((x @ model[:-1] + model[-1]).argmax(axis=1))

    name = "Synthetic (i.i.d.)" if iid else f"Synthetic({weight_spread:g}, {input_spread:g})"
    ids = np.repeat(np.arange(len(ys)), [len(y) for y in ys])
    x, y, labels = np.concatenate(xs), np.concatenate(ys), [str(label) for label in range(classes)]
    return deal(x, y, Origin(name), holdout, ids=ids, class_names=labels)
