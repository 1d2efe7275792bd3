"""Runs trials, or fetches them if they have run before."""

from collections.abc import MutableMapping
from weakref import WeakValueDictionary

from fedgauge.execution.executor import Executor, Watcher
from fedgauge.execution.local import LocalExecutor
from fedgauge.execution.plan import Plan, T, carry_out
from fedgauge.execution.store import TrialStore
from fedgauge.execution.trial import Trial, TrialResult

__all__ = ["Runner", "Watcher"]


class Runner:
    def __init__(
        self,
        store: TrialStore | None = None,
        watcher: Watcher | None = None,
        threads: int | None = None,
        ray: str | None = None,
    ) -> None:
        self.store, self.watcher, self.threads = store, watcher or Watcher(), threads
        self.reused = 0
        """Trials that an earlier command had finished."""
        self._known: set[str] = set()
        # What is on disk need not also fill memory over a long sweep.
        self._results: MutableMapping[str, TrialResult] = WeakValueDictionary() if store else {}
        self.executor: Executor
        if ray is None:
            self.executor = LocalExecutor(store, self.watcher, threads)
        else:
            from fedgauge.execution.cluster import RayExecutor

            self.executor = RayExecutor(store, self.watcher, threads, ray)

    def carry_out(self, plan: Plan[T]) -> T:
        try:
            return carry_out(plan, self._run_stage)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.executor.close()

    def _run_stage(self, trials: list[Trial]) -> list[TrialResult]:
        results: dict[str, TrialResult] = {}
        missing: dict[str, Trial] = {}
        for trial in trials:
            if trial.key in missing:
                self.watcher.finished_trial()
            elif found := self._find(trial.key):
                results[trial.key] = found
                self.watcher.finished_trial()
            else:
                missing[trial.key] = trial
        for trial, result in self.executor.run(list(missing.values())) if missing else ():
            results[trial.key] = self._results[trial.key] = result
            self._known.add(trial.key)
            self.watcher.finished_trial()
        return [results[trial.key] for trial in trials]

    def _find(self, key: str) -> TrialResult | None:
        result = self._results.get(key)
        if result is None and self.store and (result := self.store.get(key, self.watcher.note)):
            self._results[key] = result
            self.reused += key not in self._known
            self._known.add(key)
        return result
