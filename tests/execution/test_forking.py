"""Copies of this process always end, and nothing waits for them in vain."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Connection

import pytest
from execution import cases

from fedgauge import _forking
from fedgauge._forking import Forks, forked_ahead, forked_map

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks"),
    pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning"),
]


@pytest.fixture(autouse=True)
def no_copy_is_left(monkeypatch):
    monkeypatch.setattr(_forking, "can_fork", lambda: True)
    before = set(multiprocessing.active_children())
    yield
    left = set(multiprocessing.active_children()) - before
    for process in left:
        process.kill()
    assert not left


def stall_in_the_answer(sign):
    def send_half(connection, content):
        os.write(connection.fileno(), (10).to_bytes(4) + bytes(5))
        sign.touch()
        time.sleep(100)

    Connection._send_bytes = send_half


def test_a_copy_can_be_ended_in_the_middle_of_its_answer(tmp_path):
    forks = Forks(1)
    forks.submit(stall_in_the_answer, tmp_path / "sent")
    cases.wait_until((tmp_path / "sent").exists)
    writer, ending = forks._result_queue._writer, threading.Thread(target=forks.shutdown)
    ending.start()
    ending.join(5)
    is_stuck = ending.is_alive()
    writer.close()
    assert not is_stuck


def test_the_work_is_done_here_if_only_some_copies_can_be_made(monkeypatch):
    def refuse():
        raise BlockingIOError

    forks = iter([os.fork, refuse])
    monkeypatch.setattr(os, "fork", lambda: next(forks)())
    assert forked_map(abs, [-1, -2], 2) == [1, 2]


def test_an_error_is_raised_once_and_ends_the_other_items():
    with pytest.raises(ValueError, match="non-negative"):
        forked_map(time.sleep, [-1, *[100] * 20], 2)


def test_the_first_call_goes_to_a_prepared_copy_which_may_fork():
    prepared = []

    def where(number):
        return number, prepared, os.getpid(), forked_map(lambda _: os.getppid(), [0, 1], 2)

    with forked_ahead(where, lambda: prepared.append("ready")) as call:
        number, seen, copy, parents = call(7)
        assert (number, seen, parents) == (7, ["ready"], [copy, copy])
        assert call(8)[:3] == (8, [], os.getpid())


@pytest.mark.parametrize("prepare", [lambda: 1 / 0, lambda: os.kill(os.getpid(), 9)])
def test_a_call_that_its_copy_cannot_make_is_made_here(prepare, capfd):
    with forked_ahead(lambda _: os.getpid(), prepare) as call:
        assert call(bytes(10**7)) == os.getpid()
    with forked_ahead(int, list) as call, pytest.raises(ValueError, match="invalid literal"):
        call("seven")
    assert capfd.readouterr().err == ""


def test_a_copy_that_is_never_called_is_not_waited_for():
    with forked_ahead(int, lambda: time.sleep(1000)):
        assert multiprocessing.active_children()


def test_a_copy_that_waits_for_its_call_ends_with_a_killed_parent():
    program = (
        "import os; from fedgauge._forking import forked_ahead\n"
        "with forked_ahead(int, lambda: print('ready', flush=True)): os.kill(os.getpid(), 9)"
    )
    # The output ends only once the copy has gone too.
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (ended.stdout, ended.stderr) == (b"ready\n", b"")
