"""Runs the points of a sweep, a few at a time, over one store of trials."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedgauge._explaining import explained
from fedgauge.api.publishing import Workspace, noting_warnings
from fedgauge.api.tracking import Tracker, tracked
from fedgauge.execution.footprint import points_at_once
from fedgauge.execution.plan import together
from fedgauge.execution.watcher import Watcher
from fedgauge.results.sweep_result import SweepResult
from fedgauge.selection.procedure import Procedure
from fedgauge.studyfile.build import procedure_of
from fedgauge.studyfile.sweep import Point, Sweep, place_of
from fedgauge.verdict.assessment import Assessment
from fedgauge.verdict.sweep import PointResult, assess_point, summarize_sweep, tabulate_sweep


def rehearsed(point: Point) -> tuple[Procedure, list[str]]:
    """The point ready to run, and its warnings. Bad settings are refused here."""
    with explained(place_of(point.values)), noting_warnings() as noted:
        procedure = procedure_of(point.study)
        procedure.rehearse("algorithms.")
    return procedure, noted


def rehearse_sweep(sweep: Sweep, watcher: Watcher) -> list[list[str]]:
    """Each point's warnings. A mistake at the last point shows before the first is run."""
    noted = []
    for point in sweep.points:
        procedure, warnings = rehearsed(point)
        watcher.expect(procedure.trials)
        noted.append(warnings)
    return noted


def run_sweep(
    sweep: Sweep,
    noted: Sequence[list[str]],
    about: Mapping[str, Any],
    space: Workspace,
    trackers: Sequence[Tracker],
) -> SweepResult:
    assessments = _assessments(sweep.points, space, trackers)
    points: list[PointResult] = []
    for point, assessment, warnings in zip(sweep.points, assessments, noted, strict=True):
        space.runner.watcher.working_on("statistics", 0)
        points.append(assess_point(point.values, assessment, warnings))
    summary = summarize_sweep(sweep.keys, [point.summary for point in points], about)
    summary = json.loads(json.dumps(summary, allow_nan=False))
    result = SweepResult(summary, tabulate_sweep(sweep.keys, points), space.path)
    space.save(result)
    return result


def _assessments(
    points: Sequence[Point], space: Workspace, trackers: Sequence[Tracker]
) -> Iterator[Assessment]:
    """Only the points in progress hold data and predictions, so memory does not grow with more."""
    candidates = len({"separate", *points[0].study.algorithms})
    at_once = points_at_once(space.runner.backend.slots, candidates)
    for start in range(0, len(points), at_once):
        group = points[start : start + at_once]
        plan = together(lambda p: tracked(procedure_of(p.study).plan(), p.values, trackers), group)
        comparisons = space.carry_out(plan)
        for point, comparison in zip(group, comparisons, strict=True):
            yield Assessment(comparison, point.study.min_gain)
