"""Telling graph files apart and parsing them, whole or damaged."""

import contextlib
import itertools
import random

import pytest
from google.protobuf import text_format

import tfckpt
from tests.helpers import forge, graphs
from tests.helpers.graphs import GRAPHS, const, node, placeholder
from tfckpt import CheckpointError, CorruptCheckpointError
from tfckpt.graphdef.load import load
from tfckpt.messages.graph import GraphDef, MetaGraphDef, SavedModel
from tfckpt.storage.source import Memory

FILES = {
    "training/model.meta": MetaGraphDef,
    "several_savers/graph.pbtxt": GraphDef,
    "tf2_control_flow/saved_model.pb": SavedModel,
    "saved_model_v1/saved_model.pbtxt": SavedModel,
}


def loaded(data, **options):
    return load(Memory(data, "file"), **options)


@pytest.mark.parametrize(("name", "kind"), FILES.items())
def test_the_content_tells_the_kind(name, kind):
    assert loaded((GRAPHS / name).read_bytes()).kind is kind


@pytest.mark.parametrize("name", ["x", "n" * 35, "n" * 200, "é", "node"])
@pytest.mark.parametrize(
    "info", [None, {}, {"tags": ["a"]}, {"stripped_op_list": {"op": [{"name": "A"}]}}]
)
def test_a_graph_is_told_from_a_meta_graph(name, info):
    graph = GraphDef(node=[placeholder(name)])
    for message in graph, MetaGraphDef(meta_info_def=info, graph_def=graph):
        file = loaded(message.SerializeToString())
        assert (file.kind, list(file.nodes)) == (type(message), [name])


def test_a_graph_may_start_with_its_library_or_versions():
    first, rest = GraphDef(), GraphDef(node=[placeholder()]).SerializeToString()
    graphs.add_function(first, "f", [], "a")
    for start in first, GraphDef(versions={"producer": 27}):
        assert list(loaded(start.SerializeToString() + rest).nodes) == ["x"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_as_editors_save_it(encoding):
    meta = graphs.read_meta("training")
    meta.DiscardUnknownFields()
    content = "# A licence\n\n" + text_format.MessageToString(meta)
    assert loaded(content.replace("\n", "\r\n").encode(encoding)).meta == meta


def test_text_is_strict_inside_the_graph_only():
    around = (
        'meta_info_def { newer: "graph_def {" }\ngraph_def {\n node { name: "}" op: "NoOp" %s }\n}'
    )
    assert list(loaded((around % "").encode()).nodes) == ["}"]
    with pytest.raises(CorruptCheckpointError, match=r"3:\d+ .*newer"):
        loaded((around % "newer: 1").encode())


def test_large_constants_stay_in_the_file():
    content = random.Random(0).randbytes(8000)
    graph = GraphDef(node=[const("w", [2000], tensor_content=content)])
    graphs.add_function(graph, "f", graph.node, "w:output:0")
    data = SavedModel(
        saved_model_schema_version=1, meta_graphs=[{"graph_def": graph}]
    ).SerializeToString()
    nodes = graphs.all_nodes(loaded(data).meta.graph_def)
    places = [each.attr["value"].tensor.content_range for each in nodes]
    assert [data[place.offset :][: place.size] for place in places] == [content] * 2


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file(name):
    data = (GRAPHS / name).read_bytes()
    for size in 100, len(data) // 3, len(data) // 2 + 1, len(data) - 2:
        with pytest.raises(CorruptCheckpointError, match=r"^file: .*again"):
            loaded(data[:size])


@pytest.mark.parametrize(
    "data", [b"", b"\0" * 99, b"hello: 1", b"node {" + b"attr { value { func {" * 9999]
)
def test_other_files(data):
    with pytest.raises(CheckpointError, match=r"^file: "):
        loaded(data)


def test_text_that_is_not_utf8():
    with pytest.raises(CorruptCheckpointError, match="its text doesn't parse"):
        loaded(b'node { name: "a" op: "Const" attr { key: "T" value { type: \xff } } }')


def test_empty_nodes_are_refused_before_they_are_parsed():
    with pytest.raises(CorruptCheckpointError, match="has no name or no op"):
        loaded(GraphDef(node=[placeholder()]).SerializeToString() + b"\n\0" * 1000)


def test_a_placeholder_for_the_graph_is_named(tmp_path):
    tfckpt.save(tmp_path / "model", {"w": 1.0})
    (tmp_path / "model.meta").write_bytes(
        b"version https://git-lfs.github.com/spec/v1\noid sha256:"
    )
    with pytest.raises(CheckpointError, match="Git LFS pointer, not a graph"):
        tfckpt.read_graph(tmp_path)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([placeholder(), placeholder()], "two nodes are named 'x'"),
        ([node("x", "Neg", "gone")], "takes 'gone', and no node has that name"),
        ([node("x", "Neg", "y"), node("y", "Identity", "x")], "form a cycle"),
        ([node("x", "Neg", "y:3"), placeholder("y")], "has no output 3"),
        ([graphs.call("x", "gone", "y"), placeholder("y")], "calls the function 'gone'"),
    ],
)
def test_an_inconsistent_graph(nodes, message, tmp_path):
    path = graphs.written(tmp_path / "graph.pb", GraphDef(node=nodes))
    with pytest.raises(CorruptCheckpointError, match=rf"graph\.pb: .*{message}"):
        tfckpt.read_graph(path)
    with pytest.raises(CorruptCheckpointError, match=rf"graph\.pb: .*{message}"):
        tfckpt.freeze(path, tmp_path / "frozen.pb", outputs="x")


def mutate(graph, random):
    """Damage that still parses: rewire, rename or strip one node."""
    functions = graph.library.function
    nodes = random.choice([graph.node, *(function.node_def for function in functions)])
    if not nodes:
        return
    victim, other, how = random.choice(nodes), random.choice(nodes), random.randrange(6)
    if how == 0:
        del victim.input[random.randrange(3) :]
    elif how == 1:
        victim.op = other.op
    elif how == 2 and victim.attr:
        del victim.attr[random.choice(sorted(victim.attr))]
    elif how == 3 and victim.attr and other.attr:
        victim.attr[random.choice(sorted(victim.attr))].CopyFrom(
            other.attr[random.choice(sorted(other.attr))]
        )
    elif how == 4 and victim.input and other.input:
        victim.input[random.randrange(len(victim.input))] = random.choice(other.input)
    else:
        victim.input.extend(list(other.input))


@pytest.mark.filterwarnings("ignore::tfckpt.CheckpointWarning")
@pytest.mark.parametrize(
    "name",
    ["batch_norm", "loop", "mutable_tables", "partitioned", "tf2_control_flow", "tf2_tables"],
)
def test_damaged_graphs_raise_only_our_errors(name, tmp_path, rounds=25):
    [file] = [*(GRAPHS / name).glob("*.meta"), *(GRAPHS / name).glob("*.pb")]
    original, seeded, done = loaded(file.read_bytes()).meta, random.Random(name), 0
    for _ in range(rounds):
        meta = MetaGraphDef.FromString(original.SerializeToString())
        for _ in range(2):
            mutate(meta.graph_def, seeded)
        path = graphs.written(tmp_path / "model.meta", meta)
        with contextlib.suppress(CheckpointError):
            tfckpt.read_graph(path)
        with contextlib.suppress(CheckpointError):
            outputs = graphs.EXPECTED[name]["outputs"]
            tfckpt.freeze(GRAPHS / name, tmp_path / "frozen.pb", graph=path, outputs=outputs)
            done += 1
    assert 0 < done < rounds


@pytest.mark.parametrize("version", [b"", b"\x08\x01"])
def test_a_saved_model_with_its_fields_in_any_order(version):
    parts = [
        MetaGraphDef(meta_info_def={"tags": ["serve"]}),
        MetaGraphDef(graph_def=GraphDef(node=[placeholder()])),
        MetaGraphDef(object_graph_def={"nodes": [{}]}),
        text_format.Parse(
            'signature_def { key: "default" value { method_name: "predict" } }', MetaGraphDef()
        ),
    ]
    for order in itertools.permutations(parts):
        meta = b"".join(part.SerializeToString() for part in order)
        for data, kind in (meta, MetaGraphDef), (forge.field(2, meta) + version, SavedModel):
            assert (loaded(data).kind, list(loaded(data).nodes)) == (kind, ["x"])


def test_a_function_in_the_format_of_tensorflow_0_is_not_called_damaged(tmp_path):
    (tmp_path / "graph.pbtxt").write_text(
        """
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "y" op: "twice" input: "x" }
        library { function {
          signature { name: "twice" input_arg { name: "a" } output_arg { name: "b" } }
          node { ret: "b" op: "Add" arg: "a" arg: "a" }
        } }
        """,
        encoding="utf-8",
    )
    with pytest.raises(CheckpointError, match=r"0\.12") as caught:
        tfckpt.freeze(tmp_path / "graph.pbtxt", tmp_path / "frozen.pb", outputs="y")
    assert not isinstance(caught.value, CorruptCheckpointError)
