"""The JSON files of the LEAF benchmark (Caldas et al., 2018), with one entry for each user."""

import json
import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from fedgauge.data.federation import Federation, Origin, Task
from fedgauge.data.sources.files import FilePath, checksums_of, read_file
from fedgauge.data.split import Array
from fedgauge.data.splitting.dealing import Dealing, check_dealing
from fedgauge.data.splitting.pooled import deal
from fedgauge.errors import FedgaugeError, check_count

_PICTURE_FILES = (".jpg", ".jpeg", ".png")


@dataclass(frozen=True)
class _User:
    """One user's rows in one file."""

    name: str
    where: str
    x: Array
    y: Array
    is_test: bool

    @property
    def form(self) -> str:
        x, y = self.x, self.y
        inputs = f"{len(x[0])} characters" if x.dtype.kind == "U" else f"shape {x.shape[1:]}"
        targets = "text" if y.dtype.kind == "U" else "numeric"
        return f"inputs of {inputs} and {targets} targets of shape {y.shape[1:]}"


def leaf(
    path: FilePath,
    *,
    input_shape: Sequence[int] | None = None,
    task: Task = "classification",
    **dealing: Unpack[Dealing],
) -> Federation:
    """A LEAF file, a folder of them, or a folder with `train/` and `test/`; users become clients.

    Rows in `test/` stay test rows unless `test_share` asks for a new cut. `input_shape` reshapes
    flat rows, such as FEMNIST's to (1, 28, 28). Strings of one length, as in Shakespeare, become
    character tokens. Other settings are those of `federate`.
    """
    check_dealing(dealing, has_ids=True)
    place = Path(path).expanduser()
    files = _json_files(place)
    listed = [user for file, is_test in files.items() for user in _read_users(file, is_test)]
    users = [user for user in listed if len(user.y)]
    if not users:
        raise FedgaugeError(f"no user in {place} has any rows")
    first, form = users[0], users[0].form
    if odd := next((user for user in users if user.form != form), None):
        raise FedgaugeError(f"{odd.where} has {odd.form}, but {first.where} has {form}")
    x, y = np.concatenate([user.x for user in users]), np.concatenate([user.y for user in users])
    # JSON does not tell 1 from 1.0, so one user's whole numbers would widen everyone's type.
    x = x.astype(np.float32, copy=False) if x.dtype.kind == "f" else x
    sizes = [len(user.y) for user in users]
    ids = np.repeat([user.name for user in users], sizes)
    keeps_test = any(files.values()) and "test_share" not in dealing
    is_test = np.repeat([user.is_test for user in users], sizes) if keeps_test else None

    origin = Origin(f"LEAF {place.name}", checksums=checksums_of(files))
    if empty := {user.name for user in listed} - {user.name for user in users}:
        origin = origin.plus(f"{len(empty):,} users have no rows and were left out.")
    characters: tuple[str, ...] = ()
    if x.dtype.kind == "U":
        x, y, characters, origin = _as_tokens(x, y, origin)
    if input_shape is not None:
        x = _reshaped(x, input_shape)
    return deal(x, y, origin, dealing, ids=ids, task=task, class_names=characters, is_test=is_test)


def _json_files(place: Path) -> dict[Path, bool]:
    """The files to read, and whether each holds test rows."""
    if not place.is_dir():
        return {place: False}
    folders = {place / "train": False, place / "test": True}
    if not (place / "train").is_dir():
        folders = {place: False}
    files = {
        file: is_test
        for folder, is_test in folders.items()
        for file in sorted(folder.glob("[!.]*"))
        if file.name.lower().endswith((".json", ".json.gz"))
    }
    if all(files.values()):
        raise FedgaugeError(f"{next(iter(folders))} holds no .json file")
    return files


def _read_users(file: Path, is_test: bool) -> Iterator[_User]:
    content = read_file(file, _parse_json)
    by_user = content.get("user_data") if isinstance(content, dict) else None
    if not isinstance(by_user, dict):
        raise FedgaugeError(f'{file} is not a LEAF file: it needs an object "user_data"')
    declared = _declared_sizes(content, file)
    if absent := [name for name in declared if name not in by_user]:
        raise FedgaugeError(f'{file} lists user {absent[0]!r}, but "user_data" lacks that user')
    for name, own in by_user.items():
        where = f"user {name!r} in {file}"
        if not isinstance(own, dict) or not all(isinstance(own.get(key), list) for key in "xy"):
            raise FedgaugeError(f'{where} needs the lists "x" and "y"')
        rows = len(own["x"])
        if len(own["y"]) != rows:
            raise FedgaugeError(f"{where} has {rows:,} inputs but {len(own['y']):,} targets")
        if (size := declared.get(name)) not in (None, rows):
            raise FedgaugeError(f'{where} has {rows} rows, but "num_samples" says {size!r}')
        x, y = _as_array(own["x"], f'"x" of {where}'), _as_array(own["y"], f'"y" of {where}')
        if x.dtype.kind == "U" and not _are_characters(x):
            raise FedgaugeError(
                f"the inputs of {where} are text, such as {str(x.flat[0])[:40]!r}; they must be "
                "numbers or character strings of one length, so convert them first"
            )
        yield _User(name, where, x.astype(np.float32) if x.dtype.kind == "f" else x, y, is_test)


def _parse_json(content: bytes, file: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        for spelling, value in pairs:
            if (key := _name(spelling)) in seen:
                raise FedgaugeError(f"{file} has the key {key!r} twice; merge the two entries")
            seen[key] = value
        return seen

    try:
        # From bytes, `json` detects UTF-16 and byte-order marks itself.
        return json.loads(content, object_pairs_hook=without_repeats)
    except UnicodeDecodeError as error:
        raise FedgaugeError(f"{file} is not Unicode ({error}); save it as UTF-8") from error
    except (json.JSONDecodeError, RecursionError) as error:
        raise FedgaugeError(f"{file} is not valid JSON: {error}") from error


def _name(key: object) -> str:
    """Composed and decomposed accents spell the same user."""
    return unicodedata.normalize("NFC", str(key))


def _declared_sizes(content: dict[str, Any], file: Path) -> dict[str, Any]:
    users, sizes = content.get("users", []), content.get("num_samples")
    if isinstance(users, list) and (sizes is None or not users):
        return dict.fromkeys(map(_name, users))
    if not (isinstance(users, list) and isinstance(sizes, list) and len(sizes) == len(users)):
        raise FedgaugeError(f'in {file}, "users" and "num_samples" must be lists of one length')
    return dict(zip(map(_name, users), sizes, strict=True))


def _as_array(values: list[Any], what: str) -> Array:
    try:
        array = np.array(values)
    except ValueError:
        raise FedgaugeError(f"the rows of {what} differ in length; pad them to one") from None
    if array.dtype == object or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise FedgaugeError(f"{what} has a missing value, or one that is not a number or text")
    if array.dtype.kind == "U":
        cells = np.array(values, dtype=object).flat
        if not all(isinstance(cell, str) for cell in cells):
            raise FedgaugeError(f"{what} mixes numbers and text; write numbers without quotes")
    return array


def _are_characters(x: Array) -> bool:
    return x.ndim == 1 and not x[0].lower().endswith(_PICTURE_FILES) and len(set(map(len, x))) == 1


def _as_tokens(x: Array, y: Array, origin: Origin) -> tuple[Array, Array, tuple[str, ...], Origin]:
    """Number the characters. Targets that are single characters share the numbering."""
    codes = x.view(np.uint32).reshape(len(x), -1)
    next_characters = y.view(np.uint32) if y.dtype == np.dtype("U1") else None
    alphabet = np.unique(codes)
    if next_characters is not None:
        alphabet = np.union1d(alphabet, next_characters)
        y = np.searchsorted(alphabet, next_characters).reshape(y.shape)
    note = f"Inputs are tokens for {len(alphabet)} characters, in Unicode order."
    warning = "If the text windows overlap, rows held out at random repeat training text."
    origin = origin.plus(note, warnings=[warning])
    characters = () if next_characters is None else tuple(map(chr, alphabet))
    return np.searchsorted(alphabet, codes), y, characters, origin


def _reshaped(x: Array, shape: Sequence[int]) -> Array:
    for length in shape:
        check_count("each length in input_shape", length)
    if math.prod(shape) != x[0].size:
        raise FedgaugeError(
            f"input_shape {tuple(shape)} holds {math.prod(shape):,} values, "
            f"but a row has {x[0].size:,}"
        )
    return x.reshape(len(x), *shape)
