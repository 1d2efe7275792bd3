"""A finished comparison, as users get it back and as it lies in a result folder."""

import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w
from torch import nn

from fedgauge._files import as_json, read_json, write_atomically
from fedgauge.data.tables.options import Dialect, dialect_of
from fedgauge.errors import FedgaugeError, FedgaugeWarning, check_choice
from fedgauge.report.exports import Files, write_files
from fedgauge.report.on_demand import Draw, draw_report
from fedgauge.results.model_files import SavedModels
from fedgauge.results.prediction import predict_table
from fedgauge.results.summary_format import check_summary
from fedgauge.verdict.tables import TABLES


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A finished comparison, as `compare`, `run_study` and `load` return it.

    Printing it gives the verdict in words; in a notebook it shows the gains and scores too. A
    sweep's summary lists a comparison for each point, and its tables have the keys as columns.

    Example:
        >>> result = fg.compare("visits.csv", client="site", target="outcome", out="visits")
        >>> result.verdict
        'federate'
        >>> result.tables["gains"]  # who is helped, and who is harmed
        >>> result.predict("new_visits.csv")

    Attributes:
        summary: The verdict and the figures behind it: the content of `summary.json`.
        tables: DataFrames by name. "algorithms" has a row for each algorithm, "gains" one for each
            client under each algorithm, "rounds" one for each evaluated round, "clients" one for
            each client in those rounds, and "tuning" one for each trial. From `compare`, "held_out"
            has one for each tested row, with what both sides of the verdict predicted for it.
            "new_clients", "calibration" and "coefficients" are there if they were measured.
        folder: Where the result is saved, or None if it is held only in memory.
    """

    summary: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame]
    folder: Path | None = None
    _models: SavedModels | None = None
    _advised_study: str | None = None

    @property
    def verdict(self) -> str:
        """One of "train_alone", "federate", "federate_and_personalize" and "too_close".

        It rests on the interval of the gain over training alone, on rows that chose nothing. A
        sweep whose points disagree has "varies".
        """
        return str(self.summary["verdict"])

    @property
    def recommended(self) -> str | None:
        """The label of the algorithm that validation rows rank first; "separate" is training alone.

        None if every algorithm diverged, or if a sweep's points disagree.
        """
        recommended: str | None = self.summary["recommended"]
        return recommended

    @cached_property
    def _saved(self) -> SavedModels:
        if "sweep" in self.summary:
            raise FedgaugeError(
                "a sweep keeps no models; "
                "run one of its points, by setting each swept key to a value"
            )
        if self._models is None and self.folder is None:
            raise FedgaugeError("this result holds no models; see its warnings, and save_models")
        return self._models or SavedModels.read((self.folder or Path()) / "models")

    def personal_model(self, client: str, model: nn.Module | None = None) -> nn.Module:
        """The model that the verdict advises for one client, refitted on all rows.

        Args:
            client: The client's name.
            model: If the model was your own, an instance of it. A copy gets the weights.

        Raises:
            FedgaugeError: If the client is unknown, or no models were kept, as in a sweep.
        """
        return self._saved.personal_model(str(client), model)

    def global_model(self, model: nn.Module | None = None) -> nn.Module:
        """The best global model, refitted on all rows. It serves clients that took no part.

        Args:
            model: If the model was your own, an instance of it. A copy gets the weights.

        Raises:
            FedgaugeError: If no algorithm had a global model, or no models were kept.
        """
        return self._saved.global_model(model)

    def predict(self, table: Any, model: nn.Module | None = None, **options: Any) -> pd.DataFrame:
        """Score new rows of the table that was compared, as `fedgauge predict` does.

        Each row gets its client's model. Rows of an unknown client get the global model, with a
        `FedgaugeWarning`. Rows that the models were fitted on raise that warning too.

        Args:
            table: A file, a folder of files or a DataFrame. It needs no target column.
            model: If the model was your own, an instance of it.
            **options: How the table is written, as for `fg.data.table`: `names`, `missing`,
                `decimal`, `day_first`, `encoding` and `sheet`.

        Returns:
            A row for each of the table's, in its order, with the columns "row", "client", "model"
            ("personal" or "global") and "prediction", and "probability_NAME" for each class.
        """
        for name in options:
            check_choice("option", name, (field.name for field in fields(Dialect)))
        predictions, cautions = predict_table(self._saved, table, dialect_of(options), model)
        for caution in cautions:
            warnings.warn(caution, FedgaugeWarning, stacklevel=2)
        return predictions

    def _report_files(self, cores: int = 1, draw: Draw = draw_report) -> Files:
        return draw(self.summary, self.tables, cores)

    def __repr__(self) -> str:
        return " ".join(self.summary["explanation"])

    def _repr_html_(self) -> str:
        from fedgauge.report.document import notebook_view

        return notebook_view(self.summary, self.tables)


def write_result(result: Result, folder: Path, cores: int, draw: Draw) -> None:
    # The CSV copies guard text against spreadsheets, so these exact ones are what is read back.
    for name, table in result.tables.items():
        content = io.BytesIO()
        table.to_parquet(content, index=False)
        write_atomically(folder / "tables" / f"{name}.parquet", content.getvalue())
    if result._models:
        result._models.write(folder / "models")
    if "study" in result.summary:
        write_atomically(folder / "study.toml", tomli_w.dumps(result.summary["study"]))
    if result._advised_study:
        write_atomically(folder / "advised.toml", result._advised_study)
    write_files(result._report_files(cores, draw), folder)
    # Last, so that a folder with a summary is complete.
    write_atomically(folder / "summary.json", as_json(result.summary))


def load(folder: str | Path) -> Result:
    """The result that a command, or a call with `out=`, saved in `folder`."""
    folder = Path(folder)
    if (folder / "sent.log").is_file():
        raise FedgaugeError(
            f"{folder} is a site's folder; open its report.html, or predict with it"
        )
    if not (folder / "summary.json").is_file():
        raise FedgaugeError(
            f"{folder} holds no summary.json; if its study was interrupted, repeat the command"
        )
    summary, tables = read_json(folder / "summary.json"), {}
    check_summary(summary, folder / "summary.json")
    # Only those of `TABLES` must be there.
    present = sorted(path.stem for path in (folder / "tables").glob("[!.]*.parquet"))
    for name in dict.fromkeys([*TABLES, *present]):
        path = folder / "tables" / f"{name}.parquet"
        try:
            tables[name] = pd.read_parquet(path)
        except (OSError, ValueError) as error:
            raise FedgaugeError(
                f"{path} is missing or damaged; repeat the command that made the folder"
            ) from error
    return Result(summary, tables, folder)
