"""The last pass: warn of what the frozen graph still needs from outside."""

from __future__ import annotations

from tfckpt.graphdef import constants
from tfckpt.graphdef.freeze import inference
from tfckpt.graphdef.freeze.model import Model
from tfckpt.graphdef.freeze.startup import FROM_FILE
from tfckpt.graphdef.nodes import QUEUES, Origins
from tfckpt.util import text

_PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def warn_of_outside_needs(model: Model) -> None:
    graph, nodes, assets, warnings = model.graph, model.nodes, model.assets, model.warnings
    every = [node for subgraph in model.subgraphs() for node in subgraph.nodes.values()]
    warnings += inference.warnings(nodes, every[len(nodes) :])
    if queues := [node.name for node in every if QUEUES.fullmatch(node.op)]:
        read = {ref for node in nodes.values() for ref in node.inputs if ref.node in queues}
        tensors = [graph.ops.tensor_name(nodes[name], port) for name, port in sorted(read)]
        warnings.append(
            f"the frozen graph still reads from the queue or iterator {text.quoted(queues)}. To "
            f"feed it yourself, name these as inputs: {text.quoted(tensors or queues, 100)}"
        )
    if calls := [node.name for node in every if node.op in _PYTHON]:
        warnings.append(f"the Python code that {text.quoted(calls)} calls is not part of the graph")

    origin = Origins(nodes)
    files = {name: node for name, node in assets.items() if name in nodes}
    for node in nodes.values():
        if node.op in FROM_FILE and (path := origin.node(node.input(1))).op == "Const":
            files.setdefault(path.name, path)
    for name, node in files.items():
        paths = constants.strings(node, graph.source)[0] if "value" in node.attrs else []
        warnings.append(
            f"the frozen graph needs the asset file {text.quoted(paths) or 'that it was made with'}"
            f". If the file is elsewhere, feed its path to the node '{text.shorten(name)}'"
        )
