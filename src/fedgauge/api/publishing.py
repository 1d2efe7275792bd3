"""From a plan to a result, in memory or in a folder."""

import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from fedgauge._forking import forked_ahead
from fedgauge.api.tracking import Tracker
from fedgauge.data import heterogeneity
from fedgauge.errors import FedgaugeError, FedgaugeWarning, check_count
from fedgauge.execution.footprint import allowed_cores
from fedgauge.execution.runner import Runner
from fedgauge.execution.trial import Plan, T
from fedgauge.execution.watcher import Watcher
from fedgauge.report.on_demand import Draw, draw_report
from fedgauge.results.final_models import Models
from fedgauge.results.folder import claim
from fedgauge.results.result import Result, write_result
from fedgauge.selection.folds import Design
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


@dataclass
class Workspace:
    """Where a command's trials run, who hears of them, and where its result goes."""

    out: str | Path | None
    threads: int | None
    watcher: Watcher = field(default_factory=Watcher)
    ray: str | None = None
    trackers: Sequence[Tracker] = ()
    draw: Draw = draw_report

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Claims the folder, and ends the workers afterwards."""
        if self.threads is not None:
            check_count("threads", self.threads)
        with nullcontext() if self.out is None else claim(Path(self.out)) as self._folder:
            store = self._folder.trials if self._folder else None
            self.runner = Runner(store, self.watcher, self.threads, self.ray)
            # Between trials the matrices are small, and BLAS's threads spin on a busy machine.
            with closing(self.runner), threadpool_limits(1, "blas"):
                yield

    def carry_out(self, plan: Plan[T]) -> T:
        # Trials would only repeat the warnings that rehearsing them has noted.
        with noting_warnings():
            found = self.runner.carry_out(plan)
        self.watcher.working_on("statistics", 0)
        return found

    def publish(
        self,
        assessment: Assessment,
        about: Mapping[str, Any],
        noted: list[str],
        fit_models: Callable[[Assessment, int | None], Models] | None,
        advised: str | None = None,
        held_out: pd.DataFrame | None = None,
    ) -> Result:
        self.runner.close()  # Its threads would bar a fork.
        design, models = assessment.comparison.design, None
        diagnose = cache(partial(_diagnosis, design))  # A fork finds it ahead of the call.
        is_aside = design.has_rows and self._cores > 1
        with forked_ahead(diagnose, diagnose) if is_aside else nullcontext(diagnose) as diagnosis:
            summary = summarize(assessment, about)
            summary["warnings"] += noted
            tables = tabulate(assessment, summary)
            tables |= {} if held_out is None else {"held_out": held_out}
            if fit_models:
                self.watcher.working_on("final models", 0)
                try:
                    with noting_warnings():
                        models, found = fit_models(assessment, self.threads)
                    tables |= {} if found is None else {"coefficients": found}
                except FedgaugeError as error:
                    summary["warnings"].append(f"No models were saved: {error}.")
            summary["diagnosis"], obstacles = diagnosis()
        summary["warnings"] += obstacles
        return self.save(Result(summary, tables, None, models, advised))

    @property
    def _cores(self) -> int:
        return self.threads or allowed_cores()

    def save(self, result: Result) -> Result:
        # Through JSON, so that a result is the same before and after saving.
        result = replace(result, summary=json.loads(json.dumps(result.summary, allow_nan=False)))
        if self.runner.reused:
            self.watcher.note(f"Reused {self.runner.reused:,} finished trials.")
        if self._folder is None:
            return result
        self.watcher.working_on("report", 0)
        if kept := self._folder.make_room(result.summary):
            self.watcher.note(f"The folder's earlier result was moved to {kept}.")
        self.runner.close()  # Its threads would keep the figures from being drawn in forks.
        write_result(result, self._folder.path, self._cores, self.draw)
        return replace(result, folder=self._folder.path)


def _diagnosis(design: Design) -> tuple[dict[str, Any] | None, list[str]]:
    """The diagnosis, or a warning that says why there is none."""
    try:
        return heterogeneity.inspect(design.federation).to_dict() if design.has_rows else None, []
    except FedgaugeError as error:
        return None, [f"The clients' differences were not measured: {error}"]
