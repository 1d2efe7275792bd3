"""CIFAR-10 (Krizhevsky, 2009) in its binary form, which needs no pickle."""

import tarfile
from pathlib import Path, PurePosixPath
from typing import Unpack

import numpy as np

from fedgauge.data.federation import Federation
from fedgauge.data.sources.images.download import Hosted
from fedgauge.data.sources.images.published import Files, deal_images, parts_of
from fedgauge.data.sources.readers.files import FilePath, reading
from fedgauge.data.split import Array
from fedgauge.data.splitting.dealing import Dealing, check_dealing
from fedgauge.errors import FedgaugeError

_ARCHIVE = "cifar-10-binary.tar.gz"
CIFAR10 = Hosted(
    "cifar10",
    "https://www.cs.toronto.edu/~kriz/",
    {_ARCHIVE: "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    "cifar-10-batches-bin",
)
_BATCHES = {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]}
_RECORD = np.dtype([("label", np.uint8), ("image", np.uint8, (3, 32, 32))])
_CLASSES = (
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
)


def cifar10(
    *, folder: FilePath | None = None, files: Files = "all", **dealing: Unpack[Dealing]
) -> Federation:
    """CIFAR-10: 60,000 photographs of shape (3, 32, 32), otherwise as `mnist`.

    `folder` or `$FEDGAUGE_DATA/cifar10` may hold `cifar-10-binary.tar.gz` or the files inside it.
    """
    check_dealing(dealing)
    names = [name for part in parts_of(files) for name in _BATCHES[part]]
    if paths := CIFAR10.find(names, folder):
        pairs = [_read_batch(path) for path in paths]
    else:
        paths = [CIFAR10.locate(_ARCHIVE, folder)]
        pairs = _read_archive(paths[0], names)
    return deal_images("CIFAR-10", pairs, _CLASSES, paths, files, dealing)


def _read_batch(path: Path) -> tuple[Array, Array]:
    with reading(path):
        return _parse_batch(path.read_bytes(), str(path))


def _read_archive(archive: Path, names: list[str]) -> list[tuple[Array, Array]]:
    batches = {}
    with reading(archive), tarfile.open(archive) as opened:
        for member in opened:
            name = PurePosixPath(member.name).name
            if name in names and member.isfile() and (file := opened.extractfile(member)):
                batches[name] = _parse_batch(file.read(), f"{name} in {archive}")
    if missing := [name for name in names if name not in batches]:
        raise FedgaugeError(f"{archive} lacks {missing[0]}; use the binary form, {_ARCHIVE}")
    return [batches[name] for name in names]


def _parse_batch(content: bytes, name: str) -> tuple[Array, Array]:
    if not content or len(content) % _RECORD.itemsize:
        raise FedgaugeError(
            f"{name} is damaged or cut off: {len(content):,} bytes are not a whole number of "
            f"{_RECORD.itemsize:,}-byte records; replace it with a complete copy"
        )
    records = np.frombuffer(content, _RECORD)
    return records["image"], records["label"]
