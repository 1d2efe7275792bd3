"""Runs a sweep on two Ray nodes, one of which dies in the middle of a trial."""

import json
import os
import socket
import sys
import threading
from pathlib import Path

import ray
from execution import cases
from ray.cluster_utils import Cluster

import fedgauge as fg
from fedgauge.execution import store
from fedgauge.execution.store import TrialStore

assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
assert os.getpid() == 1, "this belongs in namespaces of its own"
study = Path(sys.argv[1])
found = {"data_sent": 0, "checkpoints": 0}


def counted(function, name, applies=lambda value: True):
    def counting(*arguments, **options):
        found[name] += applies(arguments[0])
        return function(*arguments, **options)

    return counting


def refusal(address):
    try:
        fg.run_study(study, ray=address)
    except fg.FedgaugeError as error:
        return str(error)


wanted = fg.run_study(study, threads=1).summary
found["refusals"] = [refusal("127.0.0.1:9"), refusal("nonsense")]

ray.put = counted(ray.put, "data_sent", lambda value: isinstance(value, fg.Federation))
TrialStore.put_checkpoint = counted(TrialStore.put_checkpoint, "checkpoints")
store.CHECKPOINT_SECONDS = 0

node = {"num_cpus": 1, "object_store_memory": 80 * 2**20}
cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
doomed = cluster.add_node(**node, env_vars={"NODE_IS_DOOMED": "1"})


def kill_the_node():
    cases.wait_until((study.parent / "stuck").exists)
    cluster.remove_node(doomed, allow_graceful=False)


killer = threading.Thread(target=kill_the_node, daemon=True)
killer.start()
cases.command("run", study, "--ray", cluster.address, "--out", study.parent / "out")
killer.join()
found["same"] = fg.load(study.parent / "out").summary == wanted
found["disconnected"] = not ray.is_initialized()
found["counts"] = dict(found)
cluster.shutdown()

one_point = ["sweep.data.input_shift=[0]", "seeds=1"]
store.CHECKPOINT_SECONDS = 30
on_own_ray = fg.run_study(study, overrides=one_point, ray="auto", threads=1).summary
found["auto_same"] = on_own_ray == fg.run_study(study, overrides=one_point, threads=1).summary
print(json.dumps(found))
