"""One real server and two real sites, shared by all the tests."""

import json
import time

import psutil
import pytest

pytest.importorskip("nvflare")

from nvflare.fuel.f3.cellnet.defs import CellChannel
from nvflare.private.admin_defs import Message
from nvflare.private.defs import TrainingTopic, new_cell_message

from fedgauge import FedgaugeError
from fedgauge.flare import admin, connecting, job
from fedgauge.flare.connecting import connect
from fedgauge.flare.guards import REFUSAL
from fedgauge.flare.kits import make_kits, open_kit, site_folders
from fedgauge.flare.rehearsal import rehearsal
from fedgauge.flare.running import join
from fedgauge.remote import wire
from fedgauge.remote.link import LARGEST_MESSAGE, LinkLostError
from fedgauge.remote.messages import Forget

pytestmark = pytest.mark.filterwarnings("ignore:ssl_context is deprecated")

NAMES = ("a", "St. Mary's")


@pytest.fixture(scope="module")
def running(network):
    with network(NAMES) as made:
        made.sites = {name: made.join(name) for name in NAMES}
        made.server = made.serve()
        for name in NAMES:
            made.server.wait_for(f"{name} joined")
        yield made


@pytest.fixture
def session(running):
    with admin.session(open_kit(running.kit, "coordinator")) as opened:
        yield opened


def family(started):
    return psutil.Process(started.process.pid).children(recursive=True)


def addresses(processes):
    sockets = [each for process in processes for each in process.net_connections()]
    return {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}


@pytest.mark.slow
def test_a_link_carries_messages_until_a_site_is_killed_and_then_names_it(running, monkeypatch):
    said = []
    with connect(running.kit, 30, said.append) as link:
        assert link.sites == NAMES
        # A desk answers each request, so their number tells the replies apart.
        for counts in ({"a": 1, "St. Mary's": 2}, {"St. Mary's": 3}, {"a": 4}, {}):
            replies = link.exchange(
                {name: wire.encode([Forget(())] * n, wire.TO_SITES) for name, n in counts.items()}
            )
            assert {x: len(wire.decode(replies[x], wire.FROM_SITES)) for x in replies} == counts
            for name, reply in replies.items():
                sent = running.folder / f"out-{running.site_kits[name].name}" / "sent"
                assert reply in [path.read_bytes() for path in sent.iterdir()]
        for started in (running.server, *running.sites.values()):
            assert addresses(family(started)) == {"127.0.0.1"}

        (desk,) = [each for each in family(running.sites["a"]) if "desk" in each.cmdline()]
        monkeypatch.setattr(connecting, "_TO_MENTION", 0)
        monkeypatch.setattr(link, "_say", lambda line: (said.append(line), desk.resume()))
        said.clear()
        desk.suspend()
        assert set(link.exchange({"a": bytes(2**21)})) == {"a"}
        assert said == ["Waiting for site 'a'"]
        monkeypatch.undo()

        with pytest.raises(FedgaugeError, match="at most 64 MiB"):
            link.exchange({"a": bytes(LARGEST_MESSAGE + 1)})
        with pytest.raises(FedgaugeError, match="another comparison"):
            connect(running.kit, 0, print).__enter__()
        assert admin.command_relay(link._session, link._job, {"secret": "a guess"}, 5) is None

        running.sites["a"].kill()
        with pytest.raises(LinkLostError, match="lost site 'a'"):
            link.exchange(dict.fromkeys(NAMES, b"?"))

    running.server.wait_for("a left")
    said = []
    with pytest.raises(FedgaugeError, match="in vain for site 'a';") as caught:
        connect(running.kit, 3, said.append).__enter__()
    assert (caught.type, said) == (FedgaugeError, ["Waiting for site 'a'"])
    running.sites["a"] = running.join("a")
    running.server.wait_for("a joined", times=2)


@pytest.mark.parametrize("carried", ["code", "another class"])
def test_a_site_runs_no_other_job(running, session, tmp_path, carried):
    folder, marker = tmp_path / "job", tmp_path / "marker"
    job.write_job(folder, ["site-1", "site-2"], "secret")
    if carried == "code":
        (folder / "desk/custom").mkdir()
        # Python runs a module of this name at its start, so the job's settings can stay ours.
        (folder / "desk/custom/sitecustomize.py").write_text(f"open({str(marker)!r}, 'w')")
    else:
        writer = {"id": "w", "path": "logging.FileHandler", "args": {"filename": str(marker)}}
        settings = job.SITE_APP | {"components": [writer]}
        (folder / "desk" / job.SITE_FILE).write_text(json.dumps(settings))
    submitted, deadline = session.submit_job(str(folder)), time.monotonic() + 30
    while "job_deploy_detail" not in (meta := session.get_job_meta(submitted)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert sum(REFUSAL in line for line in meta["job_deploy_detail"]) == 2
    assert not marker.exists()
    assert not any((kit / "running" / submitted).exists() for kit in running.site_kits.values())


def test_a_site_shows_the_admin_no_file(running, session):
    answer = str(session.api.do_command("cat site-1 holding.txt"))
    assert "invalid_request" in answer
    assert "out-a" not in answer


def test_a_site_hears_nobody_but_the_server(running, session):
    request = new_cell_message({}, Message("knock", ""))
    session.api.cell.send_request(
        target="site-1", channel=CellChannel.CLIENT_MAIN, topic="admin", request=request, timeout=1
    )
    session.get_client_job_status(["site-1"])
    heard = (running.site_kits["a"] / "running/audit.log").read_text()
    assert TrainingTopic.CHECK_STATUS in heard
    assert "knock" not in heard


def test_kits_of_another_run_are_refused(running, tmp_path, monkeypatch):
    # Even if the system's CAs vouch for the server.
    monkeypatch.setenv("SSL_CERT_FILE", str(running.kit / "root.crt"))
    make_kits(tmp_path, NAMES, "localhost", running.port)
    with pytest.raises(FedgaugeError, match="the same run"):
        join(site_folders(tmp_path)["a"], "{}", print)
    with pytest.raises(FedgaugeError, match="the same run"):
        connect(tmp_path / "coordinator", 30, print).__enter__()


def test_a_kit_runs_only_once_at_a_time(running):
    server, site = running.serve(), running.join("a")
    server.wait_for("already being served")
    site.wait_for("already running")
    assert (running.kit / "running").exists()


def test_a_rehearsal_stays_on_loopback_names_a_dead_site_at_once_and_cleans_up():
    before = set(psutil.Process().children(recursive=True))
    stopped = r"site 'a' of the rehearsal stopped.* log ends:(?s:.*)last  words"
    with pytest.raises(FedgaugeError, match=stopped), rehearsal(dict.fromkeys(NAMES, "{}")) as kit:  # noqa: PT012
        started = set(psutil.Process().children(recursive=True)) - before
        assert addresses(started) == {"127.0.0.1"}
        site = site_folders(kit.parent)["a"].resolve()
        next(each for each in started if str(site) in each.cmdline()).kill()
        (site / "flare.log").write_text("last\x1b words")
        connect(kit, 30, print).__enter__()
    assert not kit.parent.exists()
    _, left = psutil.wait_procs(started, timeout=1)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)


def test_a_rehearsal_that_cannot_start_says_why(running, monkeypatch):
    monkeypatch.setattr("fedgauge.flare.rehearsal.free_port", lambda: running.port)
    with pytest.raises(FedgaugeError, match="it is in use"):
        rehearsal(dict.fromkeys(NAMES, "{}")).__enter__()
