"""A stored result is served only for the very same settings, data and code."""

import os
import re
import subprocess
import sys
import types
from collections import OrderedDict
from dataclasses import replace

import pytest
import torch
from execution import cases
from torch import nn

import fedgauge as fg
from fedgauge.execution import identity
from fedgauge.execution.identity import digest

# Each defines `thing`, whose behaviour depends on the number in place of N.
CODE = {
    "constant": "thing = lambda x: x * N",
    "global": "SCALE = N\nthing = lambda x: x * SCALE",
    "global in a comprehension": "SCALE = N\nthing = lambda x: [v * SCALE for v in x]",
    "helper": "def helper(x): return x * N\nthing = lambda x: helper(x)",
    "cached helper": "import functools\n@functools.cache\ndef helper(): return N\n"
    "thing = lambda x: helper()",
    "decorated": "import torch\n@torch.no_grad()\ndef thing(x): return x * N",
    "keyword default": "def thing(x, *, scale=N): return x * scale",
    "recursive": "def thing(x): return thing(x - 1) if x else N",
    "partial": "import functools, torch\nthing = functools.partial(torch.mul, other=N)",
    "captured module": "import torch\ndef make(m): return lambda x: m(x)\n"
    "thing = make(torch.nn.LeakyReLU(N))",
    "base class": "import torch\nclass Base(torch.nn.Module):\n"
    " def forward(self, x): return x * N\nclass Net(Base): pass\nthing = Net()",
    "property": "class A:\n @property\n def scale(self): return N\nthing = A()",
    "static method": "class A:\n @staticmethod\n def scale(): return N\nthing = A()",
    "state behind a repr": "class A:\n def __repr__(self): return 'A'\nthing = A()\nthing.a = N",
    "bound method": "class A:\n def f(self): return self.a\na = A()\na.a = N\nthing = a.f",
    "middle of a long table": "import pandas\nthing = pandas.Series([0] * 500 + [N] + [0] * 500)",
    "object array": "import numpy\nthing = numpy.array([[N], None], dtype=object)",
    "half precision": "import torch\nthing = torch.tensor(N, dtype=torch.bfloat16)",
    "enum": "import enum\nclass Mode(enum.Enum):\n A = N\nthing = Mode.A",
    "named tuple": "import typing\nclass P(typing.NamedTuple):\n a: int\nthing = P(N)",
    "algorithm": "import dataclasses, fedgauge as fg\n@dataclasses.dataclass(frozen=True)\n"
    "class Mine(fg.algorithms.Algorithm):\n mu: float = 0.1\n"
    " def client_step(self, server, clients): return N\nthing = Mine()",
}


def defined(code, number):
    """As in a notebook's cell: there is no file."""
    scope = {"__name__": "__main__"}
    exec(re.sub(r"\bN\b", str(number), code), scope)
    return scope["thing"]


@pytest.mark.parametrize("code", CODE.values(), ids=CODE)
def test_the_same_code_matches_and_changed_code_does_not(code):
    assert digest(defined(code, 2)) == digest(defined(code, 2)) != digest(defined(code, 3))


@pytest.mark.parametrize(
    "code",
    [
        "import helpers\nthing = lambda x: helpers.scaled(x)",
        "def thing(x):\n from helpers import scaled\n return scaled(x)",
    ],
)
def test_a_change_in_another_module_counts(code, monkeypatch, tmp_path):
    def with_helper(number):
        helpers = types.ModuleType("helpers")
        helpers.__file__ = str(tmp_path / "helpers.py")
        exec(f"def scaled(x): return x * {number}", vars(helpers))
        monkeypatch.setitem(sys.modules, "helpers", helpers)
        return digest(defined(code, 0))

    assert with_helper(2) == with_helper(2) != with_helper(3)


def test_comments_do_not_count():
    assert digest(defined("thing = lambda: N", 2)) == digest(defined("#\n\nthing = lambda: N", 2))


def test_what_cannot_be_seen_into_never_matches():
    opaque = (number for number in range(3))
    assert digest(opaque) != digest(opaque)


def test_order_of_layers_tied_weights_and_hooks_count():
    layers = {"a": nn.Linear(2, 2), "b": nn.Linear(2, 2)}
    layers["b"].load_state_dict(layers["a"].state_dict())
    model = nn.Sequential(OrderedDict(layers | {"c": nn.ReLU()}))
    keys = [digest(model), digest(nn.Sequential(OrderedDict({"c": nn.ReLU()} | layers)))]
    model.b.weight = model.a.weight
    keys.append(digest(model))
    model.a.register_forward_hook(lambda module, inputs, output: 2 * output)
    keys.append(digest(model))
    model.a.bias.requires_grad_(False)
    assert len({*keys, digest(model)}) == 5


def test_every_part_of_a_trial_counts_but_its_label(monkeypatch):
    base = cases.trial()
    federation = base.sites.gathered()
    x = federation.test.x.copy()
    x[-1, -1] += 1
    others = [
        cases.trial(data=replace(federation, test=replace(federation.test, x=x))),
        cases.trial(seed=1),
        replace(base, learner=replace(base.learner, best_round=False)),
        cases.trial(fg.algorithms.FedProx(mu=0.0)),
        cases.trial(model=fg.models.mlp((4,), (8,), 10, seed=1)),
        cases.trial(lr=0.06),
        cases.trial(loss=torch.nn.CrossEntropyLoss(label_smoothing=0.1)),
        cases.trial(loss=torch.nn.CrossEntropyLoss(label_smoothing=0.2)),
    ]
    assert len({trial.key for trial in (base, *others)}) == 1 + len(others)
    assert replace(base, label="other").key == base.key
    monkeypatch.setattr(identity, "ENVIRONMENT", ("another build of fedgauge",))
    assert replace(base).key != base.key


def test_keys_are_the_same_in_another_process_and_after_training():
    code = CODE["base class"].replace("x * N", "x if self.training in {True, 'a', 'b'} else N")
    program = (
        "from execution import cases, test_identity as t\n"
        f"print(cases.trial().key, t.digest(t.defined({code!r}, 2)))"
    )
    seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    env = cases.environment(PYTHONHASHSEED=seed)
    printed = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, text=True
    )
    trial = cases.trial()
    trial.learner.fit(trial.sites)
    assert printed.stdout.split() == [trial.key, digest(defined(code, 2))], printed.stderr
