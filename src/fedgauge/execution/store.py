"""Trials and their checkpoints on disk, each file named by a hash of settings, code and data."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fedgauge._files import FORMAT, check_format, write_atomically, writing
from fedgauge.data.split import Array
from fedgauge.errors import FedgaugeError
from fedgauge.execution.trial import Checkpoint, TrialResult
from fedgauge.scoring.predictions import Predictions
from fedgauge.training.checkpoint_format import Packed


class TrialStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.safetensors"

    def _checkpoint_path(self, key: str) -> Path:
        return self._folder / f"{key}.checkpoint.safetensors"

    def put(self, key: str, result: TrialResult) -> None:
        _write(self._path(key), Packed(*_flatten(result)))
        with writing(self._folder):
            self._checkpoint_path(key).unlink(missing_ok=True)

    def get(self, key: str, report: Callable[[str], None]) -> TrialResult | None:
        found = _read(self._path(key), report)
        return _restore(found.facts, found.arrays) if found else None

    def put_checkpoint(self, key: str, checkpoint: Packed) -> None:
        _write(self._checkpoint_path(key), checkpoint)

    def get_checkpoint(self, key: str, report: Callable[[str], None]) -> Packed | None:
        return _read(self._checkpoint_path(key), report)


def _write(path: Path, content: Packed) -> None:
    text = json.dumps(content.facts)
    checksum = _checksum(path, text, content.arrays)
    header = {"format": str(FORMAT), "facts": text, "checksum": checksum}
    write_atomically(path, save(content.arrays, header))


def _read(path: Path, report: Callable[[str], None]) -> Packed | None:
    if not path.exists():
        return None
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata()
            check_format(int(header["format"]), path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["checksum"] == _checksum(path, header["facts"], arrays):
            return Packed(json.loads(header["facts"]), arrays)
    except FedgaugeError:
        raise
    except (SafetensorError, OSError, KeyError, TypeError, ValueError):
        pass
    report(f"{path} is damaged, so that trial runs again.")
    return None


def _checksum(path: Path, text: str, arrays: Mapping[str, Array]) -> str:
    """It covers the file's name, so one trial's file cannot pass for another's."""
    total = hashlib.sha256(f"{path.name}{text}".encode())
    for name, array in sorted(arrays.items()):
        total.update(f"{name}{array.dtype}{array.shape}".encode())
        total.update(array.tobytes())
    return total.hexdigest()


def _flatten(result: TrialResult) -> tuple[dict[str, Any], dict[str, Array]]:
    facts = dict(vars(result))
    arrays: dict[str, Array] = {}
    for table in ("by_round", "by_client"):
        arrays |= {f"{table}.{name}": column for name, column in facts[table].items()}
        facts[table] = list(facts[table])
    facts["checkpoints"] = {}
    for model, checkpoint in result.checkpoints.items():
        facts["checkpoints"][model] = vars(checkpoint) | {"test": None}
        if test := checkpoint.test:
            arrays |= {f"{model}.{name}": getattr(test, name) for name in _PREDICTION_ARRAYS}
    return facts, {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def _restore(facts: dict[str, Any], arrays: Mapping[str, Array]) -> TrialResult:
    for table in ("by_round", "by_client"):
        facts[table] = {name: arrays[f"{table}.{name}"] for name in facts[table]}
    for model, checkpoint in facts["checkpoints"].items():
        if f"{model}.outputs" in arrays:
            checkpoint["test"] = Predictions(*(arrays[f"{model}.{n}"] for n in _PREDICTION_ARRAYS))
        facts["checkpoints"][model] = Checkpoint(**checkpoint)
    return TrialResult(**facts)


_PREDICTION_ARRAYS = ("outputs", "targets", "sizes")
