"""A finished sweep. Drawing is imported on demand, as matplotlib loads slowly."""

from fedgauge.errors import FedgaugeError
from fedgauge.report.exports import Files
from fedgauge.results.model_files import SavedModels
from fedgauge.results.result import Result


class SweepResult(Result):
    """Its summary lists a comparison for each point, and its tables have the keys as columns."""

    @property
    def _saved(self) -> SavedModels:
        raise FedgaugeError(
            "a sweep keeps no models; run one of its points, by setting each swept key to a value"
        )

    def _report_files(self) -> Files:
        from fedgauge.report.sweep.document import report_files

        return report_files(self.summary, self.tables)

    def _repr_html_(self) -> str:
        from fedgauge.report.sweep.document import notebook_view

        return notebook_view(self.summary)
