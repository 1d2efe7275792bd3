import gzip
import hashlib
import json

import numpy as np
import pytest
import torch
from data_cases import idx_bytes, rows_of, write_files
from torch.utils.data import Dataset, IterableDataset, TensorDataset

import fedgauge as fg

X = np.arange(60, dtype=np.float32).reshape(20, 3)
Y = np.arange(20) % 2
EXPECTED = fg.data.federate(X, Y, clients=2).fingerprint


def leaf_file(users):
    by_user = {name: {"x": x, "y": y} for name, (x, y) in users.items()}
    sizes = [len(y) for _, y in users.values()]
    return json.dumps({"users": list(users), "num_samples": sizes, "user_data": by_user}).encode()


def test_idx_reads_big_endian_numbers(tmp_path):
    write_files(tmp_path, {"x": idx_bytes(X, 0x0D), "y": idx_bytes(Y.astype(np.int32), 0x0C)})
    assert fg.data.idx(tmp_path / "x", tmp_path / "y", clients=2).fingerprint == EXPECTED
    with pytest.raises(fg.FedgaugeError, match="swap them"):
        fg.data.idx(tmp_path / "y", tmp_path / "x")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an IDX file"),
        (b"\n<html>Not found</html>", "a web page"),
        (idx_bytes(X, 0x0D)[:-1], "needs 252 bytes, but it has 251"),
        (idx_bytes(X, 0x0D)[:6], "cut off"),
        (gzip.compress(idx_bytes(X, 0x0D), mtime=0)[:-9], "cut off"),
    ],
    ids=["empty", "page", "short body", "short header", "short gzip"],
)
def test_a_damaged_idx_file_is_named(tmp_path, content, message):
    path = write_files(tmp_path, {"x": content}) / "x"
    with pytest.raises(fg.FedgaugeError, match=message):
        fg.data.idx(path, path)


@pytest.mark.parametrize("read", [fg.data.npz, fg.data.leaf, lambda path: fg.data.idx(path, path)])
def test_a_missing_file_is_named(tmp_path, read):
    with pytest.raises(fg.FedgaugeError, match=r"cannot read .*absent: No such file"):
        read(tmp_path / "absent")


def test_npz_reads_named_arrays_and_never_unpickles(tmp_path):
    path = tmp_path / "own.npz"
    np.savez(
        path, x=X, y=Y, site=np.where(X[:, 0] < 15, b"north", b"south"), boxed=Y.astype(object)
    )
    assert fg.data.npz(path, clients=2).fingerprint == EXPECTED
    by_site = fg.data.npz(path, client="site")
    assert sorted(rows_of(by_site, "north")[0][:, 0]) == [0, 3, 6, 9, 12]
    assert by_site.origin.checksums == {"own.npz": hashlib.sha256(path.read_bytes()).hexdigest()}
    with pytest.raises(fg.FedgaugeError, match="did you mean 'site'"):
        fg.data.npz(path, client="sites")
    with pytest.raises(fg.FedgaugeError, match="not as objects"):
        fg.data.npz(path, target="boxed")


@pytest.mark.parametrize(
    ("stored", "shape"), [((5, 6), (1, 5, 6)), ((5, 6, 3), (3, 5, 6)), ((3, 5, 6), (3, 5, 6))]
)
def test_images_of_bytes_get_channels_first_and_unit_pixels(tmp_path, stored, shape):
    np.savez(tmp_path / "own.npz", x=np.full((20, *stored), 51, dtype=np.uint8), y=Y)
    federation = fg.data.npz(tmp_path / "own.npz")
    assert federation.input_shape == shape
    assert (federation.train.x == np.float32(0.2)).all()


def test_leaf_keeps_the_last_short_chunk_of_users(tmp_path):
    users = {f"writer {n}": ([[n, 0.5]] * 5, [n % 3] * 5) for n in range(101)}
    chunks = [dict(list(users.items())[at : at + 100]) for at in (0, 100)]
    files = {f"all_data_{n}.json": leaf_file(chunk) for n, chunk in enumerate(chunks)}
    federation = fg.data.leaf(write_files(tmp_path / "leaf", files))
    assert set(federation.clients) == set(users)
    assert (federation.rows, federation.origin.dropped) == (505, {})
    assert rows_of(federation, "writer 100")[0].tolist() == [[100, 0.5]] * 5
    assert federation.origin.checksums == {
        n: hashlib.sha256(c).hexdigest() for n, c in files.items()
    }


def test_leaf_keeps_its_own_test_rows_unless_asked(tmp_path):
    write_files(tmp_path / "train", {"a.json": leaf_file({"a": ([[0.0] * 4] * 10, [0] * 10)})})
    write_files(tmp_path / "test", {"a.json": leaf_file({"a": ([[1] * 4] * 2, [1] * 2)})})
    federation = fg.data.leaf(tmp_path, input_shape=(1, 2, 2))
    assert [split.y.tolist() for split in federation.parts.values()] == [[0] * 8, [0] * 2, [1] * 2]
    assert (federation.input_shape, federation.train.x.dtype) == ((1, 2, 2), np.float32)
    assert set(federation.origin.checksums) == {"train/a.json", "test/a.json"}
    assert len(fg.data.leaf(tmp_path, test_share=0.5).test.y) == 6


def test_leaf_text_becomes_character_tokens(tmp_path):
    write_files(
        tmp_path, {"a.json": leaf_file({"Puck": (["to b", "o be", " be,"], ["e", ",", " "])})}
    )
    federation = fg.data.leaf(tmp_path)
    spell = np.array(federation.class_names)
    texts = {"".join(spell[x]) + spell[y] for x, y in zip(*rows_of(federation), strict=True)}
    assert texts == {"to be", "o be,", " be, "}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_leaf_reads_what_windows_editors_save(tmp_path, encoding):
    text = '{"users": ["Zoe\u0308"], "user_data": {"Zoë": {"x": [[1.5]], "y": [1]}}}\r\n'
    assert fg.data.leaf(write_files(tmp_path, {"A.JSON": text.encode(encoding)})).clients == (
        "Zoë",
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"user_data": {', "not valid JSON.*line 1"),
        (b"[1, 2]", "not a LEAF file"),
        (b'{"user_data": {"\xe9": 1}}', "save it as UTF-8"),
        (b'{"user_data": {"a": {}, "a": {}}}', "key 'a' twice"),
        (b'{"users": ["a"], "user_data": {}}', "lists user 'a'"),
        (leaf_file({"a": ([[1]], [0])}).replace(b"[1], ", b"[9], "), '"num_samples" says 9'),
        (leaf_file({"a": ([[1]], [0, 1])}), "1 inputs but 2 targets"),
        (leaf_file({"a": ([[1], [1, 2]], [0, 1])}), "user 'a'.* differ in length"),
        (leaf_file({"a": ([[1], [None]], [0, 1])}), "missing value"),
        (leaf_file({"a": ([[1], [2]], [0, "1"])}), "mixes numbers and text"),
        (leaf_file({"a": ([[1]], [0]), "b": ([[1, 2]], [0])}), r"user 'b'.*\(2,\).*user 'a'"),
        (leaf_file({"a": (["000001.jpg"], [0])}), "are text, such as '000001.jpg'"),
        (leaf_file({"a": ([], [])}), "has any rows"),
    ],
)
def test_a_bad_leaf_file_is_explained(tmp_path, content, message):
    with pytest.raises(fg.FedgaugeError, match=message):
        fg.data.leaf(write_files(tmp_path, {"a.json": content}))


class ReusedBuffer(Dataset):
    """Never raises IndexError, and hands out the same tensor every time."""

    buffer = torch.empty(3)

    def __len__(self):
        return 20

    def __getitem__(self, position):
        return self.buffer.copy_(torch.tensor(X[position % 20])), int(Y[position % 20])


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


@pytest.mark.parametrize(
    "dataset", [TensorDataset(torch.tensor(X), torch.tensor(Y)), ReusedBuffer(), Stream()]
)
def test_every_kind_of_torch_dataset_gives_its_rows(dataset):
    assert fg.data.torch_dataset(dataset, clients=2).fingerprint == EXPECTED


def test_one_torch_dataset_for_each_client():
    federation = fg.data.torch_dataset({"b": Stream(), 7: [(X[0], 1)]})
    assert {c: len(rows_of(federation, c)[1]) for c in federation.clients} == {"7": 1, "b": 20}
    with pytest.raises(fg.FedgaugeError, match=r"item 1 of the dataset of client 'b' has shape"):
        fg.data.torch_dataset({"b": [(X[0], 1), (X[:2], 1)]})
    with pytest.raises(fg.FedgaugeError, match="must be a pair"):
        fg.data.torch_dataset(TensorDataset(torch.tensor(X)))
