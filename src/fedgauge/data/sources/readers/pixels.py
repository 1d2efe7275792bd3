"""The one form that images take: float32, `[rows, channels, height, width]`, from 0 to 1."""

from dataclasses import replace

import numpy as np

from fedgauge.data.federation import Federation
from fedgauge.data.transforms.rebuild import map_splits, with_note


def with_unit_pixels(federation: Federation, brightest: int = 255) -> Federation:
    """Scale after dealing, so that the copies made on the way take one byte a pixel."""
    return map_splits(
        federation,
        lambda _, split: replace(split, x=np.divide(split.x, brightest, dtype=np.float32)),
    )


def with_bytes_as_images(federation: Federation) -> Federation:
    """For formats that do not say what they hold: rows of bytes with 2 or 3 axes are images."""
    shape = federation.input_shape
    if federation.train.x.dtype != np.uint8 or len(shape) not in (2, 3):
        return federation
    if len(shape) == 2:
        federation = map_splits(federation, lambda _, split: replace(split, x=split.x[:, None]))
    elif shape[2] in (1, 3, 4) and shape[2] < shape[0]:
        federation = map_splits(
            federation, lambda _, split: replace(split, x=np.moveaxis(split.x, 3, 1).copy())
        )
    note = f"Inputs were read as images of shape {federation.input_shape} and scaled to 0..1."
    return with_note(with_unit_pixels(federation), note)
