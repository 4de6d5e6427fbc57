"""The values and shapes of a frozen graph's inputs, and the nodes of its outputs."""

import numpy as np
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import FLOAT, GRAPHS, INT32, STRING, by_name, const, node
from tests.helpers.support import FIXTURES
from tfckpt.messages.graph import AttrValue, GraphDef

BOOL = 10


def shaped(name, sizes, dtype=FLOAT):
    shape = {"unknown_rank": True} if sizes is None else {"dim": [{"size": n} for n in sizes]}
    return node(name, "Placeholder", dtype=dtype, shape=AttrValue(shape=shape))


def sizes_of(placeholder):
    return [dim.size for dim in placeholder.attr["shape"].shape.dim]


@pytest.fixture
def run(cli, tmp_path):
    """Freeze the node `out` with these flags. Gives the result, and the frozen nodes by name."""

    def run(nodes, *flags):
        source, out = tmp_path / "graph.pb", tmp_path / "frozen.pb"
        graphs.written(source, GraphDef(node=nodes, versions={"producer": 27}))
        result = cli("freeze", source, out, "--output-node", "out", *flags)
        return result, out.exists() and by_name(GraphDef.FromString(out.read_bytes()))

    return run


def passed_on(sizes, dtype=FLOAT):
    return [shaped("x", sizes, dtype), node("out", "Identity", "x", T=dtype)]


@pytest.mark.parametrize(
    ("typed", "sizes", "dtype", "expected"),
    [
        ("true", [], BOOL, np.bool_(True)),
        ("False", [], BOOL, np.bool_(False)),
        ("1", None, BOOL, np.bool_(True)),
        ("1", [], FLOAT, np.float32(1)),
        ("1e-3", [], FLOAT, np.float32(0.001)),
        ("1.0", [], INT32, np.int32(1)),
        ("[[1, -2]]", [-1, 2], INT32, np.int32([[1, -2]])),
        ("[true, false]", [2], BOOL, np.array([True, False])),
        ("True", [], STRING, np.array(b"True", object)),
        ('["a", "b"]', [2], STRING, np.array([b"a", b"b"], object)),
    ],
)
def test_a_value_becomes_a_constant(typed, sizes, dtype, expected, run, tmp_path):
    from tfckpt.graphdef import constants
    from tfckpt.graphdef.nodes import from_proto

    _, nodes = run(passed_on(sizes, dtype), "--set", f"x={typed}")
    stored = nodes["x"].attr["value"].tensor
    assert [dim.size for dim in stored.tensor_shape.dim] == list(expected.shape)
    if dtype == STRING:
        assert list(stored.string_val) == expected.ravel().tolist()
    else:
        values = constants.small_values(from_proto(nodes["x"]), None)
        assert values.tolist() == expected.ravel().tolist()


@pytest.mark.parametrize(
    ("typed", "sizes", "dtype", "message"),
    [
        ("1.5", [], INT32, "dtype int32 and shape []"),
        ("3000000000", [], INT32, "dtype int32"),
        ("1e99", [], FLOAT, "dtype float32"),
        ("2", [], BOOL, "dtype bool"),
        ("yes", [], BOOL, "dtype bool"),
        ("1", [-1, 2], FLOAT, "dtype float32 and shape [?, 2]"),
        ("[[1], [2, 3]]", None, FLOAT, "shape unknown"),
    ],
)
def test_a_value_that_does_not_fit(typed, sizes, dtype, message, run):
    result, nodes = run(passed_on(sizes, dtype), "--set", f"x={typed}")
    assert result.status == 2 and message in result.err and not nodes


@pytest.mark.parametrize("value", [False, True])
def test_a_value_folds_its_conds(value, tmp_path):
    folder, out = FIXTURES / "training" / "0.12-placeholder", tmp_path / "frozen.pb"
    graph, _ = graphs.freeze(folder, out, outputs="y", values={"flag": value})
    ops = {each.op for each in graph.node}
    assert not ops & {"Switch", "Merge"}
    assert ("RandomUniform" in ops) == value


@pytest.mark.parametrize(
    "typed", ["1,?,?,3", "[1, None, None, 3]", "(1,-1,-1,3)", "1x?x?x3", " 1, ?, ?, 3 "]
)
def test_ways_to_type_a_shape(typed, run):
    result, nodes = run(passed_on([8, 4, 4, 3]), "--input-shape", f"x={typed}")
    assert sizes_of(nodes["x"]) == [1, -1, -1, 3] and result.err == ""


@pytest.mark.parametrize(("typed", "message"), [("1,2", "Give 4 sizes"), ("1,a,2,3", "no shape")])
def test_a_shape_that_does_not_fit(typed, message, run):
    result, nodes = run(passed_on([8, 4, 4, 3]), "--input-shape", f"x={typed}")
    assert result.status == 2 and message in result.err and not nodes


@pytest.mark.parametrize("first", [8, -1])
def test_a_reshape_follows_the_batch(first, run):
    shape = const("shape", [2], INT32, int_val=[first, 4])
    nodes = [shaped("x", [8, 2, 2]), shape, node("out", "Reshape", "x", "shape", T=FLOAT)]
    result, frozen = run(nodes, "--input-shape", "x=?,2,2")
    assert result.out.splitlines()[-1].split(None, 2) == ["out", "float32", "[?, 4]"]
    assert (frozen["out"].input[1] == "shape") == (first == -1)


@pytest.mark.parametrize("last", ["Squeeze", "Reshape"])
@pytest.mark.parametrize(("op", "is_refused"), [("Neg", True), ("Mean", False)])
def test_a_node_that_was_made_for_the_old_image_size(last, op, is_refused, run):
    sizes, axes = (
        const("sizes", [2], INT32, int_val=[-1, 3]),
        const("axes", [2], INT32, int_val=[1, 2]),
    )
    first = node("first", op, "x", *["axes"] * (op == "Mean"), T=FLOAT)
    out = node("out", last, "first", *["sizes"] * (last == "Reshape"), T=FLOAT)
    nodes = [shaped("x", [-1, 1, 1, 3]), sizes, axes, first, out]
    result, frozen = run(nodes, "--input-shape", "x=1,9,9,3")
    assert ("can't have that shape: node 'out'" in result.err) == is_refused == (not frozen)


def test_an_op_without_a_rule_is_refused(run):
    nodes = [shaped("x", [8, 2]), node("out", "MatrixInverse", "x", T=FLOAT)]
    result, _ = run(nodes, "--input-shape", "x=?,2")
    assert result.status == 2 and "(MatrixInverse) isn't known to work at any size" in result.err


def test_another_input_with_the_old_batch_size_is_named(run):
    nodes = [shaped("x", [8, 2]), shaped("h", [8, 2]), node("out", "Add", "x", "h", T=FLOAT)]
    assert "from 'h'" in run(nodes, "--input-shape", "x=3,2")[0].err
    assert "3 and 4" in run(nodes, "--input-shape", "x=3,2", "--input-shape", "h=4,2")[0].err
    assert run(nodes, "--input-shape", "x=3,2", "--input-shape", "h=3,2")[0].status == 0


def test_a_constant_can_be_set_to_the_new_size_only(run):
    held = const("held", [2, 1], float_val=[1, 2])
    nodes = [shaped("x", [2, 1]), held, node("out", "Add", "x", "held", T=FLOAT)]
    flags = "--input-shape", "x=3,1"
    assert "from 'held'" in run(nodes, *flags)[0].err
    assert run(nodes, *flags, "--set", "held=[[1], [2], [3], [4]]")[0].status == 2
    assert run(nodes, *flags, "--set", "held=[[1], [2], [3]]")[0].status == 0


def test_an_unknown_rank_gets_a_hint(run):
    assert "--input-shape x=" in run(passed_on(None))[0].err


def test_an_input_of_tensorflow_0_keeps_its_shape(tmp_path):
    folder = FIXTURES / "training" / "0.12-always"
    graph, _ = graphs.freeze(folder, tmp_path / "frozen.pb", outputs="y", inference=True)
    assert sizes_of(by_name(graph)["x"]) == [-1, 4, 4, 3]


def leaves(graph):
    used = {name.lstrip("^").split(":")[0] for each in graph.node for name in each.input}
    return {each.name: list(each.input) for each in graph.node if each.name not in used}


def test_each_output_of_a_signature_is_a_leaf_with_its_key(tmp_path):
    outputs = tfckpt.read_graph(GRAPHS / "tf2_calls").signatures["serving_default"].outputs
    found = leaves(graphs.freeze(GRAPHS / "tf2_calls", tmp_path / "frozen.pb")[0])
    assert len(outputs) == 2
    for key, tensor in outputs.items():
        assert found[key] == [tensor.name.removesuffix(":0")]


def test_an_output_that_feeds_another_gets_a_leaf_and_keeps_its_name(run):
    nodes = [shaped("x", []), node("first", "Neg", "x", T=FLOAT), node("out", "Neg", "first", T=1)]
    _, frozen = run(nodes, "--output-node", "first")
    assert frozen["first"].op == "Neg"
    assert leaves(GraphDef(node=frozen.values())) == {"out": ["first"], "first/output": ["first"]}


@pytest.mark.parametrize(("sizes", "op"), [([2, 3], "Identity"), ([3], "SelectV2")])
def test_a_settled_choice_stays_if_it_broadcasts(sizes, op, run):
    inputs = shaped("flag", [], BOOL), shaped("chosen", sizes), shaped("other", [2, 3])
    choice = node("out", "SelectV2", "flag", "chosen", "other", T=FLOAT)
    assert run([*inputs, choice], "--set", "flag=true")[1]["out"].op == op
