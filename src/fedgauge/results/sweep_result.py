"""A finished sweep. Drawing is imported on demand, as matplotlib loads slowly."""

from pathlib import Path

from fedgauge.errors import FedgaugeError
from fedgauge.results.model_files import SavedModels
from fedgauge.results.result import Result


class SweepResult(Result):
    """Its summary lists a comparison for each point, and its tables have the keys as columns."""

    @property
    def _saved(self) -> SavedModels:
        raise FedgaugeError(
            "a sweep keeps no models; run one of its points, by setting each swept key to a value"
        )

    def _write_report(self, folder: Path) -> None:
        from fedgauge.report.sweep.document import write_document

        write_document(self.summary, self.tables, folder)

    def _repr_html_(self) -> str:
        from fedgauge.report.sweep.document import notebook_view

        return notebook_view(self.summary)
