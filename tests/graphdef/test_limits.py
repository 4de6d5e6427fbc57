"""Graphs that are huge, deep, or small but made to explode."""

import tracemalloc

import numpy as np
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import RESOURCE, add_function, by_name, call, const, node, placeholder
from tfckpt import CheckpointError
from tfckpt.graphdef import inline
from tfckpt.graphdef.nodes import Node
from tfckpt.graphdef.op_defs import Ops
from tfckpt.graphs.freeze import write
from tfckpt.messages.graph import AttrValue, GraphDef, MetaGraphDef


@pytest.fixture
def freeze(tmp_path):
    def run(graph, weights=None, outputs="out"):
        path = graphs.written(tmp_path / "model.meta", graph)
        checkpoint = tfckpt.open(tfckpt.save(tmp_path / "model", {"step": "none"})) | (
            weights or {}
        )
        return graphs.freeze(checkpoint, tmp_path / "frozen.pb", graph=path, outputs=outputs)[0]

    return run


def calls(depth, width):
    """Each function calls the next one `width` times in a row."""
    graph = GraphDef(node=[placeholder(), call("out", "f0", "x")])
    for level in range(depth):
        inputs = ["a", *(f"c{i}:output:0" for i in range(width))]
        body = [call(f"c{i}", f"f{level + 1}", inputs[i]) for i in range(width)]
        add_function(graph, f"f{level}", body, inputs[-1])
    add_function(graph, f"f{depth}", [node("neg", "Neg", "a", T=1)], "neg:y:0")
    return graph


def test_a_long_chain_needs_no_recursion(freeze, tmp_path):
    """A handle goes down the chain, whose nodes come in the worst order."""
    count = 10_000
    chain = [node(f"n{i + 1}", "Identity", f"n{i}") for i in range(count)]
    last = node("out", "ReadVariableOp", f"n{count}", dtype=1)
    graph = GraphDef(node=[last, *reversed(chain), graphs.variable("n0", [], "VarHandleOp")])
    frozen = freeze(graph, {"n0": np.float32(2)})
    assert [each.name for each in frozen.node] == [*(f"n{i}" for i in range(count + 1)), "out"]
    assert frozen.node[-2].attr["T"].type == 1
    assert tfckpt.read_graph(tmp_path / "model.meta").outputs[0].name == "out"


def test_deep_calls_need_no_recursion(freeze):
    assert [each.op for each in freeze(calls(1500, 1)).node].count("Neg") == 1


def test_a_cycle_of_calls(freeze):
    graph = calls(3, 1)
    graph.library.function[2].node_def[0].attr["f"].func.name = "f1"
    with pytest.raises(CheckpointError, match=r"call themselves in a cycle: 'f[12]', 'f[12]'"):
        freeze(graph)


def test_inlining_that_would_explode(freeze):
    assert [each.op for each in freeze(calls(5, 2)).node].count("Neg") == 32
    with pytest.raises(CheckpointError, match=f"more than {inline.MAX_NODES:,} nodes"):
        freeze(calls(60, 2))


def test_copies_of_a_large_constant_count_too(freeze):
    graph = calls(12, 2)
    graph.library.function[-1].node_def.append(const("big", [2**18], tensor_content=bytes(2**20)))
    with pytest.raises(CheckpointError, match="inlining its functions would add more than"):
        freeze(graph)


def test_branches_nested_too_deeply(freeze):
    def branch(name, function, argument):
        functions = AttrValue(func={"name": function})
        types = AttrValue(list={"type": [1]})
        attrs = {"then_branch": functions, "else_branch": functions, "Tin": types, "Tout": types}
        return node(name, "If", argument, argument, **attrs)

    graph = GraphDef(node=[placeholder(), branch("out", "f0", "x")])
    for level in range(1000):
        add_function(graph, f"f{level}", [branch("c", f"f{level + 1}", "a")], "c:output:0")
    add_function(graph, "f1000", [], "a")
    with pytest.raises(CheckpointError, match="more than 64 branches or loops"):
        freeze(graph)


def test_a_function_with_an_unknown_op_is_retyped_but_not_inlined(freeze):
    """Nothing says which output `second` is, so the function must keep that name."""
    graph = GraphDef(
        node=[graphs.variable("w", [], "VarHandleOp"), call("out", "f", "w", RESOURCE)]
    )
    body = [node("read", "ReadVariableOp", "a", dtype=1), node("mine", "Custom", "read:value:0")]
    add_function(graph, "f", body, "mine:second:0", RESOURCE)
    frozen = freeze(graph, {"w": np.float32(1)})
    [function] = frozen.library.function
    assert by_name(frozen)["out"].attr["f"].func.name == function.signature.name
    assert (
        list(by_name(frozen)["out"].attr["Tin"].list.type)
        == [function.signature.input_arg[0].type]
        == [1]
    )
    assert [(each.op, *each.input) for each in function.node_def] == [
        ("Identity", "a"),
        ("Custom", "read:output:0"),
    ]
    assert function.ret["result"] == "mine:second:0"


def test_a_constant_that_claims_a_huge_shape_is_not_filled(freeze):
    graph = GraphDef(node=[const("out", [10**8, 10**8], float_val=[1])])
    assert freeze(graph).node[0] == graph.node[0]


def test_2_gib_are_refused_before_anything_is_written(freeze, tmp_path):
    graph = GraphDef(node=[graphs.variable("out", [2**29])])
    with pytest.raises(CheckpointError, match=r"2\.15 GB or more.*2 GiB"):
        freeze(graph, {"out": np.broadcast_to(np.float32(0), 2**29)})
    assert not list(tmp_path.glob("*frozen*"))


def test_the_limit_counts_every_byte(freeze, tmp_path, monkeypatch):
    graph, weights = GraphDef(node=[graphs.variable("out", [9])]), {"out": np.ones(9, np.float32)}
    freeze(graph, weights)
    monkeypatch.setattr(write, "MAX_SIZE", (tmp_path / "frozen.pb").stat().st_size)
    freeze(graph, weights)
    monkeypatch.setattr(write, "MAX_SIZE", write.MAX_SIZE - 1)
    with pytest.raises(CheckpointError, match="2 GiB"):
        freeze(graph, weights)


def test_weights_and_large_constants_are_streamed(tmp_path):
    values = np.arange(12_000_000, dtype=np.float32)
    nodes = [
        graphs.variable("w", values.shape),
        const("c", values.shape, tensor_content=values.tobytes()),
    ]
    graphs.written(tmp_path / "model.meta", GraphDef(node=nodes))
    tfckpt.save(tmp_path / "model", {"w": values})
    tracemalloc.start()
    try:
        tfckpt.freeze(tmp_path, tmp_path / "frozen.pb", outputs=["w", "c"], threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 2
    frozen = GraphDef.FromString((tmp_path / "frozen.pb").read_bytes())
    assert [
        each.attr["value"].tensor.tensor_content == values.tobytes() for each in frozen.node
    ] == [True] * 2


def peak_memory(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_text_file_of_many_graphs_takes_memory_in_proportion(tmp_path):
    def peak(count):
        path = tmp_path / "saved_model.pbtxt"
        path.write_bytes(b"meta_graphs { graph_def {} }\n" * count)
        return peak_memory(lambda: tfckpt.read_graph(path))

    peak(1)  # imports
    assert peak(2000) < 6 * peak(500)


def test_a_choice_between_very_many_variables_is_refused(freeze):
    names = [f"v{i}" for i in range(300)]
    nodes = [node("p", "Placeholder", dtype=10), *(graphs.variable(name, []) for name in names)]
    last = names[0]
    for name in names[1:]:
        nodes += [node(f"{each}/switch", "RefSwitch", each, "p", T=1) for each in (last, name)]
        nodes.append(node(f"{name}/merge", "RefMerge", f"{last}/switch", f"{name}/switch:1", T=1))
        last = nodes[-1].name
    with pytest.raises(CheckpointError, match="200"):
        freeze(GraphDef(node=nodes), dict.fromkeys(names, np.float32(1)), last)


def test_looking_up_one_output_of_a_saver_does_not_copy_them_all():
    """There is a lookup for each variable, so a copy would make the time quadratic."""
    count, ops = 100_000, Ops(MetaGraphDef())
    restore = Node("restore", "RestoreV2", attrs={"dtypes": AttrValue(list={"type": [1] * count})})
    assert ops.dtype(restore, count - 1) == 1
    assert peak_memory(lambda: ops.dtype(restore, count - 1)) < count
