"""Ray runs in namespaces of its own: it sees only loopback, and none of it outlives the test."""

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from execution import cases

import fedgauge as fg

# The nodes cannot import this file, since its folder is not on their path.
MODEL = """
import os, pathlib, time
import torch

class Net(torch.nn.Module):
    def __init__(self, input_shape, outputs):
        super().__init__()
        self.layer = torch.nn.Linear(input_shape[0], outputs)

    def forward(self, x):
        if "NODE_IS_DOOMED" in os.environ:
            calls = os.environ["NODE_IS_DOOMED"] = str(int(os.environ["NODE_IS_DOOMED"]) + 1)
            if int(calls) > 30:
                pathlib.Path(FOLDER, "stuck").touch()
                time.sleep(3600)
        while "RAY_RAYLET_PID" in os.environ and not os.path.exists(FOLDER + "/stuck"):
            if "NODE_IS_DOOMED" in os.environ:
                break
            time.sleep(0.1)
        return self.layer(x.tanh())
"""
SWEEP = """[sweep]
data.input_shift = [0, 5]
model = [{factory = "net.py:Net"}]
algorithms = [["scaffold"]]
"""


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")
def test_two_nodes_give_the_local_result_though_one_dies(tmp_path):
    (tmp_path / "net.py").write_text(f"FOLDER = {str(tmp_path)!r}\n{MODEL}")
    words = cases.script("two_nodes.py", cases.write_study(tmp_path, SWEEP))
    # Not under `tmp_path`, whose name is too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as home:
        # Without this file, Ray asks cloud providers' addresses where it is.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = cases.environment(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )
        env.pop("RAY_ADDRESS", None)
        flags = ["--net", "--pid", "--mount-proc", "--kill-child"]
        found = cases.run_in_namespace(flags, "ip link set lo up", words, env=env, cwd=home)
    assert found["same"]
    assert found["counts"]["data_sent"] == 2, "once for each point"
    assert found["counts"]["checkpoints"] > 0
    assert found["disconnected"]
    assert found["auto_same"]
    assert "no Ray cluster answers at 127.0.0.1:9" in found["refusals"][0]
    assert "must be 'auto' or HOST:PORT" in found["refusals"][1]


def test_without_ray_the_message_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(fg.FedgaugeError, match=r"pip install 'fedgauge\[ray\]'"):
        fg.run_study(cases.write_study(tmp_path), ray="auto")
