"""What the published image sets share: their two parts, and the way to a federation."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from fedgauge import _random
from fedgauge.data.federation import Federation, Origin
from fedgauge.data.sources.readers.files import checksums_of
from fedgauge.data.sources.readers.pixels import with_unit_pixels
from fedgauge.data.split import Array, Split
from fedgauge.data.splitting.dealing import Dealing
from fedgauge.data.splitting.pooled import deal
from fedgauge.data.transforms.rebuild import map_splits
from fedgauge.errors import FedgaugeError, check_choice

Files = Literal["all", "train", "test", "published"]

_NOTES = {
    "all": "The published training and test images were pooled, then cut within each client.",
    "published": (
        "The published test images are spread evenly and at random over the clients, so "
        "personal models are scored on all classes, whatever their client trains on."
    ),
}


def parts_of(files: Files) -> tuple[str, ...]:
    check_choice("files", files, get_args(Files))
    return ("train", "test") if files in ("all", "published") else (files,)


def _origin(title: str, files: Files, paths: Iterable[Path]) -> Origin:
    if files in _NOTES:
        return Origin(title, notes=(_NOTES[files],), checksums=checksums_of(paths))
    note = f"Only the published {files} files of {title} were used, not the whole set."
    return Origin(f"{title} ({files} files only)", notes=(note,), checksums=checksums_of(paths))


def check_grey_pair(images: Array, labels: Array, name: str) -> None:
    if images.shape[1:] != (28, 28) or images.dtype != np.uint8 or labels.shape != images.shape[:1]:
        raise FedgaugeError(
            f"{name} should hold 28 by 28 images of bytes with a label each, but the images are "
            f"{images.dtype} of shape {images.shape} and the labels have shape {labels.shape}"
        )


def deal_images(
    title: str,
    pairs: Sequence[tuple[Array, Array]],
    class_names: Sequence[str],
    paths: Iterable[Path],
    files: Files,
    dealing: Dealing,
) -> Federation:
    """With `files` "published", the last of `pairs` holds the test images."""
    keeps_test = files == "published"
    if keeps_test and "test_share" in dealing:
        raise FedgaugeError('test_share does not apply with files "published"; remove it')
    dealt = pairs[:-1] if keeps_test else pairs
    images, labels = (np.concatenate(arrays) for arrays in zip(*dealt, strict=True))
    shares = {**dealing, "test_share": 0} if keeps_test else dealing
    federation = deal(images, labels, _origin(title, files, paths), shares, class_names=class_names)
    if keeps_test:
        federation = _with_test_images(federation, *pairs[-1], dealing.get("seed", 0))
    return with_unit_pixels(federation)


def _with_test_images(federation: Federation, x: Array, y: Array, seed: int) -> Federation:
    """The training clients share out all the images, and so do the unseen clients."""
    if y.max() >= (classes := len(federation.class_names)):
        raise FedgaugeError(f"a test label is {y.max()}, but this data has {classes} classes")
    order = _random.generator(seed, "published test images").permutation(len(y))

    def spread(part: str, split: Split) -> Split:
        if part != "test":
            return split
        rows = np.array_split(order, len(split))
        return Split.from_rows(split.clients, x, y.astype(split.y.dtype), rows)

    return map_splits(federation, spread)
