"""What `tfckpt graph` prints, with and without --nodes."""

from tests.helpers import graphs
from tests.helpers.graphs import GRAPHS
from tfckpt.messages.graph import GraphDef, MetaGraphDef


def rows(printed):
    return [line.split() for line in printed.splitlines()]


def layers(path, count):
    """A chain of layers in the scope `net`, each with a 4 by 5 weight."""
    nodes, last = [graphs.placeholder()], "x"
    for scope in (f"net/layer{i}" for i in range(count)):
        nodes += [
            graphs.variable(f"{scope}/w", [4, 5]),
            graphs.node(f"{scope}/MatMul", "MatMul", last, f"{scope}/w", T=graphs.FLOAT),
            graphs.node(last := f"{scope}/Relu", "Relu", f"{scope}/MatMul", T=graphs.FLOAT),
        ]
    return graphs.written(path / "graph.pb", GraphDef(node=nodes))


def test_nodes(cli, tmp_path):
    assert rows(cli("graph", layers(tmp_path, 1), "--nodes").out) == [
        ["node", "op", "dtype", "shape", "inputs"],
        ["x", "Placeholder", "float32", "unknown"],
        ["net/layer0/MatMul", "MatMul", "float32", "unknown", "x,", "net/layer0/w"],
        ["net/layer0/Relu", "Relu", "float32", "unknown", "net/layer0/MatMul"],
    ]


def test_nodes_as_json(cli, tmp_path):
    whole = cli("graph", layers(tmp_path, 3), "--json").json
    relu = {"name": "net/layer1/Relu", "op": "Relu", "inputs": ["net/layer1/MatMul"]}
    relu |= {"dtype": "float32", "shape": None}
    assert len(whole["nodes"]) == 7 and not any(key.startswith("_") for key in whole)
    chosen = cli("graph", layers(tmp_path, 3), "--json", "--nodes", "*1/R*").json
    assert chosen == whole | {"nodes": [relu]}


def test_a_glob_that_matches_no_node(cli, tmp_path):
    status, _, error = cli("graph", layers(tmp_path, 1), "--nodes", "Relu")
    assert status == 2 and "graph.pb" in error and "try '*Relu*'" in error


def test_a_large_model_fits_a_screen(cli, tmp_path):
    printed = rows(cli("graph", layers(tmp_path, 100)).out)
    assert len(printed) <= 70
    assert ["net/", "200", "nodes", "unknown", "2,000"] in printed
    assert ["layer0/", "2", "nodes", "unknown", "20"] in printed
    assert ["and", "81", "more:", "see", "--nodes"] in printed
    assert ["and", "80", "more:", "see", "--json"] in printed


def test_the_optimizer_is_only_counted(cli):
    printed = cli("graph", GRAPHS / "training").out
    assert "beta1_power" not in printed and "optimizer state: 6 variables" in printed


def test_the_variables_come_before_the_ops(cli):
    printed = cli("graph", GRAPHS / "training").out
    assert printed.index("\nvariables\n") < printed.index("\nops\n")


def test_a_key_shows_where_it_differs(cli):
    assert ["a", "b"] in [
        row[:1] + row[-1:] for row in rows(cli("graph", GRAPHS / "swapped_keys").out)
    ]


def test_a_training_flag_is_marked(cli):
    assert cli("graph", GRAPHS / "batch_norm", "--json").json["training_inputs"] == {
        "training": False
    }
    marked = [row for row in rows(cli("graph", GRAPHS / "batch_norm").out) if "feed" in row]
    assert marked == [["training", "bool", "[]", "training", "flag:", "feed", "False"]]


def test_equal_signatures_show_once(cli, tmp_path):
    graph = GraphDef(node=[graphs.placeholder("pixels"), graphs.node("y", "Neg", "pixels")])
    meta = MetaGraphDef(graph_def=graph)
    for name in "predict", "serving_default":
        meta.signature_def[name].inputs["pixels"].name = "pixels:0"
        meta.signature_def[name].outputs["scores"].name = "y:0"
    printed = cli("graph", graphs.written(tmp_path / "model.meta", meta)).out
    assert "signature serving_default, predict\n" in printed
    assert (printed.count("pixels"), printed.count("scores")) == (1, 1)
