"""Runs `Auto` for real, to check its replay and to time its probes."""

import json
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import fedgauge as fg
from fedgauge.sites.evaluator import Evaluator
from fedgauge.training.rounds import Rounds


def live_auto(setting, seed: int, path: Path) -> dict:
    if not path.exists():
        setting.train(seed, rounds=1)  # Loads the compiled kernels, which is no cost of training.
        seconds = Counter()
        with _timed(Evaluator, "probe", seconds), _timed(Rounds, "advance", seconds):
            run = setting.train(seed, switch=fg.switch.Auto())
        time_share = seconds["probe"] / seconds.total()
        path.write_text(json.dumps({**asdict(run.switch), "time_share": time_share}))
    return json.loads(path.read_text())


def _timed(owner: type, name: str, seconds: Counter):
    method = getattr(owner, name)

    def timed(*arguments):
        start = time.process_time()
        result = method(*arguments)
        seconds[name] += time.process_time() - start
        return result

    return mock.patch.object(owner, name, timed)
