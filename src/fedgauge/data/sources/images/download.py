"""Finds a data set's files on this machine, or downloads them against their checksums."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedgauge.data.sources.readers.files import FilePath, is_web_page, sha256_of
from fedgauge.errors import FedgaugeError

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Hosted:
    """A published data set: its folder's name, its address, and each file's SHA-256."""

    name: str
    address: str
    sha256: Mapping[str, str]
    unpacked: str = "raw"
    """The folder that unpacking it leaves, or in which torchvision keeps it."""

    def local_folders(self, folder: FilePath | None) -> list[Path]:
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

    def find(self, files: Sequence[str], folder: FilePath | None) -> list[Path]:
        """The user's own copies if all of them are there, else none."""
        paths = [path for file in files if (path := _find(file, self.local_folders(folder)))]
        return paths if len(paths) == len(files) else []

    def locate(self, file: str, folder: FilePath | None, hint: str = "") -> Path:
        """The user's own copy of `file`, else a verified download.

        Own copies are not held to the checksum, since packagers recompress the same data.
        """
        folders = self.local_folders(folder)
        return _find(file, folders) or self._download(file, folders, hint)

    def _download(self, file: str, folders: Sequence[Path], hint: str) -> Path:
        import pooch

        cache = Path(os.environ.get("FEDGAUGE_CACHE") or pooch.os_cache("fedgauge")).expanduser()
        cached = cache / self.name / file
        mirror = os.environ.get("FEDGAUGE_MIRROR")
        address = f"{mirror.rstrip('/')}/{self.name}/{file}" if mirror else self.address + file
        try:
            pooch.retrieve(
                address,
                f"sha256:{self.sha256[file]}",
                fname=file,
                path=cached.parent,
                downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS),
            )
        except (OSError, ValueError) as error:
            place = folders[0] if folders else cached.parent
            raise FedgaugeError(
                f"{self._fault_of(cached)}cannot download {address}: {_cause(error)}. Fetch "
                f"{self.address}{file} elsewhere and put it at {place / file}, or set folder to "
                f"where it is.{hint}"
            ) from error
        return cached

    def _fault_of(self, cached: Path) -> str:
        if not cached.is_file() or sha256_of(cached) == self.sha256[cached.name]:
            return ""
        fault = "is a web page, not data" if is_web_page(cached) else "is damaged or cut off"
        return f"the cached {cached} {fault}, and fedgauge "


def _find(file: str, folders: Sequence[Path]) -> Path | None:
    """Unpacking on Windows leaves `images.idx3-ubyte`, and some copies give each file a folder."""
    stems = [file, file.removesuffix(".gz")]
    names = [*stems, *(stem.replace("-idx", ".idx") for stem in stems)]
    paths = (place / name for f in folders for place in (f, f / stems[1]) for name in names)
    return next((path for path in paths if path.is_file()), None)


def _cause(error: Exception) -> str:
    if not isinstance(error, OSError):
        return "what arrived fails its checksum (an error page, or a cut-off file)"
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    if error.strerror:
        return f"{error.strerror} ({error.filename})"
    return f"the connection failed or broke off ({type(error).__name__})"
