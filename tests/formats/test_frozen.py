"""Frozen graphs as their constants. tests/fixtures/make_frozen.py writes the files."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from tests.helpers import forge, graphs, packing
from tests.helpers.forge import field
from tests.helpers.runs import fails, put
from tests.helpers.server import Server
from tests.helpers.support import FIXTURES, digest
from tfckpt.checkpoint import contents_of
from tfckpt.messages.graph import GraphDef

FROZEN = FIXTURES / "frozen"
EXPECTED = json.loads((FROZEN / "digests.json").read_text(encoding="utf-8"))
FILES = ["frozen.pb", "frozen.pbtxt", "saved_model/saved_model.pb"]


def facts(checkpoint):
    return {
        r["name"]: {
            "dtype": r["dtype"],
            "shape": list(r["shape"]),
            "sha256": digest(checkpoint[r["name"]]),
        }
        for r in checkpoint.records()
    }


def const(name, shape, values, dtype=1):
    tensor = field(1, dtype) + field(2, forge.shape(shape)) + values
    value = field(5, field(1, b"value") + field(2, field(8, tensor)))
    return field(1, field(1, name.encode()) + field(2, b"Const") + value)


@pytest.mark.parametrize("name", [*FILES, "saved_model"])
@pytest.mark.parametrize("mmap", [True, False])
def test_constants_equal_tensorflows(name, mmap):
    with tfckpt.open(FROZEN / name, mmap=mmap) as checkpoint:
        assert checkpoint.format == "graphdef" and tfckpt.verify(checkpoint).ok
        assert facts(checkpoint) == facts(tfckpt.open(checkpoint.path)) == EXPECTED


def published_cases():
    root = os.environ.get("TFCKPT_GRAPHS")
    if not root:
        return [pytest.param(None, marks=pytest.mark.skip(reason="TFCKPT_GRAPHS is not set"))]
    folders = [
        file.parent
        for file in sorted(Path(root).rglob("case.json"))
        if "frozen-" in file.parent.name
    ]
    assert folders, f"TFCKPT_GRAPHS={root} holds no frozen graph"
    return [pytest.param(folder, id=folder.name) for folder in folders]


@pytest.mark.parametrize("folder", published_cases())
def test_published_graphs(folder):
    case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
    expected = case["tensors"] | {
        f"{function}/{name}": tensor
        for function, tensors in case.get("library_tensors", {}).items()
        for name, tensor in tensors.items()
    }
    for path in folder / "files" / case["graph"], folder / "files":
        assert facts(tfckpt.open(path)) == expected


@pytest.mark.parametrize("name", FILES[::2])
def test_raw_constants_are_mapped_in_place(name):
    with tfckpt.open(FROZEN / name, mmap=True) as checkpoint:
        for tensor in "kernel", "indices":
            assert np.shares_memory(checkpoint[tensor], checkpoint[tensor])
            assert not checkpoint[tensor].flags.writeable


@pytest.mark.parametrize("name", FILES)
def test_weights_are_told_from_other_constants(name):
    arrays = contents_of(FROZEN / name).arrays
    others = {name for name, array in arrays.items() if not array.is_weight}
    assert others == {"shape", "epsilon", "words", "indices"}


@pytest.mark.parametrize("output", ["m", "m.npz"])
def test_converting_and_editing(tmp_path, output):
    assert facts(tfckpt.open(tfckpt.convert(FROZEN / "frozen.pb", tmp_path / output))) == EXPECTED
    edited = tfckpt.open(FROZEN / "frozen.pb").select("k*").rename({"kernel": "w"}).cast("float16")
    assert pickle.loads(pickle.dumps(edited.tensors["w"]))[1].tolist() == [3, 4, 5]


def test_it_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="graphdef can only be read"):
        tfckpt.save(tmp_path / "x.pb", {"w": 1}, format="graphdef")
    with pytest.raises(ValueError, match="tfckpt freeze"):
        tfckpt.save(tmp_path / "x.pb", {"w": 1})


@pytest.mark.parametrize("kind", packing.KINDS)
@pytest.mark.parametrize("name", FILES)
def test_in_an_archive(tmp_path, kind, name):
    files = {f"top/{name}": (FROZEN / name).read_bytes(), "top/labels.txt": b"cat\n"}
    archive = packing.pack(tmp_path / "a", kind, files)
    for path in archive, archive / "top" / name:
        assert facts(tfckpt.open(path)) == EXPECTED


@pytest.mark.parametrize("name", [*FILES, "saved_model"])
def test_over_http(name):
    pytest.importorskip("aiohttp")
    with Server(FROZEN) as server:
        assert facts(tfckpt.open(f"{server.url}/{name}")) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_editors_save_it(tmp_path, encoding):
    content = "# A licence.\n" * 400 + (FROZEN / "frozen.pbtxt").read_text(encoding="utf-8")
    content += '# op: "VariableV2"\n'
    file = put(tmp_path, "g.pbtxt", content.replace("\n", "\r\n").encode(encoding))
    assert facts(tfckpt.open(file)) == EXPECTED


def test_a_tiny_constant_that_claims_a_huge_shape(tmp_path):
    values = field(5, np.array([1, 2], "<f4").tobytes())
    checkpoint = tfckpt.open(put(tmp_path, "g.pb", const("w", [1 << 25, 1 << 25], values)))
    assert checkpoint.tensors["w"][0, :3].tolist() == [1, 2, 2]
    assert checkpoint.tensors["w"][-1, -1] == 2
    with pytest.raises(ValueError, match="limit for such constants is 4 GB"):
        tfckpt.convert(checkpoint.cast("float16"), tmp_path / "out.npz")


def test_filled_constants_share_their_limit(tmp_path):
    nodes = const("a", [9 * 10**8], b"") + const("b", [2 * 10**8], b"") + const("c", [2], b"")
    checkpoint = tfckpt.open(put(tmp_path, "g.pb", nodes))
    assert checkpoint["c"].tolist() == [0, 0]
    fails(checkpoint.path, "'a': it repeats a value", ValueError)


def test_a_huge_constant_of_strings(tmp_path):
    file = put(tmp_path, "g.pb", const("w", [1 << 20, 1 << 20], field(8, b"ab"), dtype=7))
    assert tfckpt.open(file).tensors["w"][5, :2].tolist() == [b"ab", b"ab"]
    assert "limit" in tfckpt.verify(file).problems[0].message


def test_a_bad_constant_spoils_only_itself(tmp_path):
    nodes = const("short", [99], field(4, bytes(300))) + const("fine", [1], field(4, bytes(4)))
    assert [p.tensor for p in tfckpt.verify(put(tmp_path, "g.pb", nodes)).problems] == ["short"]


def test_a_variable_inside_a_function_is_not_frozen(tmp_path):
    graph = GraphDef(node=[graphs.const("c", []), graphs.call("out", "f", "c")])
    graphs.add_function(graph, "f", [graphs.variable("w", [])], "w:ref:0")
    fails(graphs.written(tmp_path / "g.pb", graph), "not frozen", FileNotFoundError)


def test_two_constants_of_one_name(tmp_path):
    fails(put(tmp_path, "g.pb", const("w", [], b"") * 2), "'w': two constants have this name")


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_graph(tmp_path, name):
    file = put(tmp_path, name, (FROZEN / name).read_bytes()[:-333])
    assert fails(file, "truncated|damaged", tfckpt.CorruptCheckpointError).file == str(file)


def test_another_programs_text_graph(tmp_path):
    fails(put(tmp_path, "g.pbtxt", 'node {\n  calculator: "Flow"\n}\n'), "none of the formats")
