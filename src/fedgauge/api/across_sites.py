"""A comparison across sites that keep their rows: real ones, rehearsed ones or simulated ones."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

from fedgauge.api.comparing import Brief
from fedgauge.api.publishing import Workspace, noting_warnings
from fedgauge.errors import FedgaugeError
from fedgauge.flare.connecting import connect
from fedgauge.flare.rehearsal import rehearsal
from fedgauge.remote.coordinator.concluding import announce, hand_out_models
from fedgauge.remote.coordinator.design import for_sites
from fedgauge.remote.coordinator.switchboard import InLockstep, Switchboard
from fedgauge.remote.link import Link, LinkLostError
from fedgauge.remote.policy import Policy
from fedgauge.remote.simulation import InProcess, holdings_in
from fedgauge.remote.site.holding import Holding
from fedgauge.results.result import Result
from fedgauge.verdict.assessment import Assessment

_MOST_LOSSES = 3
"""Of the link, in a row, without a trial finished between them."""


def compare_over(
    space: Workspace, brief: Brief, name: str, link_up: Callable[[], AbstractContextManager[Link]]
) -> Result:
    """If the link is lost, it connects again. Finished trials are kept, and the rest are redone."""
    _check(brief)
    losses = finished = 0
    with space.opened():
        while True:
            try:
                with link_up() as link:
                    return _compare(space, brief, name, Switchboard(link, space.watcher))
            except LinkLostError as error:
                losses = 1 if space.runner.finished > finished else losses + 1
                if losses > _MOST_LOSSES:
                    raise FedgaugeError(
                        f"{error}, time and again; mend that, and repeat this"
                    ) from error
                finished = space.runner.finished
                space.watcher.note(f"Interrupted: {error}. It goes on once all are back.")


def _check(brief: Brief) -> None:
    """Before anyone is waited for."""
    _ = brief.table_options
    if brief.budgets or brief.training.get("privacy"):
        raise FedgaugeError(
            "--epsilon is refused across sites: besides their updates they send column statistics, "
            "scores and dozens of tuning runs, which no ε would count, and the coordinator knows "
            "the seed. To see what a budget would cost, compare a gathered or similar table"
        )


def _compare(space: Workspace, brief: Brief, name: str, board: Switchboard) -> Result:
    with noting_warnings() as noted:
        (roles, dialect), metric = brief.table_options, brief.training.get("metric")
        design = for_sites(board, name, roles, dialect, metric, brief.seeds, brief.folds)
        procedure, about = brief.procedure(design)
    space.watcher.expect(procedure.trials)
    space.runner.backend = InLockstep(board, space.runner.store)
    assessment = Assessment(space.carry_out(procedure.plan()), brief.min_gain)
    result = space.publish(assessment, about, noted, partial(hand_out_models, board))
    announce(board, assessment, result.summary)
    space.watcher.note(f"It took {board.round_trips:,} round trips to {len(board.sites)} sites.")
    return result


def compare_at_sites(space: Workspace, brief: Brief, kit: Path, wait: float) -> Result:
    return compare_over(space, brief, "sites", partial(connect, kit, wait, space.watcher.note))


def rehearse(space: Workspace, brief: Brief, source: Path, policy: Path | None) -> Result:
    holdings = {
        each.name: each.model_dump_json() for each in _holdings(space, brief, source, policy)
    }
    with space.opened():
        pass  # A folder that is in use is refused before any process starts.
    with rehearsal(holdings) as kit:
        connecting = partial(connect, kit, 120, space.watcher.note)
        return compare_over(space, brief, source.absolute().name, connecting)


def compare_under_policy(space: Workspace, brief: Brief, source: Path, policy: Path) -> Result:
    holdings = _holdings(space, brief, source, policy)
    name = source.absolute().name
    return compare_over(space, brief, name, lambda: nullcontext(InProcess(holdings)))


def _holdings(space: Workspace, brief: Brief, source: Path, policy: Path | None) -> list[Holding]:
    _check(brief)
    folder = Path(space.out or "") / "sites"
    return holdings_in(source, *brief.table_options, Policy.read(policy), folder)
