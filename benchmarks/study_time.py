"""Where a study's processor time goes, on one thread.

python benchmarks/study_time.py [STUDY.toml ...]
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.table import Table

from fedgauge.api.publishing import Workspace
from fedgauge.api.studies import DEMO, run_study
from fedgauge.execution.store import TrialStore
from fedgauge.sites.evaluator import Evaluator
from fedgauge.training.checkpoint import Checkpointer
from fedgauge.training.rounds import Rounds

PARTS = {
    "rounds": [(Rounds, "advance")],
    "personalizing": [(Evaluator, "personalize")],
    "evaluating": [(Evaluator, "evaluate"), (Evaluator, "probe")],
    "storing": [(TrialStore, "put"), (TrialStore, "get"), (Checkpointer, "after_round")],
    "report": [(Workspace, "publish")],
}
TEACHER = Path(__file__).parents[1] / "examples" / "teacher.toml"


class Clock:
    """Charges time to the innermost part that is running."""

    def __init__(self):
        self.spent, self._running, self._last = Counter(), ["other"], time.process_time()

    def charge(self):
        now = time.process_time()
        self.spent[self._running[-1]] += now - self._last
        self._last = now

    def watched(self, part, method):
        def timed(*arguments, **options):
            self.charge()
            self._running.append(part)
            try:
                return method(*arguments, **options)
            finally:
                self.charge()
                self._running.pop()

        return timed


def main():
    clock, table = Clock(), Table("study", "CPU s", *PARTS, "other")
    for part, methods in PARTS.items():
        for owner, name in methods:
            setattr(owner, name, clock.watched(part, getattr(owner, name)))
    # Compiles the kernel, which is not a study's time.
    run_study(DEMO, overrides=["training.rounds=1", "seeds=1"], threads=1)
    for study in map(Path, sys.argv[1:] or (DEMO, TEACHER)):
        with tempfile.TemporaryDirectory() as folder:
            clock.charge()
            clock.spent.clear()
            run_study(study, out=Path(folder) / "result", threads=1)
            clock.charge()
        total = clock.spent.total()
        shares = (f"{clock.spent[part] / total:.1%}" for part in (*PARTS, "other"))
        table.add_row(study.stem, f"{total:.1f}", *shares)
    Console(width=100).print(table)


if __name__ == "__main__":
    main()
