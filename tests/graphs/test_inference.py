"""What is left of a training graph. tests/oracle and tests/openvino check what it computes."""

import numpy as np
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.support import FIXTURES

TRAINING = FIXTURES / "training"
# What the layers of each fixture have, as its models.py lists them.
CHANGES = {
    "0.12-always": "removed 1 dropout; layer0/keep_prob = 1.0; 2 batch norms use their moving",
    "0.12-placeholder": "removed 1 dropout; flag = False; 1 batch norm uses its moving",
    "1.15-always": "removed 1 dropout; 2 batch norms use their moving",
    "1.15-variable": "removed 1 dropout; flag = False; 1 batch norm uses its moving",
    "2.21-always": "removed 1 dropout; layer0/keep = 1.0; 2 batch norms use their moving",
    "2.21-is_test": "removed 1 dropout; flag = True; 1 batch norm uses its moving",
}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.pb"


@pytest.mark.parametrize("name", CHANGES)
def test_no_training_is_left(name, out):
    graph, warned = graphs.freeze(TRAINING / name, out, outputs="y")
    nodes = graphs.all_nodes(graph)
    assert warned == ""
    assert [node.name for node in nodes if node.op.startswith("Placeholder")] == ["x"]
    assert not {"RandomUniform", "Switch", "Merge", "If"} & {node.op for node in nodes}
    assert not any(node.attr["is_training"].b for node in nodes if "FusedBatchNorm" in node.op)


@pytest.mark.parametrize("name", CHANGES)
def test_the_command_says_what_it_changed(name, cli, out):
    result = cli("freeze", TRAINING / name, out, "--output-node", "y")
    assert result.out.splitlines()[1] == f"{CHANGES[name]} statistics"


@pytest.mark.parametrize("name", ["0.12-always", "1.15-always"])
def test_the_batch_statistics_give_way_to_the_stored_ones(name, out):
    tfckpt.freeze(TRAINING / name, out, outputs="y")
    stored, frozen = tfckpt.open(TRAINING / name), tfckpt.open(out)
    averages = [key for key in stored if key.endswith(("/moving_mean", "/moving_variance"))]
    assert averages
    for key in averages:
        np.testing.assert_array_equal(frozen[key], stored[key])


@pytest.mark.parametrize(("name", "layer"), [("0.12-always", "layer3"), ("1.15-always", "layer3")])
def test_layer_norm_and_instance_norm_keep_their_own_statistics(name, layer, out):
    graph, _ = graphs.freeze(TRAINING / name, out, outputs="y")
    assert {n.name.split("/")[0] for n in graph.node if n.op in ("Mean", "Sum")} == {layer}


@pytest.mark.parametrize("name", CHANGES)
def test_no_inference_keeps_the_training(name, cli, out):
    assert cli("freeze", TRAINING / name, out, "--output-node", "y", "--no-inference").status == 0
    assert "RandomUniform" in tfckpt.read_graph(out).ops


@pytest.mark.parametrize(
    ("name", "marked"),
    [("0.12-placeholder", {"flag": False}), ("2.21-always", {"layer0/keep": 1.0})],
)
@pytest.mark.parametrize("how", ["--no-inference", "--input-node={}"])
def test_training_inputs_are_marked(name, marked, how, cli, out):
    result = cli(
        "freeze", TRAINING / name, out, "--output-node", "y", "--json", how.format(*marked)
    )
    assert result.json["training_inputs"] == marked
