"""With no TensorFlow in this process, OpenVINO gets TensorFlow's outputs from frozen graphs."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import openvino
import pytest

import tfckpt
from tests.helpers import graphs
from tests.helpers.graphs import EXPECTED, GRAPHS
from tests.helpers.support import FIXTURES, ROOT

FORMATS = "graphdef", "saved_model"
PUBLISHED = {
    case["folder"].name: case
    for variable in ("TFCKPT_GRAPHS", "TFCKPT_RUNNING")
    for case in graphs.read_shared_cases(variable)
    if "repo" in case["source"]
    and case["inputs"]
    and all(tensor["dtype"] != "string" for tensor in case["inputs"].values())
    and case["folder"].name != "sm2-swr"  # it has ops that OpenVINO lacks
}


def predict(path, feed):
    """A frozen graph's outputs are named by their tensors, and a SavedModel's by their keys."""
    model = openvino.Core().read_model(path)
    names = [port.names | {port.get_node().get_friendly_name()} for port in model.outputs]
    compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    results = compiled({port: feed[(port.names & feed.keys()).pop()] for port in compiled.inputs})
    return {name: results[position] for position, each in enumerate(names) for name in each}


def assert_close(got, expected):
    assert got.shape == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


def test_tensorflow_is_absent():
    assert importlib.util.find_spec("tensorflow") is None


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("training/*-*")), ids=lambda f: f.name)
def test_training_graphs(folder, format, tmp_path):
    expected = np.load(folder / "prediction.npz")
    output = tmp_path / ("model.pb" if format == "graphdef" else "model")
    path = tfckpt.freeze(folder, output, outputs="y", inference=True, format=format)
    port = ":0" if format == "graphdef" else ""
    assert_close(predict(path, {f"x{port}": expected["x"]})[f"y{port}"], expected["y"])


def test_each_output_of_a_signature_has_its_key(tmp_path):
    case = EXPECTED["tf2_calls"]
    outputs = tfckpt.read_graph(GRAPHS / "tf2_calls").signatures["serving_default"].outputs
    feed = {name: np.float32(value) for name, value in case["feeds"][0].items()}
    got = predict(tfckpt.freeze(GRAPHS / "tf2_calls", tmp_path / "model.pb"), feed)
    for key, tensor in outputs.items():
        assert_close(got[f"{key}:0"], case["results"][0][case["outputs"].index(tensor.name)])


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    folder = tmp_path_factory.mktemp("references")
    script, cases = Path(__file__).with_name("reference.py"), PUBLISHED.values()
    python = os.environ["TFCKPT_TENSORFLOW"]
    subprocess.run([python, script, folder, *(case["folder"] for case in cases)], check=True)
    return folder


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_models(name, format, references, cli, tmp_path):
    case, reference = PUBLISHED[name], np.load(references / f"{name}.npz")
    fed = [name for name, tensor in case["inputs"].items() if "value" not in tensor]
    output = tmp_path / ("model.pb" if format == "graphdef" else "model")
    command = ["freeze", case["folder"] / "files", output, "--inference", "--format", format]
    command += ["--output-node", ",".join(case["outputs"]), "--input-node", ",".join(fed)]
    frozen = cli(*command, "--json").json

    feed = {name.replace(":", "_"): reference[f"in {name}"] for name in fed}
    assert sorted(tensor["name"] for tensor in frozen["inputs"]) == sorted(feed)
    for tensor in frozen["inputs"]:
        if tensor["shape"] is None:
            command += "--input-shape", f"{tensor['name']}={feed[tensor['name']].shape}"
    assert cli(*command, "--force").status == 0

    if format == "graphdef":
        got = predict(output, {f"{name}:0": value for name, value in feed.items()})
        results = [got[f"{node}:0"] for node in frozen["output_nodes"].values()]
    else:
        inputs = tfckpt.read_graph(output).signatures["serving_default"].inputs
        got = predict(output, {key: feed[tensor.name] for key, tensor in inputs.items()})
        results = [got[key] for key in frozen["output_nodes"]]
    for name, result in zip(case["outputs"], results, strict=True):
        assert_close(result, reference[f"out {name}"])


def test_the_manual(cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "running.md").read_text(encoding="utf-8")
    for command in re.findall(r"^\$ tfckpt (.*)", page, re.M):
        assert cli(*shlex.split(command)).status == 0
    [code] = re.findall(r"^```python\n(.*?)^```$", page, re.M | re.S)
    exec(code, names := {})
    assert names["cycles"] == 3
