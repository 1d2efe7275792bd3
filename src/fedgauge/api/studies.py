"""Running study files, and opening their results."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from fedgauge.api.publishing import noting_warnings, workspace
from fedgauge.api.sweeps import rehearse_sweep, rehearsed, run_sweep
from fedgauge.api.tracking import Tracker, tensorboard_tracker, tracked
from fedgauge.errors import FedgaugeError
from fedgauge.execution.footprint import allowed_cores
from fedgauge.execution.watcher import Watcher
from fedgauge.results.folder import ResultFolder
from fedgauge.results.result import Result, read_result
from fedgauge.results.sweep_result import SweepResult
from fedgauge.studyfile.estimate import Estimate, Estimator
from fedgauge.studyfile.reading import read_sweep

DEMO = Path(__file__).parents[1] / "studyfile" / "shipped" / "demo.toml"


def run_study(
    path: str | Path,
    *,
    overrides: Sequence[str] = (),
    out: str | Path | None = None,
    threads: int | None = None,
    ray: str | None = None,
    on_trial: Tracker | None = None,
    tensorboard: bool = False,
) -> Result:
    """As `fedgauge run`.

    Args:
        overrides: Such as "training.rounds=50".
        out: The result folder; without one, nothing is saved.
        threads: The most cores to use. With 1, everything runs in this process.
        ray: "auto", or the address of a Ray cluster.
        on_trial: Called in this process with a dict for each trial, stored ones included. It has
            "id", "point", "algorithm", "settings", "seed", "diverged_round" and "history".
        tensorboard: Whether to log every trial's curves under `out`.
    """
    if on_trial is not None and not callable(on_trial):
        raise FedgaugeError(f"on_trial must be a function of one trial, not {on_trial!r}")
    trackers = [on_trial] if on_trial is not None else []
    trackers += [tensorboard_tracker(out)] if tensorboard else []
    return run_watched(Path(path), overrides, out, threads, Watcher(), ray, trackers)


def run_watched(
    path: Path,
    overrides: Sequence[str],
    out: str | Path | None,
    threads: int | None,
    watcher: Watcher,
    ray: str | None = None,
    trackers: Sequence[Tracker] = (),
    command: str | None = None,
) -> Result:
    sweep = read_sweep(path, overrides)
    study = sweep.points[0].study
    words = ["fedgauge", *(["demo"] if path == DEMO else ["run", str(path)])]
    words += [word for override in overrides for word in ("--set", override)]
    about = {"name": study.name, "command": command or shlex.join(words), "study": sweep.resolved()}
    watcher.working_on("preparing", 0)
    if sweep.keys:
        noted_by_point = rehearse_sweep(sweep, watcher)
        with workspace(out, watcher, threads, ray) as space:
            return run_sweep(sweep, noted_by_point, about, space, trackers)
    procedure, noted = rehearsed(sweep.points[0])
    watcher.expect(procedure.trials)
    with workspace(out, watcher, threads, ray) as space:
        comparison = space.carry_out(tracked(procedure.plan(), {}, trackers))
        return space.publish(
            comparison, study.min_gain, about, noted, with_models=study.save_models
        )


def estimate_study(
    path: Path, overrides: Sequence[str], out: Path, threads: int | None
) -> Estimate:
    """Checks the study as running it would, and writes nothing."""
    estimator = Estimator(ResultFolder(out).trials, threads or allowed_cores())
    sweep = read_sweep(path, overrides)
    for point in sweep.points:
        with noting_warnings():
            saves_models = point.study.save_models and not sweep.keys
            estimator.add(rehearsed(point)[0], saves_models=saves_models)
    return estimator.total()


def load(folder: str | Path) -> Result:
    """The result that a command, or a call with `out=`, saved in `folder`."""
    found = read_result(Path(folder))
    is_sweep = "sweep" in found.summary
    return SweepResult(found.summary, found.tables, found.folder) if is_sweep else found
