"""Small federations and written-out curves for the tests of switching."""

import numpy as np

import fedgauge as fg
from fedgauge.switch.replay import Recording
from fedgauge.switch.rule import Situation


def train(federation, algorithm=None, **options):
    model = fg.models.linear(federation.input_shape, federation.outputs)
    return fg.train(federation, model, algorithm or fg.algorithms.FedAvg(), threads=1, **options)


def teacher(**dials):
    small = {"clients": 12, "unseen_clients": 2, "train_rows": 32, "validation_rows": 24}
    return fg.data.teacher(**{**small, "test_rows": 24, "model_similarity": 0.8, **dials})


def lines(slopes, *, rows=40, validation_rows=40, noise=0.1, unit=1.0, seed=0):
    """Regression in which client i follows y = unit · (slopes[i] · x₀ + noise)."""
    rng = np.random.default_rng(seed)

    def part(counts):
        clients = {}
        for name, (slope, count) in enumerate(np.broadcast(slopes, counts)):
            x = rng.standard_normal((count, 3)).astype(np.float32)
            if count:
                clients[str(name)] = (
                    x,
                    unit * (slope * x[:, 0] + noise * rng.standard_normal(count)),
                )
        return clients or None

    return fg.Federation.from_arrays(part(rows), part(validation_rows), part(40), task="regression")


def recording(shared, personal=None, *, sign=1, clients=1):
    """Scores from round 1 on, the same for all clients. A probe costs as much as a round."""
    rounds = np.arange(1, len(shared) + 1)
    costs = dict.fromkeys(("global", "personal"), np.ones(clients))
    situation = Situation(len(rounds), "score", sign, np.arange(clients), clients, costs)
    curves = {"global": shared, "personal": shared if personal is None else personal}
    scores = {model: np.outer(curve, np.ones(clients)) for model, curve in curves.items()}
    return Recording(situation, rounds, clients * rounds, scores)
