"""Times a peer under each of its ordinary ways to use the cores."""

import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from peers.environments import run_offline
from peers.problem import Problem


def _launches(peer, python, threads):
    """Each setting's name, command and environment variables."""
    script = Path(__file__).with_name(f"with_{peer}.py").resolve()
    if peer == "fedjax":
        yield "jit", [python, script], {}
        if threads > 1:
            devices = f"--xla_force_host_platform_device_count={threads}"
            yield "pmap", [python, script], {"XLA_FLAGS": devices}
    elif peer == "pfl":
        yield "threads", [python, script], {"OMP_NUM_THREADS": str(threads)}
        torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={threads}"]
        variables = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        yield "processes", [python, *torchrun, "--master-addr=127.0.0.1", script], variables
    else:
        yield "actors", [python, script], {"OMP_NUM_THREADS": "1"}


def _described(layer):
    kind = type(layer).__name__
    return kind, layer.padding[0] if kind == "Conv2d" else getattr(layer, "p", 0)


def time_peer(peer, python, data, model, **settings):
    """For each setting, its name, the median seconds of a round and the final weights."""
    x, y = (np.stack(column) for column in zip(*data.values(), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        problem = Problem(folder, tuple(map(_described, model)), **settings)
        problem.save(x, y, [values.detach().numpy() for values in model.parameters()])
        for setting, command, variables in _launches(peer, python, problem.threads):
            run_offline([*command, folder], variables)
            seconds, weights = problem.result()
            yield setting, median(seconds), weights
