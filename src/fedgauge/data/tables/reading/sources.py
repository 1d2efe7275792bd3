"""Opens a file, a folder or a DataFrame as one sheet."""

import gzip
import hashlib
import io
import os
import zlib
from collections import Counter
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from fedgauge.data.tables import limits
from fedgauge.data.tables.findings import Findings, listed
from fedgauge.data.tables.options import Dialect
from fedgauge.data.tables.reading.decoding import find_encoding
from fedgauge.data.tables.reading.delimited import read_delimited
from fedgauge.data.tables.reading.frames import read_frame, read_parquet
from fedgauge.data.tables.reading.header import Expected, find_table
from fedgauge.data.tables.reading.sheet import File, Sheet, stack
from fedgauge.data.tables.reading.text import clean, natural_order
from fedgauge.data.tables.reading.workbook import read_workbook
from fedgauge.errors import FedgaugeError

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"

_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".parquet", ".pq", ".xlsx", ".xlsm")
_SPREADSHEETS = (".xls", ".ods")
_PROSE = ("readme", "license", "licence")


def source_name(source: Source) -> str:
    return "DataFrame" if isinstance(source, pd.DataFrame) else Path(source).absolute().name


def is_folder(source: Source) -> bool:
    return not isinstance(source, pd.DataFrame) and Path(source).expanduser().is_dir()


def read_sheet(source: Source, expected: Expected, dialect: Dialect, findings: Findings) -> Sheet:
    if isinstance(source, pd.DataFrame):
        sheet = read_frame(source, File("the DataFrame"))
    elif not isinstance(source, str | os.PathLike):
        raise FedgaugeError(f"a table is a path or a pandas DataFrame, not {type(source).__name__}")
    else:
        path = Path(source).expanduser()
        try:
            read = _read_folder if path.is_dir() else _read_file
            sheet = read(path, expected, dialect, findings)
        except OSError as error:
            raise FedgaugeError(
                f"cannot read {error.filename or path}: {error.strerror or error}; check the path"
            ) from error
    if not len(sheet) or not sheet.columns:
        raise FedgaugeError(f"{source_name(source)} has no rows of data; export it again")
    return sheet


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _read_folder(folder: Path, expected: Expected, dialect: Dialect, findings: Findings) -> Sheet:
    visible = [path for path in folder.iterdir() if not path.name.startswith((".", "~$"))]
    paths, skipped = [], []
    for path in sorted(visible, key=lambda path: natural_order(path.name)):
        # Unsupported spreadsheets are opened, to be refused: skipping one would lose a client.
        tabular = _uncompressed(path).suffix.lower() in _SUFFIXES + _SPREADSHEETS
        if tabular and path.is_file() and path.stem.lower() not in _PROSE:
            paths.append(path)
        else:
            skipped.append(path.name)
    if not paths:
        raise FedgaugeError(f"{folder} holds no table; name its files {', '.join(_SUFFIXES)}")
    if skipped:
        findings.notes.append(f"not read as tables: {listed(skipped)}")
    stems = Counter(_uncompressed(path).stem for path in paths)
    if twins := [path.name for path in paths if stems[_uncompressed(path).stem] > 1]:
        raise FedgaugeError(f"{listed(twins)} in {folder} share a name; keep one file per client")
    limits.check_bytes(folder.name, sum(path.stat().st_size for path in paths))
    sheets = [_read_file(path, expected, dialect, findings) for path in paths]
    if empty := [sheet.files[0].name for sheet in sheets if not len(sheet)]:
        findings.warnings.append(f"no rows of data in {listed(empty)}")
    return stack([sheet for sheet in sheets if len(sheet)] or sheets, folder.name, findings)


def _read_file(path: Path, expected: Expected, dialect: Dialect, findings: Findings) -> Sheet:
    name, client = path.name, clean(_uncompressed(path).stem)
    limits.check_bytes(name, path.stat().st_size)
    data = path.read_bytes()
    findings.checksums[name] = hashlib.sha256(data).hexdigest()
    # Contents decide the format, since exports are often named wrongly.
    if data.startswith(b"\x1f\x8b"):
        data = _decompress(data, name)
    if data.startswith(b"PAR1") and b"\x15" in data[4:8]:
        return read_parquet(data, File(name, client=client))
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise FedgaugeError(
            f"{name} is an old or password-protected Excel file; save it as plain xlsx or CSV"
        )
    if data.startswith(b"PK\x03\x04"):
        raw, separator = read_workbook(data, name, dialect.sheet, expected.keys, findings), None
    else:
        encoding = find_encoding(data, name, dialect.encoding, findings)
        raw, separator = read_delimited(data, encoding, name, expected.keys)
    del data
    return find_table(raw, File(name, separator, client=client), expected, findings)


def _decompress(data: bytes, name: str) -> bytes:
    plain = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(data)) as stream:
            while block := stream.read(1 << 24):
                plain.write(block)
                limits.check_bytes(name, plain.tell())
    except (OSError, EOFError, zlib.error) as error:
        raise FedgaugeError(f"{name} is damaged or cut off ({error}); copy it again") from error
    return plain.getvalue()
