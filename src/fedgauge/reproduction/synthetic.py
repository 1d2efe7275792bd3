"""The very rows of pFedMe's Synthetic(0.5, 0.5), where `data.synthetic` draws new ones."""

import numpy as np

from fedgauge.data import Federation, federate

_CLIENTS, _DIMENSION, _CLASSES, _SPREAD = 100, 60, 10, 0.5


def authors_draw() -> Federation:
    """The authors seed NumPy's old generator with 0, so the order of the draws fixes the data.

    Their 90/10 split is unseeded. Here 10% are test rows too, and 5% validate.
    """
    legacy = np.random.RandomState(0)
    sizes = 5 * (legacy.lognormal(4, 2, _CLIENTS).astype(int) + 50)
    weight_means, input_means = legacy.normal(0, _SPREAD, (2, _CLIENTS))
    centres = legacy.normal(input_means[:, None], 1, (_CLIENTS, _DIMENSION))
    deviations = np.arange(1, _DIMENSION + 1) ** -0.6
    xs, ys = [], []
    for size, weight_mean, centre in zip(sizes, weight_means, centres, strict=True):
        model = legacy.normal(weight_mean, 1, (_DIMENSION + 1, _CLASSES))
        xs.append(legacy.normal(centre, deviations, (size, _DIMENSION)))
        ys.append((xs[-1] @ model[:-1] + model[-1]).argmax(axis=1))
    return federate(
        np.concatenate(xs, dtype=np.float32),
        np.concatenate(ys),
        ids=np.repeat(np.arange(_CLIENTS), sizes),
        validation_share=0.05,
        test_share=0.1,
    )
