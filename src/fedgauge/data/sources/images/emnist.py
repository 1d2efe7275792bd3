"""EMNIST (Cohen et al., 2017): six splits of handwritten digits and letters."""

import string
import zipfile
from pathlib import Path, PurePosixPath
from typing import Literal, Unpack

import numpy as np

from fedgauge.data.federation import Federation
from fedgauge.data.sources.images.download import Hosted
from fedgauge.data.sources.images.published import Files, check_grey_pair, deal_images, parts_of
from fedgauge.data.sources.readers.files import FilePath, reading
from fedgauge.data.sources.readers.idx import parse_idx, read_idx
from fedgauge.data.split import Array
from fedgauge.data.splitting.dealing import Dealing, check_dealing
from fedgauge.errors import FedgaugeError, check_choice

EmnistSplit = Literal["balanced", "byclass", "bymerge", "digits", "letters", "mnist"]

_ARCHIVE = "gzip.zip"
EMNIST = Hosted(
    "emnist",
    "https://biometrics.nist.gov/cs_links/EMNIST/",
    {_ARCHIVE: "fb9bb67e33772a9cc0b895e4ecf36d2cf35be8b709693c3564cea2a019fcda8e"},
    "gzip",
)
# The other small letters look like their capitals, and count as those.
_MERGED = string.digits + string.ascii_uppercase + "abdefghnqrt"
_CLASSES = {
    "balanced": _MERGED,
    "byclass": string.digits + string.ascii_uppercase + string.ascii_lowercase,
    "bymerge": _MERGED,
    "digits": string.digits,
    "letters": string.ascii_lowercase,
    "mnist": string.digits,
}


def emnist(
    *,
    split: EmnistSplit = "balanced",
    folder: FilePath | None = None,
    files: Files = "all",
    **dealing: Unpack[Dealing],
) -> Federation:
    """EMNIST: one `split` of its digits and letters, upright, labelled from 0; else as `mnist`.

    `folder` or `$FEDGAUGE_DATA/emnist` may hold NIST's `gzip.zip` or the files inside it.
    """
    check_choice("split", split, _CLASSES)
    check_dealing(dealing)
    pairs, paths = [], []
    for part in parts_of(files):
        names = _file_names(split, part)
        if loose := EMNIST.find(names, folder):
            images, labels = map(read_idx, loose)
            paths += loose
        else:
            paths.append(EMNIST.locate(_ARCHIVE, folder, _what_is_here(folder)))
            images, labels = (_read_member(paths[-1], name) for name in names)
        check_grey_pair(images, labels, names[0])
        if split == "letters":
            if not labels.all():
                raise FedgaugeError(f"{names[1]} has label 0, but EMNIST letters run from 1 to 26")
            labels = labels - 1
        # The files store every image transposed.
        pairs.append((np.ascontiguousarray(images.swapaxes(1, 2)[:, None]), labels))
    return deal_images(f"EMNIST {split}", pairs, _CLASSES[split], paths, files, dealing)


def _file_names(split: str, part: str) -> list[str]:
    return [f"emnist-{split}-{part}-{kind}-ubyte.gz" for kind in ("images-idx3", "labels-idx1")]


def _read_member(archive: Path, name: str) -> Array:
    with reading(archive), zipfile.ZipFile(archive) as opened:
        members = {PurePosixPath(member).name: member for member in opened.namelist()}
        if name not in members:
            raise FedgaugeError(f"{archive} lacks {name}; replace it with NIST's {_ARCHIVE}")
        return parse_idx(opened.read(members[name]), f"{name} in {archive}")


def _what_is_here(folder: FilePath | None) -> str:
    usable = [
        f'split="{split}", files="{part}"'
        for split in _CLASSES
        for part in parts_of("all")
        if EMNIST.find(_file_names(split, part), folder)
    ]
    return f" The files already here allow {' or '.join(usable)}." if usable else ""
