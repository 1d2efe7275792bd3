"""The IDX format, in which MNIST and its relatives come."""

import math
import struct
from pathlib import Path
from typing import Unpack

import numpy as np

from fedgauge.data.federation import Federation, Origin, Task
from fedgauge.data.sources.readers.files import FilePath, checksums_of, reading, unzipped
from fedgauge.data.sources.readers.pixels import with_bytes_as_images
from fedgauge.data.split import Array
from fedgauge.data.splitting.dealing import Dealing, check_dealing
from fedgauge.data.splitting.pooled import deal
from fedgauge.errors import FedgaugeError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def idx(
    images: FilePath,
    labels: FilePath,
    *,
    task: Task = "classification",
    **dealing: Unpack[Dealing],
) -> Federation:
    """Any pair of IDX files, gzipped or not, dealt as by `federate`.

    Images of bytes become (channels, height, width), scaled to 0..1; anything else is as given.
    """
    check_dealing(dealing)
    paths = [Path(images).expanduser(), Path(labels).expanduser()]
    x, y = map(read_idx, paths)
    if x.ndim == 1 and y.ndim > 1:
        raise FedgaugeError(f"{paths[0]} holds labels and {paths[1]} images; swap them")
    origin = Origin(paths[0].name, checksums=checksums_of(paths))
    return with_bytes_as_images(deal(x, y, origin, dealing, task=task))


def read_idx(path: Path) -> Array:
    with reading(path):
        return parse_idx(path.read_bytes(), str(path))


def parse_idx(content: bytes, name: str) -> Array:
    content = unzipped(content)
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _TYPES or not content[3]:
        what = "a web page, not an" if content[:512].lstrip().startswith(b"<") else "not an"
        raise FedgaugeError(f"{name} is {what} IDX file; replace it with a complete copy")
    dtype, start = np.dtype(_TYPES[content[2]]), 4 + 4 * content[3]
    shape = struct.unpack(f">{content[3]}I", content[4:start].ljust(start - 4, b"\0"))
    expected = start + math.prod(shape) * dtype.itemsize
    if len(content) != expected:
        raise FedgaugeError(
            f"{name} is damaged or cut off: its header needs {expected:,} bytes, but it has "
            f"{len(content):,}; replace it with a complete copy"
        )
    values = np.frombuffer(content, dtype, offset=start).reshape(shape)
    return values.astype(dtype.newbyteorder("="), copy=False)
