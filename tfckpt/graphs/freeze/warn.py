"""The last pass: warn of what the frozen graph still needs from outside."""

from __future__ import annotations

import re

from tfckpt.graphdef import constants
from tfckpt.graphdef.families import QUEUES, RANDOM
from tfckpt.graphdef.functions import is_compiled
from tfckpt.graphdef.nodes import Origins
from tfckpt.graphs.freeze.model import Model
from tfckpt.graphs.freeze.startup import FROM_FILE
from tfckpt.util import text

_PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_SPECIAL_HARDWARE = re.compile(r"\w*TPU\w*|CrossReplicaSum|AllToAll|(Cudnn|Nccl|Collective)\w+")


def warn_of_outside_needs(model: Model) -> None:
    graph, nodes, assets, warnings = model.graph, model.nodes, model.assets, model.warnings
    every = [node for subgraph in model.subgraphs() for node in subgraph.nodes.values()]
    if queues := [node.name for node in every if QUEUES.fullmatch(node.op)]:
        read = {ref for node in nodes.values() for ref in node.inputs if ref.node in queues}
        tensors = [graph.ops.tensor_name(nodes[name], port) for name, port in sorted(read)]
        warnings.append(
            f"the frozen graph still reads from the queue or iterator {text.quoted(queues)}. To "
            f"feed it yourself, name these as inputs: {text.quoted(tensors or queues, 100)}"
        )
    if calls := [node.name for node in every if node.op in _PYTHON]:
        warnings.append(f"the Python code that {text.quoted(calls)} calls is not part of the graph")
    if special := sorted({node.op for node in every if _SPECIAL_HARDWARE.fullmatch(node.op)}):
        warnings.append(
            f"the frozen graph can't run on one CPU, as the ops {text.quoted(special)} need a TPU, "
            "a GPU or other workers. Freeze a graph of the model that was built for a CPU, with "
            "--graph (graph= in Python)"
        )
    if custom := sorted({node.op for node in every if graph.ops.is_custom(node)}):
        warnings.append(
            f"today's TensorFlow lacks the ops {text.quoted(custom)}, so it imports the frozen "
            "graph only after their library is loaded"
        )
    for function in model.functions.values():
        drawn = [node.name for node in function.nodes.values() if RANDOM.fullmatch(node.op)]
        if drawn and is_compiled(function.proto.attr):
            warnings.append(
                f"XLA draws the random numbers of {text.quoted(drawn, 3)}. A Session's optimizer "
                "may compute them without XLA, and then the same seed gives other numbers"
            )

    origin = Origins(nodes)
    files = {name: node for name, node in assets.items() if name in nodes}
    for node in nodes.values():
        if node.op in FROM_FILE and (path := origin.node(node.input(1))).op == "Const":
            files.setdefault(path.name, path)
    for name, node in files.items():
        if name in assets and model.request.is_saved_model:  # the file is copied
            continue
        paths = constants.strings(node, graph.source)[0] if "value" in node.attrs else []
        warnings.append(
            f"the frozen graph needs the asset file {text.quoted(paths) or 'that it was made with'}"
            f". If the file is elsewhere, feed its path to the node '{text.shorten(name)}'"
        )
