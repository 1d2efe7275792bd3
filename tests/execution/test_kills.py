"""Real signals and a really full disk. The same command then gives the uninterrupted result."""

import multiprocessing
import os
import random
import signal
import sys
import time
from contextlib import suppress

import pandas as pd
import pytest
from execution import cases

import fedgauge as fg

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
SWEEP = "[sweep]\ndata.input_shift = [0, 5]\ntraining.rounds = [20]\n"


def test_kills_at_random_moments(tmp_path):
    study, out, log = cases.write_study(tmp_path, SWEEP), tmp_path / "out", tmp_path / "log"
    wanted = fg.run_study(study, threads=1)
    # Forked from a server that has done the imports, each command starts in a moment.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["fedgauge.api.studies", "fedgauge.report.document"])
    words = ["run", str(study), "--out", str(out), "--threads", "2"]
    chance, finished = random.Random(), {}

    def kill_when(has_got_there, how):
        process = processes.Process(target=cases.run_as_command, args=(words, log))
        process.start()
        cases.wait_until(lambda: has_got_there() or not process.is_alive())
        time.sleep(chance.uniform(0, 0.03))
        assert process.is_alive(), log.read_text()
        while process.is_alive():  # Python drops a Ctrl-C that lands in a finalizer.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, how)
            process.join(20)
        assert process.exitcode != 0
        now = cases.stored(out / "trials")
        assert finished.items() <= now.items(), "a finished trial was lost or run again"
        finished.update(now)

    for how in (signal.SIGKILL, signal.SIGINT) * 2:
        enough = len(finished) + chance.randint(1, 3)
        kill_when(lambda enough=enough: len(cases.stored(out / "trials")) >= enough, how)
    assert "Interrupted. Finished trials are kept" in log.read_text()
    kill_when((out / "tables").exists, signal.SIGKILL)

    cases.command(*words)
    got = fg.load(out)
    assert got.summary == wanted.summary
    for name, table in wanted.tables.items():
        pd.testing.assert_frame_equal(
            *(each.drop(columns="seconds", errors="ignore") for each in (got.tables[name], table)),
            check_exact=True,
        )
    assert cases.stored(out / "trials") == finished
    assert not (out / "earlier").exists()


def test_a_full_disk(tmp_path):
    study = cases.write_study(tmp_path, "[sweep]\ndata.input_shift = [0]\n")
    (tmp_path / "disk").mkdir()
    words = cases.script("full_disk.py", study, tmp_path / "disk")
    mount = "mount -t tmpfs -o size=8k tmpfs disk"
    found = cases.run_in_namespace(["--mount"], mount, words, cwd=tmp_path)
    assert found["same"]
    assert found["parts"] == []
    assert all("No space left on device. Finished trials are kept" in f for f in found["failures"])
    assert {"/trials/" in failure for failure in found["failures"]} == {True, False}
