"""Reads files with clear errors, and finds or downloads those of published data sets."""

import gzip
import hashlib
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TypeVar

from fedgauge.data.split import Array
from fedgauge.errors import FedgaugeError

FilePath = str | os.PathLike[str]
Parsed = TypeVar("Parsed")

_DAMAGE = (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, tarfile.TarError)
_TIMEOUT_SECONDS = 30


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read or unpack `path` into a message that names it."""
    try:
        yield
    except _DAMAGE as error:
        raise FedgaugeError(f"{path} is {fault_of(path)}; replace it with a whole copy") from error
    except OSError as error:
        cause = error.strerror or error
        raise FedgaugeError(f"cannot read {error.filename or path}: {cause}") from error


def fault_of(unreadable: Path) -> str:
    with unreadable.open("rb") as file:
        is_page = file.read(512).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")
    return "a web page, not data" if is_page else "damaged or cut off"


def read_file(path: Path, parse: Callable[[bytes, str], Parsed]) -> Parsed:
    """`parse` takes the file's unzipped content, and its name for messages."""
    with reading(path):
        return parse(unzipped(path.read_bytes()), str(path))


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


@dataclass(frozen=True)
class Hosted:
    """A published data set: its folder's name, its address, and each file's SHA-256."""

    name: str
    address: str
    sha256: Mapping[str, str]
    unpacked: str = "raw"
    """The folder that unpacking it leaves, or in which torchvision keeps it."""
    archive: str | None = None
    """The one file that is published, if the others come inside it."""

    def read(
        self,
        files: Sequence[str],
        folder: FilePath | None,
        parse: Callable[[bytes, str], Array],
        hint: str = "",
    ) -> tuple[list[Array], list[Path]]:
        """Each file as by `read_file`, and the paths read. A failed download shows `hint`."""
        if self.archive is None or self.has(files, folder):
            paths = [self._locate(file, folder, hint) for file in files]
            return [read_file(path, parse) for path in paths], paths
        archive = self._locate(self.archive, folder, hint)
        with reading(archive):
            found = {
                name: parse(unzipped(content), f"{name} in {archive}")
                for name, content in _members(archive, files)
            }
        if missing := [file for file in files if file not in found]:
            raise FedgaugeError(f"{archive} lacks {missing[0]}; fetch it again from {self.address}")
        return [found[file] for file in files], [archive]

    def has(self, files: Sequence[str], folder: FilePath | None) -> bool:
        return all(_find(file, self._local_folders(folder)) for file in files)

    def _local_folders(self, folder: FilePath | None) -> list[Path]:
        """Where the user's own copy may be. The first is the place to recommend."""
        if folder is not None:
            named = Path(folder).expanduser()
            if not named.is_dir():
                raise FedgaugeError(f"folder {str(named)!r} does not exist or is not a folder")
            places = [named, named / self.name]
        else:
            # Not the root itself: MNIST and Fashion-MNIST have the same file names.
            root = os.environ.get("FEDGAUGE_DATA")
            places = [Path(root).expanduser() / self.name] if root else []
        return [*places, *(place / self.unpacked for place in places)]

    def _locate(self, file: str, folder: FilePath | None, hint: str) -> Path:
        """The user's own copy of `file`, else a verified download.

        Own copies are not held to the checksum, since packagers recompress the same data.
        """
        folders = self._local_folders(folder)
        if own := _find(file, folders):
            return own
        import pooch

        cache = Path(os.environ.get("FEDGAUGE_CACHE") or pooch.os_cache("fedgauge")).expanduser()
        cached = cache / self.name / file
        mirror = os.environ.get("FEDGAUGE_MIRROR")
        address = f"{mirror.rstrip('/')}/{self.name}/{file}" if mirror else self.address + file
        try:
            fetch = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
            checksum = f"sha256:{self.sha256[file]}"
            pooch.retrieve(address, checksum, file, cached.parent, downloader=fetch)
        except (OSError, ValueError) as error:
            place = folders[0] if folders else cached.parent
            is_spoilt = cached.is_file() and sha256_of(cached) != self.sha256[file]
            fault = f"the cached {cached} is {fault_of(cached)}, and fedgauge " if is_spoilt else ""
            raise FedgaugeError(
                f"{fault}cannot download {address}: {_cause(error)}. Fetch "
                f"{self.address}{file} elsewhere and put it at {place / file}, or set folder to "
                f"where it is.{hint}"
            ) from error
        return cached


def _find(file: str, folders: Sequence[Path]) -> Path | None:
    """Unpacking on Windows leaves `images.idx3-ubyte`, and some copies give each file a folder."""
    stems = [file, file.removesuffix(".gz")]
    names = [*stems, *(stem.replace("-idx", ".idx") for stem in stems)]
    paths = (place / name for f in folders for place in (f, f / stems[1]) for name in names)
    return next((path for path in paths if path.is_file()), None)


def _members(archive: Path, names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """The archive's files of these names, in whichever of its folders."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for path in zipped.namelist():
                if (name := PurePosixPath(path).name) in names:
                    yield name, zipped.read(path)
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            name = PurePosixPath(member.name).name
            if name in names and member.isfile() and (file := tarred.extractfile(member)):
                yield name, file.read()


def _cause(error: Exception) -> str:
    if not isinstance(error, OSError):
        return "what arrived fails its checksum (an error page, or a cut-off file)"
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    if error.strerror:
        return f"{error.strerror} ({error.filename})"
    return f"the connection failed or broke off ({type(error).__name__})"
