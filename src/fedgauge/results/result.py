"""A finished comparison, as users get it back and as it lies in a result folder."""

import io
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w
from torch import nn

from fedgauge._files import read_json, write_atomically
from fedgauge.data.tables.options import Dialect, dialect_of
from fedgauge.errors import FedgaugeError, FedgaugeWarning, check_choice
from fedgauge.report.comparison import render_fragment, write_report
from fedgauge.results.model_files import SavedModels
from fedgauge.results.prediction import predict_table
from fedgauge.verdict.tables import TABLES


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    summary: Mapping[str, Any]
    """The content of `summary.json`."""
    tables: Mapping[str, pd.DataFrame]
    """"algorithms", "gains", "rounds", "clients" and "tuning"."""
    folder: Path | None = None
    _models: SavedModels | None = None

    @property
    def verdict(self) -> str:
        return str(self.summary["verdict"])

    @property
    def recommended(self) -> str | None:
        recommended: str | None = self.summary["recommended"]
        return recommended

    @cached_property
    def _saved(self) -> SavedModels:
        if self._models is None and self.folder is None:
            raise FedgaugeError("this result holds no models; see its warnings, and save_models")
        return self._models or SavedModels.read((self.folder or Path()) / "models")

    def personal_model(self, client: str, model: nn.Module | None = None) -> nn.Module:
        """What the verdict advises for this client, refitted on all rows.

        If the model was your own, pass an instance of it; a copy gets the weights.
        """
        return self._saved.personal_model(str(client), model)

    def global_model(self, model: nn.Module | None = None) -> nn.Module:
        """The best global model, refitted on all rows. It serves unknown clients."""
        return self._saved.global_model(model)

    def predict(self, table: Any, model: nn.Module | None = None, **options: Any) -> pd.DataFrame:
        """As `fedgauge predict`. `options` say how the table is written, such as `decimal=","`."""
        for name in options:
            check_choice("option", name, (field.name for field in fields(Dialect)))
        predictions, cautions = predict_table(self._saved, table, dialect_of(options), model)
        for caution in cautions:
            warnings.warn(caution, FedgaugeWarning, stacklevel=2)
        return predictions

    def _write_report(self, folder: Path) -> None:
        write_report(self.summary, self.tables, folder)

    def __repr__(self) -> str:
        return " ".join(self.summary["explanation"])

    def _repr_html_(self) -> str:
        return render_fragment(self.summary, self.tables)


def write_result(result: Result, folder: Path) -> None:
    # The CSV copies guard text against spreadsheets, so these exact ones are what is read back.
    for name, table in result.tables.items():
        content = io.BytesIO()
        table.to_parquet(content, index=False)
        write_atomically(folder / "tables" / f"{name}.parquet", content.getvalue())
    if result._models:
        result._models.write(folder / "models")
    if "study" in result.summary:
        write_atomically(folder / "study.toml", tomli_w.dumps(result.summary["study"]))
    result._write_report(folder)
    # Last, so that a folder with a summary is complete.
    write_atomically(folder / "summary.json", json.dumps(result.summary, indent=2) + "\n")


def read_result(folder: Path) -> Result:
    if not (folder / "summary.json").is_file():
        raise FedgaugeError(
            f"{folder} holds no summary.json; if its study was interrupted, repeat the command"
        )
    summary, tables = read_json(folder / "summary.json"), {}
    findings = "points" if "sweep" in summary else "algorithms"
    if missing := [key for key in ("verdict", "explanation", findings) if key not in summary]:
        raise FedgaugeError(f"{folder / 'summary.json'} is damaged: it lacks {missing[0]!r}")
    for name in TABLES:
        path = folder / "tables" / f"{name}.parquet"
        try:
            tables[name] = pd.read_parquet(path)
        except (OSError, ValueError) as error:
            raise FedgaugeError(
                f"{path} is missing or damaged; repeat the command that made the folder"
            ) from error
    return Result(summary, tables, folder)
