"""`tfckpt freeze` and `tfckpt graph`."""

import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import GRAPHS
from tfckpt.messages.graph import GraphDef


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.pb"


def test_freeze_ends_with_the_inputs_and_outputs(cli, out):
    status, printed, noted = cli(
        "freeze", GRAPHS / "queue", out, "--output-node", "out", "--input-node", "batch:1"
    )
    assert (status, noted) == (0, "")
    assert printed.splitlines()[1:] == [
        "inputs",
        "  batch_1  float32  [2, 3]",
        "outputs",
        "  out  float32  [1, 3]",
    ]


def test_freeze_as_json(cli, out):
    result = cli(
        "freeze", GRAPHS / "saved_model_v1", out, "--signature", "serving_default", "--json"
    )
    assert result.json == {
        "path": str(out),
        "nbytes": out.stat().st_size,
        "inputs": [{"name": "words", "dtype": "string", "shape": [None]}],
        "outputs": [{"name": "out", "dtype": "float32", "shape": [None, 2]}],
        "initializer": "init_all_tables",
        "output_nodes": {"vectors": "vectors"},
        "training_inputs": {},
        "guessed": False,
        "features": {},
        "state": {},
        "changes": [],
    }
    assert "warning: run the node 'init_all_tables'" in result.err


def test_freeze_replaces_only_by_force(cli, out):
    out.write_bytes(b"old")
    result = cli("freeze", GRAPHS / "tf2_calls", out)
    assert (result.status, out.read_bytes()) == (2, b"old") and "--force" in result.err
    assert cli("freeze", GRAPHS / "tf2_calls", out, "-f").status == 0
    assert tfckpt.open(out).format == "graphdef"


def test_freeze_with_moving_averages(cli, out):
    outputs = "--output-node", "head", "--output-node", "dense/kernel/Shadow/read"
    assert cli("freeze", GRAPHS / "training", out, "--use-ema", *outputs).status == 0
    frozen, average = tfckpt.load(out), tfckpt.load(GRAPHS / "training")["dense/kernel/Shadow"]
    assert (
        frozen["dense/kernel"].tolist()
        == frozen["dense/kernel/Shadow"].tolist()
        == average.tolist()
    )


@pytest.mark.parametrize("flags", [[], ["--use-ema"], ["--step", "2"]])
def test_the_graph_that_is_named_wins_over_the_meta_file(flags, cli, out, tmp_path):
    tfckpt.save(tmp_path / "model-2", tfckpt.open(GRAPHS / "training"))
    meta = graphs.read_meta("training")
    graphs.written(tmp_path / "model-2.meta", meta)
    graphs.by_name(meta.graph_def)["head"].op = "Sub"
    named = graphs.written(tmp_path / "inference.pb", meta.graph_def)
    assert cli("freeze", named, out, "--output-node", "head", *flags).status == 0
    assert graphs.by_name(GraphDef.FromString(out.read_bytes()))["head"].op == "Sub"


def test_graph(cli):
    status, printed, _ = cli("graph", GRAPHS / "training")
    rows = [line.split() for line in printed.splitlines()]
    assert status == 0 and "TensorFlow 2.21.0" in printed and "ApplyAdam:2" in printed
    assert (
        rows[rows.index(["likely", "outputs", "(a", "guess,", "best", "first)"]) + 2][0] == "head"
    )
    assert ["dense/bias", "float32", "[2]", "trainable"] in rows


def test_graph_as_json(cli):
    record = cli("graph", GRAPHS / "saved_model_v1", "--json").json
    words = {"name": "words", "dtype": "string", "shape": [None]}
    assert record["inputs"] == [words] == [record["signatures"]["ids"]["inputs"]["words"]]
    assert record["outputs"] == [{"name": "out", "dtype": "float32", "shape": [None, 2]}]
    assert (record["guessed"], record["missing"]) == (False, ["local"])
    assert {variable["role"] for variable in record["variables"]} == {"trainable", "local"}


def test_names_cannot_drive_the_terminal(cli, tmp_path):
    graph = GraphDef(node=[graphs.placeholder(), graphs.node("\x1b[2J", "Op\x1b", "x")])
    printed = cli("graph", graphs.written(tmp_path / "graph.pb", graph)).out
    assert "\x1b" not in printed and "\\x1b[2J" in printed
