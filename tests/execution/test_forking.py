"""Copies of this process always end, and nothing waits for them in vain."""

import multiprocessing
import os
import sys
import threading
import time
from multiprocessing.connection import Connection

import pytest
from execution import cases

from fedgauge import _forking
from fedgauge._forking import Forks, forked_map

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
