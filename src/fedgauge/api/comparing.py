"""`fedgauge.compare`: from a table or a federation to a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
from torch import nn

from fedgauge.algorithms import Algorithm
from fedgauge.api.publishing import Workspace, noting_warnings
from fedgauge.data import Federation
from fedgauge.data.splitting.folding import FOLDS
from fedgauge.data.tables.loading import read_table
from fedgauge.data.tables.options import TABLE_OPTIONS, Dialect, Roles, roles_and_dialect
from fedgauge.errors import FedgaugeError, check_choice, check_count, check_number
from fedgauge.learners import Learner
from fedgauge.learners.plain import plain, plain_fields, shown, without_numpy
from fedgauge.results.final_models import fit_final_models
from fedgauge.results.held_out import held_out_table
from fedgauge.results.result import Result
from fedgauge.scoring.metrics import MetricChoice, task_implied_by
from fedgauge.selection.folds import Design, for_federation, for_table, needs_even_classes
from fedgauge.selection.follow_up import FollowUp, follow_up_trials
from fedgauge.selection.procedure import Procedure
from fedgauge.selection.shortlist import Asked, Shortlist
from fedgauge.settings import SETTING_NAMES, Privacy
from fedgauge.studyfile.advised import advised_study
from fedgauge.verdict.assessment import Assessment
from fedgauge.verdict.budgets import at_smallest_budget, epsilon_text

if TYPE_CHECKING:
    from fedgauge.data.tables.reading.sources import Source

_TRAINING_OPTIONS = [name for name in SETTING_NAMES if name != "seed"]
_BUDGET_OPTIONS = ("epsilon", "delta", "unit")


def compare(
    data: "Federation | Source",
    model: nn.Module | None = None,
    *,
    algorithms: Sequence[Asked] | None = None,
    metric: MetricChoice = None,
    min_gain: float = 0.0,
    seeds: int = 1,
    folds: int | None = None,
    out: str | Path | None = None,
    threads: int | None = None,
    epsilon: float | Sequence[float] | None = None,
    **options: Any,
) -> Result:
    """Is federating better than training alone, and how? As `fedgauge compare`.

    Args:
        data: A `Federation`, or a table as `fedgauge.data.table` takes it. It is scored on its own
            test rows if it has some, else by nested cross-validation within each client.
        model: By default a linear model or a small MLP, whichever validation rows favour.
        algorithms: Names, which are tuned, or instances, of which only the rate is. Training alone
            is always added.
        min_gain: The gain, in the metric's units, that would make federating worthwhile.
        seeds: How often to repeat the whole procedure.
        folds: How many of the five folds to test. By default all, but a large table stops at
            20,000 test rows.
        out: A folder for the report, tables and models. Repeating the call with it resumes.
        epsilon: A privacy budget for all who federate, or several, to find the smallest at which
            federating wins. With it, the options `delta` and `unit` are those of `Privacy`.
        options: For a table, `client`, `target` and the other column and reading options of
            `fedgauge.data.table`. Also any setting of `fedgauge.train`, such as `rounds=200` or
            `lr=[0.01, 0.1]`, in place of the one that would be picked.
    """
    options |= {} if metric is None else {"metric": metric}
    options |= {} if folds is None else {"folds": folds}
    options |= {} if epsilon is None else {"epsilon": epsilon}
    options |= {"model": model, "algorithms": algorithms, "min_gain": min_gain, "seeds": seeds}
    options = {name: without_numpy(value) for name, value in options.items()}
    words = [repr(str(data)) if isinstance(data, str | Path) else "data"]
    words += [f"{name}={shown(value)}" for name, value in options.items() if value is not None]
    brief = Brief.of(f"fg.compare({', '.join(words)})", **options)
    return compare_in(Workspace(out, threads), brief, data)


@dataclass(frozen=True)
class Brief:
    """What a comparison is asked to do, wherever the rows lie."""

    command: str
    model: nn.Module | None
    algorithms: Sequence[Asked] | None
    min_gain: float
    seeds: int
    folds: int | None
    reading: dict[str, Any]
    training: dict[str, Any]
    budgets: Sequence[Privacy] = ()
    """From the smallest ε to the largest."""

    @classmethod
    def of(
        cls,
        command: str,
        /,
        model: nn.Module | None = None,
        algorithms: Sequence[Asked] | None = None,
        min_gain: float = 0.0,
        seeds: int = 1,
        folds: int | None = None,
        **options: Any,
    ) -> Self:
        check_number("min_gain", min_gain, at_least=0)
        check_count("seeds", seeds)
        if folds is not None:
            check_count("folds", folds)
            check_number("folds", folds, at_most=FOLDS)
        for name in options:
            check_choice("option", name, [*TABLE_OPTIONS, *_TRAINING_OPTIONS, *_BUDGET_OPTIONS])
        budgets = _budgets(**{name: options.pop(name) for name in options.keys() & _BUDGET_OPTIONS})
        if budgets and options.get("privacy"):
            raise FedgaugeError("give either epsilon or privacy, not both")
        if getattr(options.get("privacy"), "noise", None) is not None:
            raise FedgaugeError(
                "compare needs an epsilon in place of noise, at which each of its runs would spend "
                "another budget"
            )
        reading = {name: value for name, value in options.items() if name in TABLE_OPTIONS}
        training = {name: value for name, value in options.items() if name not in TABLE_OPTIONS}
        asked = [algorithms] if isinstance(algorithms, str | Algorithm | Learner) else algorithms
        return cls(command, model, asked, min_gain, seeds, folds, reading, training, budgets)

    @property
    def table_options(self) -> tuple[Roles, Dialect]:
        if "target" not in self.reading:
            raise FedgaugeError("a table needs target, the column to predict (--target COL)")
        task = self.reading.get("task") or task_implied_by(self.training.get("metric"))
        return roles_and_dialect(**self.reading | {"task": task})

    def procedure(
        self, design: Design, budget: Privacy | None = None
    ) -> tuple[Procedure, dict[str, Any]]:
        """Rehearsed, and with what the summary says of how it was asked for."""
        if len(design.federation.clients) < 2:
            raise FedgaugeError("the data has a single client, so there is nothing to federate")
        if self.folds and design.name == "split":
            raise FedgaugeError("folds has no use here, since the data has its own split")
        shortlist = Shortlist(design, self.model, self.training, budget)
        procedure = shortlist.procedure(self.algorithms)
        procedure.rehearse()
        used = plain(self.reading) | plain_fields(shortlist.settings) | {"lr": [*shortlist.rates]}
        del used["seed"], used["privacy"]
        name = design.federation.origin.name
        return procedure, {"name": name, "command": self.command, "settings": used}


def _budgets(epsilon: Any = None, **rest: Any) -> list[Privacy]:
    if epsilon is None:
        if rest:
            raise FedgaugeError(f"{min(rest)} is part of a privacy budget, so it needs epsilon")
        return []
    values = epsilon if isinstance(epsilon, list | tuple | set | range) else [epsilon]
    if not values:
        raise FedgaugeError("epsilon is an empty list")
    budgets = {Privacy(epsilon=each, **rest) for each in values}
    return sorted(budgets, key=lambda each: each.epsilon or 0)


def compare_in(space: Workspace, brief: Brief, data: "Federation | Source") -> Result:
    metric, seeds = brief.training.get("metric"), range(brief.seeds)
    by_class = needs_even_classes(metric)
    space.watcher.working_on("preparing", 0)
    with noting_warnings() as noted:
        if not isinstance(data, Federation):
            table = read_table(data, *brief.table_options)
            pa.default_memory_pool().release_unused()  # It would keep the room that the cells took.
            same_inputs = brief.model is not None
            design = for_table(
                table, seeds, brief.folds, by_class=by_class, same_inputs=same_inputs
            )
        elif stray := next(iter(brief.reading), None):
            raise FedgaugeError(f"{stray} is for tables, but the data is a Federation")
        else:
            design = for_federation(data, seeds, brief.folds, by_class=by_class)
        budgets: Sequence[Privacy | None] = brief.budgets or [None]
        procedures, (about, *_) = zip(*(brief.procedure(design, b) for b in budgets), strict=True)
    if len(brief.budgets) > 1:
        named = ", then ".join(epsilon_text(each.epsilon or 0) for each in brief.budgets)
        space.watcher.note(f"Comparing under {len(brief.budgets)} budgets: {named}.")
    space.watcher.expect(sum(each.trials for each in procedures) + follow_up_trials(design))
    with space.opened():
        comparisons = (space.carry_out(each.plan()) for each in procedures)
        assessment = at_smallest_budget([Assessment(each, brief.min_gain) for each in comparisons])
        assessment = _followed_up(assessment, space, noted)
        advised = None
        if space.out is not None:
            advised = advised_study(assessment, about["name"], data, metric)
        held_out = held_out_table(design, assessment.comparison.federated_test, assessment.alone)
        return space.publish(assessment, about, noted, fit_final_models, advised, held_out)


def _followed_up(assessment: Assessment, space: Workspace, noted: list[str]) -> Assessment:
    """A setting that cannot cope with fewer rows must not cost the verdict."""
    if (cuts := assessment.comparison.design.cuts) is None:
        return assessment
    follow_up = FollowUp(assessment.comparison, cuts)
    try:
        assessment = replace(assessment, new_clients=space.carry_out(follow_up.new_clients()))
    except FedgaugeError as error:
        noted.append(f"What a new client gets was not measured: {error}")
    try:
        assessment = replace(assessment, smaller=space.carry_out(follow_up.smaller()))
    except FedgaugeError as error:
        noted.append(f"The gain of smaller clients was not measured: {error}")
    return assessment
