"""MNIST and Fashion-MNIST, which share a layout."""

import string
from collections.abc import Sequence
from typing import Unpack

from fedgauge.data.federation import Federation
from fedgauge.data.sources.images.download import Hosted
from fedgauge.data.sources.images.published import Files, check_grey_pair, deal_images, parts_of
from fedgauge.data.sources.readers.files import FilePath
from fedgauge.data.sources.readers.idx import read_idx
from fedgauge.data.splitting.dealing import Dealing, check_dealing

_FILES = {
    "train": ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
    "test": ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"),
}

MNIST = Hosted(
    "mnist",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    {
        _FILES["train"][0]: "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        _FILES["train"][1]: "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        _FILES["test"][0]: "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        _FILES["test"][1]: "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    },
)
FASHION_MNIST = Hosted(
    "fashion-mnist",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    {
        _FILES["train"][0]: "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        _FILES["train"][1]: "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        _FILES["test"][0]: "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        _FILES["test"][1]: "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    },
)
_GARMENTS = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def mnist(
    *, folder: FilePath | None = None, files: Files = "all", **dealing: Unpack[Dealing]
) -> Federation:
    """MNIST: 70,000 digits of shape (1, 28, 28), scaled to 0..1 and dealt as by `federate`.

    Read from `folder` or `$FEDGAUGE_DATA/mnist`, else downloaded. `files` picks the published
    "train" or "test" files alone; with "published", clients train on the former and share out the
    latter at random as their test rows.
    """
    return _load("MNIST", MNIST, string.digits, folder, files, dealing)


def fashion_mnist(
    *, folder: FilePath | None = None, files: Files = "all", **dealing: Unpack[Dealing]
) -> Federation:
    """Fashion-MNIST: 70,000 pictures of ten kinds of garment, of shape (1, 28, 28).

    Read from `folder` or `$FEDGAUGE_DATA/fashion-mnist`, else downloaded. Otherwise as `mnist`.
    """
    return _load("Fashion-MNIST", FASHION_MNIST, _GARMENTS, folder, files, dealing)


def _load(
    title: str,
    hosted: Hosted,
    class_names: Sequence[str],
    folder: FilePath | None,
    files: Files,
    dealing: Dealing,
) -> Federation:
    check_dealing(dealing)
    pairs, paths = [], []
    for part in parts_of(files):
        own = [hosted.locate(file, folder) for file in _FILES[part]]
        images, labels = map(read_idx, own)
        check_grey_pair(images, labels, str(own[0]))
        pairs.append((images[:, None], labels))
        paths += own
    return deal_images(title, pairs, class_names, paths, files, dealing)
