"""A user's script: its own model, algorithm and lambda, and no `__main__` guard."""

import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import torch
from execution import cases

import fedgauge as fg
from fedgauge.algorithms.core import Algorithm, Update
from fedgauge.execution import local
from fedgauge.execution.runner import Runner
from fedgauge.execution.store import TrialStore

FOLDER, PARENT, SMOOTHING = Path(sys.argv[1]), os.getpid(), 0.1
print("started", flush=True)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(4, 256), torch.nn.Linear(256, 10)

    def forward(self, x):
        if os.getpid() != PARENT:
            kind = "copy" if "execution.cases" in sys.modules else "fresh"
            (FOLDER / f"worker-{os.getpid()}").write_text(kind)
        return self.last(self.first(x).tanh())


@dataclass(frozen=True)
class HalfSteps(Algorithm):
    def client_step(self, server, clients):
        return Update(delta=(clients.descend(server.model) - server.model) / 2)


class HoldsBack(cases.Notes):
    """Keeps this process in its first trial until the worker has done all the others."""

    def working_on(self, label, done):
        if done == 1:
            cases.wait_until(lambda: len(cases.stored(FOLDER)) >= len(trials) - 1)


loss = lambda out, y: torch.nn.functional.cross_entropy(out, y, label_smoothing=SMOOTHING)  # noqa: E731
trials = [
    cases.trial(),
    cases.trial(HalfSteps(), Net(), loss=loss, metric=lambda out, y: -out.square().mean()),
    cases.trial(model=Net(), engine="reference"),
    cases.trial(fg.algorithms.Scaffold(), data=fg.data.teacher(clients=3, seed=1)),
]
local.start_up_seconds = lambda: 0
if sys.argv[2] == "fresh":  # Beside another thread, no copy of this process is safe.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
watcher = HoldsBack()
results = Runner(TrialStore(FOLDER), watcher, threads=2).carry_out(cases.stage(trials))
cases.assert_same_results(results, cases.run_here(trials))
print("same", watcher.notes, flush=True)
sys.stdin.read()
