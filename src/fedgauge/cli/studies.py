"""`fedgauge run`, `demo` and `report`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgauge.cli.options import (
    AsJson,
    DryRun,
    Out,
    Overrides,
    Ray,
    TensorBoard,
    Threads,
    result_folder,
)

if TYPE_CHECKING:
    from fedgauge.api.tracking import Tracker
    from fedgauge.results.result import Result


def run(
    study: Annotated[Path, typer.Argument(help="A study file, or an earlier summary.json.")],
    overrides: Overrides = None,
    out: Out = None,
    as_json: AsJson = False,
    threads: Threads = None,
    ray: Ray = None,
    dry_run: DryRun = False,
    tensorboard: TensorBoard = False,
) -> None:
    """Run a study or a sweep: tune the algorithms, repeat them over seeds, and compare them."""
    from fedgauge.api.studies import estimate_study
    from fedgauge.api.tracking import tensorboard_tracker
    from fedgauge.cli.sweeps import show_estimate, show_study

    folder, changes = result_folder(out, study), overrides or []
    if dry_run:
        show_estimate(estimate_study(study, changes, folder, threads), as_json=as_json)
        return
    trackers = [tensorboard_tracker(folder)] if tensorboard else []
    show_study(run_with_progress(study, changes, folder, threads, ray, trackers), as_json=as_json)


def run_with_progress(
    study: Path,
    overrides: Sequence[str],
    folder: Path,
    threads: int | None,
    ray: str | None,
    trackers: Sequence["Tracker"] = (),
    command: str | None = None,
) -> "Result":
    from fedgauge.api.studies import run_watched
    from fedgauge.cli.terminal import progress_bar

    with progress_bar() as watcher:
        try:
            return run_watched(study, overrides, folder, threads, watcher, ray, trackers, command)
        except KeyboardInterrupt:
            watcher.note("Interrupted. Finished trials are kept; repeat the command to resume.")
            raise


def demo(
    overrides: Overrides = None, out: Out = None, as_json: AsJson = False, threads: Threads = None
) -> None:
    """Compare four algorithms on scikit-learn's handwritten digits, offline."""
    from fedgauge.api.studies import DEMO

    run(DEMO, overrides, out, as_json, threads)


def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A result folder.")]) -> None:
    """Draw a saved result's report, figures and tables again."""
    from fedgauge.api.studies import load
    from fedgauge.cli.sweeps import show_study

    result = load(folder)
    result._write_report(folder)
    show_study(result, as_json=False)
