"""From a plan to a result, in memory or in a folder."""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgauge.data import heterogeneity
from fedgauge.errors import FedgaugeError, FedgaugeWarning, check_count
from fedgauge.execution.plan import Plan, T
from fedgauge.execution.runner import Runner
from fedgauge.execution.watcher import Watcher
from fedgauge.results.final_models import fit_final_models
from fedgauge.results.folder import ResultFolder, claim
from fedgauge.results.model_files import SavedModels
from fedgauge.results.result import Result, write_result
from fedgauge.selection.comparison import Comparison
from fedgauge.verdict.assessment import Assessment
from fedgauge.verdict.summary import summarize
from fedgauge.verdict.tables import tabulate


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Collects fedgauge's warnings, once each, so that they reach the report."""
    noted: list[str] = []
    with warnings.catch_warnings():
        warnings.simplefilter("always", FedgaugeWarning)
        show = warnings.showwarning

        def note(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
            if not issubclass(category, FedgaugeWarning):
                show(message, category, *where, **more)
            elif str(message) not in noted:
                noted.append(str(message))

        warnings.showwarning = note
        yield noted


@dataclass(frozen=True)
class Workspace:
    runner: Runner
    folder: ResultFolder | None

    def carry_out(self, plan: Plan[T]) -> T:
        # Trials would only repeat the warnings that rehearsing them has noted.
        with noting_warnings():
            return self.runner.carry_out(plan)

    def publish(
        self,
        comparison: Comparison,
        min_gain: float,
        about: Mapping[str, Any],
        noted: list[str],
        *,
        with_models: bool = True,
    ) -> Result:
        watcher = self.runner.watcher
        watcher.working_on("statistics", 0)
        assessment = Assessment(comparison, min_gain)
        summary = summarize(assessment, about)
        summary["warnings"] += noted
        summary["diagnosis"] = _diagnosis(comparison, summary["warnings"])
        watcher.working_on("final models", 0)
        models = self._final_models(assessment, summary["warnings"]) if with_models else None
        # Through JSON, so that a result is the same before and after saving.
        summary = json.loads(json.dumps(summary, allow_nan=False))
        result = Result(summary, tabulate(assessment, summary), self.path, models)
        self.save(result)
        return result

    @property
    def path(self) -> Path | None:
        return self.folder.path if self.folder else None

    def save(self, result: Result) -> None:
        watcher = self.runner.watcher
        if self.runner.reused:
            watcher.note(f"Reused {self.runner.reused:,} finished trials.")
        if self.folder:
            watcher.working_on("report", 0)
            if kept := self.folder.make_room(result.summary):
                watcher.note(f"The folder's earlier result was moved to {kept}.")
            write_result(result, self.folder.path)

    def _final_models(self, assessment: Assessment, cautions: list[str]) -> SavedModels | None:
        try:
            with noting_warnings():
                return fit_final_models(
                    assessment.comparison, assessment.advice, self.runner.threads
                )
        except FedgaugeError as error:
            cautions.append(f"No models were saved: {error}.")
            return None


def _diagnosis(comparison: Comparison, cautions: list[str]) -> dict[str, Any] | None:
    try:
        return heterogeneity.inspect(comparison.federation).to_dict()
    except FedgaugeError as error:
        cautions.append(f"The clients' differences were not measured: {error}")
        return None


@contextmanager
def workspace(
    out: str | Path | None, watcher: Watcher, threads: int | None, ray: str | None = None
) -> Iterator[Workspace]:
    if threads is not None:
        check_count("threads", threads)
    with (
        nullcontext() if out is None else claim(Path(out)) as folder,
        closing(Runner(folder.trials if folder else None, watcher, threads, ray)) as runner,
    ):
        yield Workspace(runner, folder)
