"""Trials and their checkpoints on disk, each file named by a hash of settings, code and data."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fedgauge._files import FORMAT, check_format, write_atomically, writing
from fedgauge.data.split import Array
from fedgauge.errors import FedgaugeError
from fedgauge.execution.trial import Trial
from fedgauge.learners.learner import ModelScore, Outcome
from fedgauge.scoring.predictions import Withheld
from fedgauge.training.checkpoint import Checkpointer
from fedgauge.training.checkpoint_format import Packed, pack, unpack
from fedgauge.training.loop import Runtime

CHECKPOINT_SECONDS = 30.0
Report = Callable[[str], None]


class TrialStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self.checkpoint_seconds = CHECKPOINT_SECONDS

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.safetensors"

    def put(self, key: str, outcome: Outcome) -> None:
        _write(self._path(key), pack(outcome), is_cheap=outcome.seconds < 1)
        with writing(self._folder):
            self._path(f"{key}.checkpoint").unlink(missing_ok=True)

    def get(self, key: str, report: Report) -> Outcome | None:
        found = _read(self._path(key), report)
        return unpack(found, torch.device("cpu"), Outcome, ModelScore, Withheld) if found else None

    def put_checkpoint(self, key: str, checkpoint: Packed) -> None:
        _write(self._path(f"{key}.checkpoint"), checkpoint)

    def get_checkpoint(self, key: str, report: Report) -> Packed | None:
        return _read(self._path(f"{key}.checkpoint"), report)


def run_and_store(
    trial: Trial, key: str, store: TrialStore | None, report: Report, runtime: Runtime
) -> Outcome:
    """From the trial's checkpoint if it has one, saving another now and then."""
    if store is None:
        return trial.run(runtime)
    save, saved = partial(store.put_checkpoint, key), store.get_checkpoint(key, report)
    checkpointer = Checkpointer(save, store.checkpoint_seconds, saved)
    outcome = trial.run(replace(runtime, checkpointer=checkpointer))
    store.put(key, outcome)
    return outcome


def _write(path: Path, content: Packed, *, is_cheap: bool = False) -> None:
    text = json.dumps(content.facts)
    checksum = _checksum(path, text, content.arrays)
    header = {"format": str(FORMAT), "facts": text, "checksum": checksum}
    write_atomically(path, save(content.arrays, header), is_cheap=is_cheap)


def _read(path: Path, report: Report) -> Packed | None:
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
