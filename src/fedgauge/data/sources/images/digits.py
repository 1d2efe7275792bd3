"""The handwritten digits that come with scikit-learn, so they need no download."""

from typing import Unpack

import numpy as np

from fedgauge.data.federation import Federation, Origin
from fedgauge.data.sources.readers.pixels import with_unit_pixels
from fedgauge.data.splitting.dealing import Dealing
from fedgauge.data.splitting.pooled import deal


def digits(**dealing: Unpack[Dealing]) -> Federation:
    """scikit-learn's 1,797 handwritten digits of shape (1, 8, 8), scaled to 0..1.

    They need no download. The settings, such as `clients` and `partition`, are those of `federate`.
    """
    from sklearn.datasets import load_digits

    bundled = load_digits()
    images = bundled.images.astype(np.uint8)[:, None]
    federation = deal(images, bundled.target, Origin("scikit-learn digits"), dealing)
    return with_unit_pixels(federation, brightest=16)
