import json
import sys

import numpy as np
import pytest
from data_cases import mnist_files, write_files
from pydantic import ValidationError

import fedgauge as fg
from fedgauge.studyfile.imports import import_object
from fedgauge.studyfile.sources import SOURCES

FACTORY = """
import fedgauge as fg

def build(clients=2):
    return fg.data.federate([[n / 2] for n in range(20)], [0, 1] * 10, clients=clients)

def forgetful():
    build()
"""


def section(folder, /, **keys):
    return SOURCES[keys["source"]].model_validate(keys, context={"folder": folder})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A study file's folder, with data of several kinds beside it."""
    write_files(tmp_path / "images", mnist_files())
    np.savez(tmp_path / "own.npz", x=np.arange(40.0), y=np.arange(40) % 4, site=np.arange(40) // 20)
    users = {"a": {"x": [[1.0], [2.0]], "y": [0, 1]}}
    (tmp_path / "users.json").write_text(json.dumps({"user_data": users}))
    (tmp_path / "own_data.py").write_text(FACTORY)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        ("teacher", {}),
        ("teacher", {"model_similarity": 0.5, "input_shift": 2, "hidden": [30], "seed": 3}),
        ("synthetic", {}),
        ("digits", {}),
        (
            "digits",
            {"partition": "dirichlet", "concentration": 0.1, "unseen_clients": 2, "seed": 1},
        ),
        ("mnist", {"folder": "images", "partition": "sorted_share", "sorted_share": 0.5}),
        ("fashion_mnist", {"folder": "images", "files": "test"}),
        ("npz", {"path": "own.npz", "client": "site"}),
        ("leaf", {"path": "users.json"}),
        (
            "idx",
            {
                "images": "images/t10k-images-idx3-ubyte.gz",
                "labels": "images/t10k-labels-idx1-ubyte.gz",
            },
        ),
    ],
)
def test_a_study_file_gives_what_python_gives_even_once_saved(folder, source, keys):
    expected = getattr(fg.data, source)(**keys).fingerprint
    first = section(folder, source=source, **keys)
    saved = section(folder / "elsewhere", **first.model_dump(mode="json"))
    assert first.load().fingerprint == saved.load().fingerprint == expected


@pytest.mark.parametrize(
    ("keys", "change"),
    [
        (
            {"model_similarity": 0.5},
            lambda f: fg.data.shuffle_labels(f, model_similarity=0.5, seed=4),
        ),
        ({"rotation_angles": [0, 30]}, lambda f: fg.data.rotate(f, angles=[0, 30])),
        ({"noise": 0.5}, lambda f: fg.data.add_noise(f, noise=0.5, seed=4)),
        ({"scored_on": "pooled"}, lambda f: fg.data.pool_targets(f)),
        ({"swapped_share": 0.5}, lambda f: fg.data.swap_targets(f, share=0.5, seed=4)),
        (
            {"drift_phases": 2, "drift_rounds": 3, "drift_by": "input"},
            lambda f: fg.data.add_drift(f, phases=2, rounds_per_phase=3, by="input", seed=4),
        ),
    ],
)
def test_shifts_and_scenarios_are_keys(folder, keys, change):
    plain = fg.data.digits(seed=4)
    loaded = section(folder, source="digits", seed=4, **keys).load()
    assert loaded.fingerprint == change(plain).fingerprint != plain.fingerprint


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"source": "teacher", "concentration": 0.5}, "unknown key 'concentration'"),
        ({"source": "teacher", "manifold": "erf"}, "only with ambient_dimension"),
        ({"source": "digits", "input_shift": 1}, "unknown key 'input_shift'"),
        ({"source": "mnist", "split": "letters"}, "unknown key 'split'"),
        ({"source": "mnist", "concentration": 0.5}, "does not apply to partition 'iid'"),
        ({"source": "emnist", "partition": "shard"}, "did you mean 'shards'"),
        ({"source": "cifar10", "partition": "natural"}, "needs a client id"),
        ({"source": "leaf", "path": "a", "clients": 3}, "does not apply to partition 'natural'"),
        ({"source": "digits", "drift_by": "row"}, "both drift_phases and drift_rounds"),
        ({"source": "digits", "scored_on": "pooled", "swapped_share": 1}, "remove one"),
        ({"source": "table", "path": "a", "target": "y", "clients": 3}, "only with partition"),
        ({"source": "hugging_face", "inputs": "x", "target": "y"}, "either path"),
    ],
)
def test_a_key_that_does_not_apply_is_an_error_before_any_data_is_read(tmp_path, keys, message):
    with pytest.raises(ValidationError, match=message):
        section(tmp_path, **keys)


def test_a_table_takes_partitions_and_shifts_too(folder):
    lines = [f"{'ab'[n % 2]},{n * 37 % 11 / 4},{'wxyz'[n // 20]}" for n in range(80)]
    (folder / "own.csv").write_text("\n".join(["site,dose,kind", *lines]))
    columns = {"client": "site", "target": "kind"}
    plain = fg.data.table("own.csv", **columns)
    keys = {"source": "table", "path": "own.csv", **columns}
    assert section(folder, **keys).load().fingerprint == plain.fingerprint
    partitioning = {"partition": "sorted_share", "sorted_share": 0.5, "clients": 4}
    expected = fg.data.shuffle_labels(
        fg.data.repartition(plain, **partitioning), model_similarity=0
    )
    loaded = section(folder, model_similarity=0, **keys, **partitioning).load()
    assert loaded.fingerprint == expected.fingerprint


@pytest.mark.parametrize("factory", ["own_data:build", "own_data.py:build"])
def test_a_factory_beside_the_study_file_builds_the_federation(folder, factory):
    first = section(folder, source="python", factory=factory, settings={"clients": 4})
    federation = section(folder / "elsewhere", **first.model_dump(mode="json")).load()
    assert (len(federation.clients), federation.rows, federation.origin.name) == (4, 20, factory)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"factory": "own_data.build"}, "must look like"),
        ({"factory": "own_data:biuld"}, "did you mean 'build'"),
        ({"factory": "absent.py:build"}, r"cannot find .*absent\.py"),
        ({"factory": "absent.inner:build"}, "cannot find module 'absent'"),
        ({"factory": "broken:build"}, "importing broken raised .*No module named 'absent'"),
        ({"factory": "own_data:fg"}, "must be a function"),
        ({"factory": "own_data:forgetful"}, "returned NoneType"),
        ({"factory": "own_data:build", "settings": {"size": 1}}, "TypeError.*'size'"),
    ],
)
def test_a_bad_factory_is_explained(folder, keys, message):
    (folder / "broken.py").write_text("import absent")
    with pytest.raises(fg.FedgaugeError, match=message):
        section(folder, source="python", **keys).load()


def test_two_studies_modules_of_one_name_stay_apart(tmp_path):
    search_path = list(sys.path)
    for study in ("first", "second"):
        folder = write_files(tmp_path / study, {"model.py": f"NAME = {study!r}".encode()})
        assert import_object("model:NAME", folder) == study
    assert import_object("json.decoder:JSONDecoder.decode", tmp_path) is json.JSONDecoder.decode
    assert sys.path == search_path
