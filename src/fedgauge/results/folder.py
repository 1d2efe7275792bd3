"""Claims a result folder: one writer at a time, and nothing of anyone's overwritten."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedgauge._files import FORMAT, check_format, write_atomically, writing
from fedgauge.errors import FedgaugeError
from fedgauge.execution.store import TrialStore

FINDINGS = "findings"
# The summary is the first to be moved away, so that a folder which has one is complete.
OUTPUTS = (
    *("summary.json", "report.html", "study.toml", "advised.toml"),
    *("tables", "figures", "models", FINDINGS),
)
_MARKER = ".fedgauge"


class ResultFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.trials = TrialStore(path / "trials")

    def make_room(self, summary: Mapping[str, Any]) -> Path | None:
        """Move the outputs of a different result out of the way, and say where to."""
        text = json.dumps({**summary, "command": None}, sort_keys=True)
        identity = hashlib.sha256(text.encode()).hexdigest()
        marks = _read_marks(self.path)
        present = [name for name in OUTPUTS if (self.path / name).exists()]
        kept = None
        if present and marks.get("result") != identity:
            free = (n for n in count(1) if not (self.path / "earlier" / str(n)).exists())
            # Noted first, so that a move that is cut short goes on into the same place.
            number = marks["moving"] if type(marks.get("moving")) is int else next(free)
            _write_marks(self.path, moving=number)
            kept = self.path / "earlier" / str(number)
            with writing(kept):
                kept.mkdir(parents=True, exist_ok=True)
                for name in present:
                    (self.path / name).rename(kept / name)
        _write_marks(self.path, result=identity)
        return kept


def _read_marks(folder: Path) -> dict[str, Any]:
    """If they are damaged, the outputs count as another result's, and so are kept."""
    try:
        marks = json.loads((folder / _MARKER).read_bytes())
        found = int(marks["format"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}
    check_format(found, folder / _MARKER)
    return dict(marks)


def _write_marks(folder: Path, **marks: Any) -> None:
    write_atomically(folder / _MARKER, json.dumps({"format": FORMAT, **marks}))


@contextmanager
def claim(path: Path) -> Iterator[ResultFolder]:
    marker = path / _MARKER
    if path.exists() and not path.is_dir():
        raise FedgaugeError(f"{path} is a file; results need a folder")
    if not marker.exists():
        for name in (*OUTPUTS, "trials"):
            if (path / name).exists():
                raise FedgaugeError(
                    f"{path} already holds {name}, which fedgauge did not write there; "
                    "choose another folder for the results"
                )
    lock = FileLock(path / f"{_MARKER}.lock", blocking=False)
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise FedgaugeError(
                f"another fedgauge is writing to {path}; wait for it, or choose another folder"
            ) from None
    try:
        if not _read_marks(path):
            _write_marks(path)
        yield ResultFolder(path)
    finally:
        lock.release()
