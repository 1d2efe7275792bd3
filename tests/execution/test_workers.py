import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from execution import cases

from fedgauge.execution import local
from fedgauge.execution.runner import Runner


def is_running(process):
    try:
        return ") Z " not in Path(f"/proc/{process}/stat").read_text()
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", ["copy", "fresh"])
def test_an_unguarded_script_gets_the_same_results_and_no_worker_outlives_it(kind, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    words = cases.script("workers.py", tmp_path, kind)
    with subprocess.Popen(words, env=cases.environment(), **pipes) as script:
        try:
            assert [script.stdout.readline(), script.stdout.readline()] == [
                "started\n",
                "same []\n",
            ]
            (worker,) = (file.name.removeprefix("worker-") for file in tmp_path.glob("worker-*"))
            assert is_running(worker)
            assert (tmp_path / f"worker-{worker}").read_text() == kind
        finally:
            script.kill()
    cases.wait_until(lambda: not is_running(worker))


def test_what_a_worker_cannot_do_is_done_here(monkeypatch):
    monkeypatch.setattr(local, "start_up_seconds", lambda: 0)
    parent, lock = os.getpid(), threading.Lock()

    def unsendable(outputs, targets):
        with lock:
            return torch.nn.functional.cross_entropy(outputs, targets)

    def deadly(outputs, targets):
        if os.getpid() != parent:
            os._exit(1)
        return torch.nn.functional.cross_entropy(outputs, targets)

    class HoldsBack(cases.Notes):
        def working_on(self, label, done):
            if done == 1 and not self.rounds:
                self.rounds = 1
                cases.wait_until(lambda: runner.backend._returned.qsize() >= 2)

    trials = [
        cases.trial(),
        *(cases.trial(loss=f) for f in (unsendable, deadly)),
        cases.trial(seed=1),
    ]
    runner = Runner(None, HoldsBack(), threads=2)
    try:
        cases.assert_same_results(runner.carry_out(cases.stage(trials)), cases.run_here(trials))
    finally:
        runner.close()
    (note,) = runner.watcher.notes
    assert "cannot pickle" in note


@pytest.mark.parametrize(("threads", "start_up"), [(1, 0), (4, 10**6)])
def test_no_worker_starts_for_one_thread_or_little_work(threads, start_up, monkeypatch):
    monkeypatch.setattr(local, "start_up_seconds", lambda: start_up)
    monkeypatch.setattr(local, "start_workers", lambda count: pytest.fail("a worker started"))
    base = cases.trial()
    trials = [cases.trial(data=base.sites.gathered(), seed=s) for s in (0, 1, 2, 1)]
    watcher = cases.Notes()
    results = Runner(None, watcher, threads).carry_out(cases.stage(trials))
    assert watcher.rounds == 3 * 6, "the repeated trial ran once"
    cases.assert_same_results(results, cases.run_here(trials))
