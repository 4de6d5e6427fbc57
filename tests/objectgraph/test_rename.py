"""The object graph follows its keys. tests/oracle/test_edits.py has TensorFlow confirm it."""

import random
import re

import numpy as np
import pytest

from tests.helpers.trees import (
    GRAPH,
    V,
    is_tree,
    node_at,
    objects,
    opened,
    random_rename,
    random_tree,
    restored,
    slot_key,
)
from tfckpt import CheckpointError
from tfckpt.messages import TrackableObjectGraph

MODEL = objects(
    {"enc/a/w": 1, "enc/b": 2, "dec/w": 3, "opt/step": 4, "save_counter": 5},
    ties={"enc/tied": "dec/w", "head/w": "dec/w", "encoder": "enc"},
    slots={("enc/b", "opt", "m"): 6, ("dec/w", "opt", "m"): 7},
    tables=["enc/vocab"],
)


@pytest.fixture
def model(tmp_path):
    return opened(tmp_path, MODEL)


def sub(pattern, new):
    return lambda name: re.sub(pattern, new, name)


def test_dropped_variables_lose_their_edges(model):
    view = model.select("enc/*")
    assert (restored(view, "enc/b"), restored(view, "enc/b", "opt")) == (2, 6)
    assert [node_at(view, path)[1] for path in ("dec/w", "enc/tied", "head/w")] == [None] * 3
    nodes = node_at(view, "enc")[0]
    keys = {attribute.checkpoint_key for node in nodes for attribute in node.attributes}
    assert keys == {"enc/a/w" + V, "enc/b" + V, slot_key("enc/b"), "enc/vocab/.ATTRIBUTES/table"}


@pytest.mark.parametrize(
    ("pattern", "new", "expected"),
    [
        (
            "^enc/",
            "body/encoder/",
            {"body/encoder/a/w": 1, "body/encoder/tied": 3, "encoder/b": 2, "enc/b": None}
            | {("body/encoder/b", "opt"): 6},
        ),
        ("^enc/", "", {"a/w": 1, "tied": 3, ("b", "opt"): 6, "enc/b": None}),
        ("^enc/", "enc/inner/", {"enc/inner/b": 2, "enc/inner/tied": 3, "enc/b": None}),
        ("^enc/", "dec/", {"dec/b": 2, "dec/w": 3, "dec/tied": 3}),
        ("^", "net/", {"net/head/w": 3, ("net/dec/w", "net/opt"): 7, "head/w": None}),
        ("^(?!save)", "net/", {"net/head/w": 3, "save_counter": 5}),
        ("^(enc|dec)/", lambda m: "dec/" if m[1] == "enc" else "enc/", {"enc/w": 3, "dec/b": 2}),
        ("^enc/b/", "head/b/", {"head/b": 2, "head/w": 3, ("head/b", "opt"): 6}),
        ("^dec/w/", "head/w/", {"head/w": 3, "dec/w": None}),
        ("^dec/w/", "dec/", {"dec": 3, ("dec", "opt"): 7}),
        ("^dec/w/", "dec/w/w/", {"dec/w/w": 3}),
        ("^dec/w/.ATT", "out/.ATT", {"out": 3, ("out", "opt"): 7}),
        ("^dec/", "v1..5/", {"v1.5/w": 3}),
        ("opt/", "train/adam/", {"train/adam/step": 4, ("enc/b", "train/adam"): 6}),
        ("^opt/", "adam/", {"adam/step": 4, ("enc/b", "adam"): 6, ("enc/b", "opt"): 6}),
        ("/m/", "/velocity/", {("enc/b", "opt", "velocity"): 6, ("enc/b", "opt"): None}),
    ],
)
def test_rename(model, pattern, new, expected):
    view = model.rename(sub(pattern, new))
    found = {at: restored(view, *([at] if isinstance(at, str) else at)) for at in expected}
    assert found == expected


@pytest.mark.parametrize(
    ("pattern", "new", "message"),
    [
        ("^enc/a/w/.*", "plain", "keep the old name's suffix"),
        ("^enc/a/w/", "enc/b/w/", "inside a variable"),
        ("^enc/a/w/", "dec/", "inside a variable"),
        ("^enc/a/w/", "head/w/", "tied variable"),
        ("^dec/w/", "encoder/w/", "shared object"),
        ("^enc/b/.OPT", "enc/a/w/.OPT", "together with its variable"),
        ("^enc/b/.OPTIMIZER_SLOT/", "x/", "stay a slot"),
        ("SLOT/opt", "SLOT/adam", "would be split"),
        ("b/.OPTIMIZER_SLOT/opt", "b/.OPTIMIZER_SLOT/adam", "would be split"),
        ("^opt/step", "step", "would lose its slots"),
        ("vocab(.*-keys)", r"words\1", "are one object"),
        ("-keys", "-names", "must end in '-keys'"),
    ],
)
def test_what_cannot_be_expressed(model, pattern, new, message):
    with pytest.raises(CheckpointError, match=message):
        model.rename(sub(pattern, new))


def test_half_a_hash_table_is_refused(model):
    with pytest.raises(CheckpointError, match="are one object"):
        model.select(exclude="*-keys")
    with pytest.raises(CheckpointError, match="both its keys and its values"):
        model | {"t/.ATTRIBUTES/table-keys": [1]}


def test_a_dropped_objects_name_is_free(model):
    view = model.select(exclude="dec/*").rename(sub("^enc/b/", "head/"))
    assert restored(view, "head") == 2


def test_keras_positions_do_not_outlive_a_move(tmp_path):
    first, second = "layer_with_weights-0", "layer_with_weights-1"
    tensors = objects({f"{first}/w": 1, f"{second}/w": 2}, {"layer-1": first, "layer-2": second})
    view = opened(tmp_path, tensors).rename(sub(r"\d", lambda m: str(int(m[0]) + 1)))
    assert [restored(view, f"{at}/w") for at in (second, "layer-1", "layer-2")] == [1, None, None]


def test_an_optimizer_without_variables_stays_where_its_slots_say(tmp_path):
    checkpoint = opened(tmp_path, objects({"a": 1, "b": 2}, slots={("a", "opt", "m"): 3}))
    assert restored(checkpoint.rename(sub("^", "net/")), "net/a", "opt") == 3


def test_an_object_with_its_own_saver_stays(tmp_path):
    tensors = objects({"enc/w": 1}, ties={"other": "enc/custom"})
    graph = TrackableObjectGraph.FromString(tensors[GRAPH])
    graph.nodes[-1].registered_saver.name = "Custom.Saver"
    graph.nodes[-1].registered_saver.object_name = "enc/custom"
    checkpoint = opened(tmp_path, tensors | {GRAPH: graph.SerializeToString(), "its/data": 1})
    nodes, number = node_at(checkpoint.rename(sub("^enc", "body")), "enc/custom")
    assert nodes[number].registered_saver.name == "Custom.Saver"
    with pytest.raises(CheckpointError, match="saver of its own"):
        checkpoint.select("enc/*")


def test_random_renames_restore_or_are_refused(tmp_path):
    base, done = opened(tmp_path, {}), 0
    for seed in range(400):
        rng = random.Random(seed)
        paths, ties = random_tree(rng)
        values = {path: number for number, path in enumerate(paths)}
        slots = {(path, "opt", "m"): number + 100 for path, number in values.items()}
        view = base | objects(values, {at: paths[n] for at, n in ties.items()}, slots)
        for _ in range(3):
            rename = random_rename(rng, paths)
            paths = [rename(path + V).removesuffix(V) for path in paths]
            try:
                view = view.rename(rename)
            except CheckpointError:
                assert ties or not is_tree(paths), seed
                break
            assert is_tree(paths), seed
            found = [(restored(view, path), restored(view, path, "opt")) for path in paths]
            assert found == [(number, number + 100) for number in range(len(paths))], seed
            done += 1
    assert done > 600


def test_added_keys_get_nodes(model):
    view = model | {"new/w" + V: 8.0, slot_key("new/w"): 9.0, "dec/w" + V: 0.0, "notes": "text"}
    found = restored(view, "new/w"), restored(view, "new/w", "opt"), restored(view, "head/w")
    assert found == (8, 9, 0)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("head/w" + V, "tied variable"),
        ("enc" + V, "holds variables"),
        ("enc/b/w" + V, "inside a variable"),
        (slot_key("nowhere"), "variable that is not there"),
        ("enc/b", "To replace that variable"),
    ],
)
def test_added_keys_that_would_go_unused(model, name, message):
    with pytest.raises(CheckpointError, match=message):
        model | {name: np.float32(0)}


def test_merged_graphs_keep_ties_and_slots(model, tmp_path):
    other = objects({"new/w": 8, "enc/b": 0}, {"out": "new/w"}, {("new/w", "opt", "m"): 9})
    view = model | opened(tmp_path, other)
    assert [restored(view, path) for path in ("out", "enc/b", "head/w")] == [8, 0, 3]
    assert [restored(view, path, "opt") for path in ("out", "enc/b")] == [9, 6]


def test_two_copies_merge_under_two_prefixes(model):
    view = model.rename(sub("^", "teacher/")) | model.rename(sub("^", "student/"))
    assert restored(view, "student/head/w", "student/opt") == 7
    assert node_at(view, "student/head/w")[1] != node_at(view, "teacher/head/w")[1]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (objects({"head/w": 0}), "calls this variable"),
        (objects({"enc/b": 0}, {"dec/w": "enc/b"}), "tied to another"),
        (objects({"enc/b/w": 0}), "inside a variable"),
        (objects({"enc": 0}), "holds variables"),
    ],
)
def test_graphs_that_disagree(model, other, message):
    with pytest.raises(CheckpointError, match=message):
        model | other
