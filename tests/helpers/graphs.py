"""The graph fixtures that TensorFlow wrote, the shared cases, and small graphs made by hand."""

import json
import os
import warnings
from pathlib import Path

import pytest

import tfckpt
from tests.helpers.support import FIXTURES
from tfckpt.messages.graph import (
    AttrValue,
    GraphDef,
    MetaGraphDef,
    NameAttrList,
    NodeDef,
    SavedModel,
)

GRAPHS = FIXTURES / "graphs"
EXPECTED = json.loads((GRAPHS / "expected.json").read_text(encoding="utf-8"))
FREEZABLE = [name for name in EXPECTED if not name.startswith("refused_")]
FLOAT, INT32, STRING, RESOURCE = 1, 3, 7, 20


def shared_cases():
    """Parametrize a test over `case`: a case.json with a graph to freeze, and its `folder`."""
    cases = [pytest.param(case, id=case["folder"].name) for case in read_shared_cases()]
    absent = pytest.param(None, marks=pytest.mark.skip(reason="TFCKPT_GRAPHS is not set"))
    return pytest.mark.parametrize("case", cases or [absent])


def read_shared_cases(variable="TFCKPT_GRAPHS"):
    root = os.environ.get(variable)
    files = sorted(Path(root).rglob("case.json")) if root else []
    assert files or not root, f"{variable}={root} holds no cases"
    cases = [json.loads(f.read_text(encoding="utf-8")) | {"folder": f.parent} for f in files]
    return [case for case in cases if case["kind"] == "freeze"]


def freeze(path, output, **options):
    """The frozen graph, and the warnings as one string."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        written = Path(tfckpt.freeze(path, output, **options))
    if written.is_dir():
        graph = read_saved_model(written).graph_def
    else:
        graph = GraphDef.FromString(written.read_bytes())
    return graph, "\n".join(str(w.message) for w in caught)


def read_saved_model(folder):
    return SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


def freeze_fixture(name, output):
    """It keeps its training and its state, so that it computes what TensorFlow recorded."""
    case = EXPECTED[name]
    named = {} if "signature" in case else {"outputs": case["outputs"], "inputs": case["inputs"]}
    return freeze(GRAPHS / name, output, inference=False, **named)


def by_name(graph):
    return {node.name: node for node in graph.node}


def all_nodes(graph):
    return [*graph.node, *(node for f in graph.library.function for node in f.node_def)]


def read_meta(name):
    return MetaGraphDef.FromString((GRAPHS / name / "model.meta").read_bytes())


def written(path, message):
    path.write_bytes(message.SerializeToString())
    return path


def node(name, op, *inputs, **attrs):
    """A node. An attribute is an AttrValue, or a dtype's number."""
    values = {k: v if isinstance(v, AttrValue) else AttrValue(type=v) for k, v in attrs.items()}
    return NodeDef(name=name, op=op, input=inputs, attr=values)


def placeholder(name="x"):
    return node(name, "Placeholder", dtype=FLOAT)


def const(name, shape, dtype=FLOAT, **values):
    tensor = {"dtype": dtype, "tensor_shape": {"dim": [{"size": size} for size in shape]}}
    return node(name, "Const", dtype=dtype, value=AttrValue(tensor=tensor | values))


def variable(name, shape, op="VariableV2"):
    dims = [{"size": size} for size in shape]
    return node(name, op, dtype=FLOAT, shape=AttrValue(shape={"dim": dims}))


def call(name, function, argument, dtype=FLOAT):
    types = {"Tin": AttrValue(list={"type": [dtype]}), "Tout": AttrValue(list={"type": [FLOAT]})}
    f = AttrValue(func=NameAttrList(name=function))
    return node(name, "StatefulPartitionedCall", argument, f=f, **types)


def add_function(graph, name, nodes, result, dtype=FLOAT):
    """A function from the argument `a` to one float. In it, a tensor is `node:output_name:0`."""
    signature = {"name": name, "input_arg": [{"name": "a", "type": dtype}]}
    signature["output_arg"] = [{"name": "result", "type": FLOAT}]
    graph.library.function.add(signature=signature, node_def=nodes, ret={"result": result})
