"""The commands, over real FLARE. The same messages within one process give the expected result."""

import json
import struct
import sys
import time

import psutil
import pytest
from site_cases import folder_of, rows
from study_cases import command

pytest.importorskip("nvflare")

FEDGAUGE = (sys.executable, "-m", "fedgauge")
OPTIONS = ["--target", "y", "--algorithms", "boosting,mixed,fedavg", "--rounds", "4", "--json"]
RARE, ODD = "heliotrope", "61.72839506"


def findings(summary):
    return {key: summary[key] for key in summary if key not in ("name", "command", "data")}


@pytest.fixture
def folder(tmp_path):
    def plant(own):
        own.loc[7, ["colour", "a"]] = RARE, float(ODD)
        return own

    return folder_of(rows(sites=2, classes=True), tmp_path, {"north": plant})


def with_planted(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    number = float(ODD)
    marks = [RARE.encode(), ODD[:7].encode(), struct.pack("<d", number), struct.pack(">d", number)]
    return [path for path in files if any(mark in path.read_bytes() for mark in marks)]


def simulated(folder, capsys, *options):
    (policy := folder.parent / "policy.toml").touch()
    words = ["--policy", policy, "--out", folder.parent / "simulated"]
    return findings(json.loads(command(capsys, "compare", folder, *options, *words)[1]))


def test_a_rehearsal_gives_the_simulations_verdict_and_cleans_up(folder, capsys, monkeypatch):
    options, out = [*OPTIONS, "--folds", "1"], folder.parent / "out"
    (scratch := folder.parent / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    before = set(psutil.Process().children(recursive=True))
    status, printed, errors = command(capsys, "sites", "rehearse", folder, *options, "--out", out)
    assert status == 0, errors
    assert set(psutil.Process().children(recursive=True)) <= before
    assert not list(scratch.glob("fedgauge*"))
    assert findings(json.loads(printed)) == simulated(folder, capsys, *options)
    assert (out / "sites/north/models/models.json").is_file()


@pytest.mark.slow
def test_killed_and_restarted_they_continue_to_the_same_result(folder, capsys, network):
    options, out = [*OPTIONS, "--folds", "2"], folder.parent / "out"
    # Only north allows boosting, so east refuses it.
    (open_policy := folder.parent / "open.toml").write_text("boosting = true")
    policies = {"east": [], "north": ["--policy", open_policy]}

    with network(["east", "north"]) as made:

        def serve():
            return made.start(*FEDGAUGE, "sites", "serve", made.kit)

        def join(name):
            own = [folder / f"{name}.csv", "--out", folder.parent / name, *policies[name]]
            return made.start(*FEDGAUGE, "sites", "join", made.site_kits[name], *own)

        def compare():
            return made.start(*FEDGAUGE, "compare", "--sites", made.kit, *options, "--out", out)

        def after_more_trials():
            count, deadline = len(list(out.glob("trials/*"))), time.monotonic() + 120
            while len(list(out.glob("trials/[!.]*"))) < count + 3:
                assert comparing.process.poll() is None, comparing.said()
                assert time.monotonic() < deadline, comparing.said()
                time.sleep(0.02)

        server, north, _, comparing = serve(), join("north"), join("east"), compare()
        after_more_trials()
        north.kill()
        comparing.wait_for("lost site 'north'")
        join("north")
        after_more_trials()
        server.kill()
        comparing.wait_for("lost the coordinator's server")
        serve()
        after_more_trials()
        comparing.kill()
        comparing = compare()
        assert comparing.process.wait(180) == 0, comparing.said()
        # While the server runs, its workspace is in the kit too.
        assert with_planted(made.kit) == with_planted(out) == []

    assert with_planted(folder) == [folder / "north.csv"]
    assert "finished trials" in comparing.said()
    found = findings(json.loads((out / "summary.json").read_text()))
    note = found["algorithms"]["boosting"]["note"]
    assert note.startswith("Site 'east' refused: its policy does not allow boosting")
    expected = json.dumps(simulated(folder, capsys, *options)).replace(" So did 'north'.", "")
    assert found == json.loads(expected)
