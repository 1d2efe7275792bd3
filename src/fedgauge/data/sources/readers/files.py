"""What all file readers share: clear errors for unreadable files, and checksums."""

import gzip
import hashlib
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from fedgauge.errors import FedgaugeError

FilePath = str | PathLike[str]

_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, tarfile.TarError)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read or unpack `path` into a message that names it."""
    try:
        yield
    except _DAMAGE as error:
        fault = "a web page, not data" if is_web_page(path) else "damaged or cut off"
        raise FedgaugeError(f"{path} is {fault}; replace it with a complete copy") from error
    except OSError as error:
        raise FedgaugeError(f"cannot read {path}: {error.strerror or error}") from error


def is_web_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(512).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def unzipped(content: bytes) -> bytes:
    """Goes by content, since browsers unpack `.gz` files and keep the name."""
    return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums_of(paths: Iterable[Path]) -> dict[str, str]:
    """By file name, with the folder's name in front where two files share one."""
    files = list(dict.fromkeys(paths))
    distinct = len({path.name for path in files}) == len(files)
    return {p.name if distinct else f"{p.parent.name}/{p.name}": sha256_of(p) for p in files}
