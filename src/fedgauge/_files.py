"""Writing files whole, and the format number that everything stored carries."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedgauge.errors import FedgaugeError

FORMAT = 1


def check_format(found: object, path: Path) -> None:
    if not isinstance(found, int):
        raise FedgaugeError(f"{path} is damaged or is not fedgauge's: it names no format")
    if found > FORMAT:
        raise FedgaugeError(
            f"{path} has format {found}, but this fedgauge reads up to {FORMAT}; upgrade fedgauge"
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FedgaugeError(
            f"cannot write {path}: {error.strerror or error}. Finished trials are kept; "
            "repeat the command once that is mended"
        ) from error


def write_atomically(path: Path, content: bytes | str, *, is_cheap: bool = False) -> None:
    """A reader, or a crash, sees the old file or the new one and never a part.

    What `is_cheap` to make again does not wait for the disk, so a power cut can damage it.
    """
    unfinished = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with unfinished.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                if not is_cheap:
                    file.flush()
                    os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise FedgaugeError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise FedgaugeError(f"{path} is damaged: {error}") from error
    check_format(content.get("format") if isinstance(content, dict) else None, path)
    return dict(content)


def as_json(content: object) -> str:
    """Plain ASCII, so that it passes through any console."""
    return json.dumps(content, indent=2) + "\n"


def folder_names(sites: Sequence[str]) -> dict[str, str]:
    """Names that need no quoting in a shell, and differ also where letter case does not count."""
    names: dict[str, str] = {}
    for name in sites:
        safe = stem = re.sub(r"\.*[^\w.]\W*", "-", name)[:50].strip(".-") or "site"
        number = 1
        while safe.casefold() in map(str.casefold, names.values()):
            number += 1
            safe = f"{stem}-{number}"
        names[name] = safe
    return names
