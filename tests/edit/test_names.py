"""Select, rename, merge and variable names."""

import pickle

import numpy as np
import pytest

import tfckpt
from tests.helpers.support import fingerprints
from tests.helpers.trees import GRAPH, V, objects, opened, restored
from tfckpt import CheckpointError

PLAIN = {"enc/a/kernel": 1, "enc/bias": 2, "dec/bias": 3, "odd[0]*": 4}


@pytest.fixture
def plain(tmp_path):
    return opened(tmp_path, PLAIN)


@pytest.mark.parametrize(
    ("globs", "exclude", "expected"),
    [
        (["enc/*"], (), [1, 2]),
        (["*bias", "enc/a/kerne?"], "dec/*", [1, 2]),
        ([], ["enc/*", "dec/bias"], [4]),
        (["odd[0]*"], (), [4]),
    ],
)
def test_select(plain, globs, exclude, expected):
    assert list(plain.select(*globs, exclude=exclude).values()) == expected


def test_rename_keeps_order_and_allows_swaps(plain):
    swapped = plain.rename({"enc/bias": "dec/bias", "dec/bias": "enc/bias"})
    assert list(swapped.items())[1:3] == [("dec/bias", 2), ("enc/bias", 3)]
    assert dict(plain.rename(str.upper)) == {name.upper(): v for name, v in PLAIN.items()}
    assert dict(plain) == PLAIN


def test_merge_prefers_the_second(plain, tmp_path):
    extra = {"enc/bias": 7, "new": 8}
    assert dict(plain | extra) == dict(plain | opened(tmp_path, extra)) == PLAIN | extra


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c.select("enc/*", "nope*"), "no tensor matches 'nope"),
        (lambda c: c.select("bias"), r"try '\*bias\*'"),
        (lambda c: c.select(exclude="nope"), "no tensor matches"),
        (lambda c: c.select(exclude="*"), "no tensor is left"),
        (lambda c: c.rename({"enc/bais": "x"}), "Did you mean 'enc/bias'"),
        (lambda c: c.rename({"enc/bias": "dec/bias"}), "collide"),
        (lambda c: c.rename(lambda name: None), "must be a string"),
        (lambda c: c.rename({"enc/bias": GRAPH}), "only the object graph"),
        (lambda c: c.rename({"enc/bias": "enc/bias" + V}), "silently skip"),
        (lambda c: c | {"w" + V: 1.0}, "silently skip"),
    ],
)
def test_mistakes(plain, edit, message):
    with pytest.raises(CheckpointError, match=message):
        edit(plain)


def test_the_graph_comes_and_goes_with_the_style_of_the_names(plain):
    styled = plain.rename(lambda name: name + V)
    assert restored(styled, "enc/a/kernel") == 1
    assert dict(styled.rename(lambda name: name.removesuffix(V))) == PLAIN


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({"a/k": "dense/kernel", "b": "dense/bias"}, ["dense/kernel", "dense/bias", "c"]),
        ({"a/k": "Variable", "b": "Variable", "c": "step"}, ["a/k", "b", "step"]),
        ({"a/k": "c", "b": "a/k"}, ["a/k", "b", "c"]),
    ],
)
def test_variable_names_fall_back_to_paths(tmp_path, names, expected):
    checkpoint = opened(tmp_path, objects({"a/k": 1, "b": 2, "c": 3}, tables=["t"], names=names))
    named = checkpoint.with_variable_names()
    assert list(named) == [*expected, "t/table-keys", "t/table-values"]
    assert [named[name] for name in expected] == [1, 2, 3]


VIEWS = {
    "select": lambda c: c.select("w*"),
    "rename": lambda c: c.rename(lambda name: "net/" + name),
    "merge": lambda c: c | c,
    "cast": lambda c: c.cast("float16"),
    "strip": lambda c: c.without_optimizer(),
    "ema": lambda c: c.with_ema(),
    "names": lambda c: c.with_variable_names(),
    "average": lambda c: tfckpt.average([c, c]),
}
TRAINED = objects({"w": 1.25}, slots={("w", "opt", "m"): 2.25, ("w", "opt", "average"): 3.25})


@pytest.mark.parametrize("edit", VIEWS.values(), ids=VIEWS)
def test_making_a_view_reads_no_weight(tmp_path, edit):
    path = tfckpt.save(tmp_path / "c", TRAINED)
    shard = tmp_path / "c.data-00000-of-00001"
    shard.write_bytes(bytes(12) + shard.read_bytes()[12:])
    view = edit(tfckpt.open(path))
    with pytest.raises(tfckpt.CorruptCheckpointError):
        tfckpt.save(tmp_path / "out", view)


@pytest.mark.parametrize("edit", VIEWS.values(), ids=VIEWS)
def test_views_pickle(tmp_path, edit):
    view = edit(opened(tmp_path, TRAINED))
    assert fingerprints(pickle.loads(pickle.dumps(view))) == fingerprints(view)


@pytest.mark.parametrize("graph", [b"\xff", b"\n\x04\n\x02\x08\x09", np.int32(1)])
def test_an_unreadable_graph_can_only_be_dropped(tmp_path, graph):
    checkpoint = opened(tmp_path, {"a" + V: 1, "b" + V: 2, GRAPH: graph})
    with pytest.raises(CheckpointError, match="graph is unreadable"):
        tfckpt.save(tmp_path / "out", checkpoint.select("a*"))
    assert dict(checkpoint.rename(lambda name: name[0])) == {"a": 1, "b": 2}
