"""NumPy's `.npz` archives."""

import zipfile
from pathlib import Path
from typing import Unpack

import numpy as np

from fedgauge.data.federation import Federation, Origin, Task
from fedgauge.data.sources.readers.files import FilePath, checksums_of, reading
from fedgauge.data.sources.readers.pixels import with_bytes_as_images
from fedgauge.data.split import Array
from fedgauge.data.splitting.dealing import Dealing, check_dealing
from fedgauge.data.splitting.pooled import deal
from fedgauge.errors import FedgaugeError, check_choice


def npz(
    path: FilePath,
    *,
    inputs: str = "x",
    target: str = "y",
    client: str | None = None,
    task: Task = "classification",
    **dealing: Unpack[Dealing],
) -> Federation:
    """The named arrays of an `.npz` file, dealt as by `federate`; `client` holds each row's id.

    Images of bytes become (channels, height, width), scaled to 0..1; anything else is as given.
    """
    check_dealing(dealing, has_ids=client is not None)
    file = Path(path).expanduser()
    with reading(file), zipfile.ZipFile(file) as archive:
        x, y = _read_array(archive, inputs), _read_array(archive, target)
        ids = None if client is None else _read_array(archive, client)
    origin = Origin(file.name, checksums=checksums_of([file]))
    return with_bytes_as_images(deal(x, y, origin, dealing, ids=ids, task=task))


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    members = {member.removesuffix(".npy"): member for member in archive.namelist()}
    check_choice("array", name, members)
    try:
        with archive.open(members[name]) as member:
            return np.lib.format.read_array(member, allow_pickle=False)
    except ValueError as error:
        raise FedgaugeError(
            f"cannot read array {name!r} of {archive.filename} ({error}); "
            "save it as numbers or with astype(str), not as objects"
        ) from error
