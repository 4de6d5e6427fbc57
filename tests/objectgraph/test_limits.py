"""Object graphs that are huge or deep."""

import pickle

import pytest

import tfckpt
from tests.helpers.trees import GRAPH, V, objects, opened
from tfckpt import CheckpointError
from tfckpt.messages import varint
from tfckpt.objectgraph.graph import ObjectGraph

LIMIT = "over the limit of 64 MB, 250,000 objects"
EDITS = {
    "select": lambda c: c.select("w*"),
    "rename": lambda c: c.rename(lambda name: "net/" + name),
    "merge": lambda c: c | {"new" + V: 1.0},
    "strip": lambda c: c.without_optimizer(),
    "ema": lambda c: c.with_ema(),
    "names": lambda c: c.with_variable_names(),
}


def huge(folder, data=b"\x0a\x00" * 3_000_000):
    tensors = {GRAPH: data, "w" + V: 1.0, "v" + V: 2.0}
    return tfckpt.save(folder / "huge.npz", tensors, compress=True)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr("tfckpt.objectgraph.graph.MAX_OBJECTS", 100)
    monkeypatch.setattr("tfckpt.objectgraph.graph.MAX_ENTRIES", 400)
    monkeypatch.setattr("tfckpt.objectgraph.graph.MAX_BYTES", 10_000)


def test_too_many_objects(tmp_path, cli):
    path = huge(tmp_path)
    with pytest.raises(CheckpointError, match=LIMIT) as caught:
        tfckpt.open(path).without_optimizer()
    assert caught.value.file == path
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert tfckpt.open(path)["w" + V] == 1
    assert cli("ls", path).status == 0
    assert list(tfckpt.open(path).rename(lambda name: name[0])) == ["w", "v"]


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize(
    "data",
    [
        b"\x0a\x00" * 101,
        b"\x0a" + varint.encode(802) + b"\x12\x00" * 401,
        b"\x0a" + varint.encode(10_003) + b"\x7a" + varint.encode(10_000) + bytes(10_000),
    ],
    ids=["objects", "entries", "bytes"],
)
def test_every_edit_refuses(tmp_path, small_limits, edit, data):
    with pytest.raises(CheckpointError, match="over the limit"):
        EDITS[edit](tfckpt.open(huge(tmp_path, data)))


def test_a_graph_at_the_limit_is_read_and_none_above_it_is_made(tmp_path, small_limits):
    checkpoint = opened(tmp_path, objects({f"v{number}": 1 for number in range(99)}))
    assert len(checkpoint.with_variable_names()) == 99
    with pytest.raises(CheckpointError, match="over the limit"):
        checkpoint | {"one_more" + V: 1.0}


def test_a_deep_graph_is_renamed_without_recursion_or_a_walk_for_each_level(tmp_path):
    path = ("n",) * 20_000  # a cost of the depth squared would not end
    deep = opened(tmp_path, {"a": 1.0, "b": 2.0}).rename(lambda n: "/".join([*path, n]) + V)
    graph = ObjectGraph(deep.rename(lambda name: "q/" + name)[GRAPH].item())
    for name in "ab":
        key = graph.find(("q", *path, name)).attributes[0].checkpoint_key
        assert key == "/".join(["q", *path, name]) + V
