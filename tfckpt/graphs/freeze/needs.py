"""The pass that checks what the frozen graph needs from outside.

What no user can supply is refused. The rest gets a warning: without it, the graph fails to run.
"""

from __future__ import annotations

import re

from tfckpt.errors import InvalidError
from tfckpt.graphdef.families import QUEUES, RANDOM
from tfckpt.graphdef.functions import is_compiled
from tfckpt.graphs.freeze.model import WAY_AROUND, Model
from tfckpt.util import text

_PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
_TPU = re.compile(r"\w*TPU\w*|CrossReplicaSum|AllToAll")
_GPU_OR_WORKERS = re.compile(r"(Cudnn|Nccl|Collective)\w+")


def check_outside_needs(model: Model) -> None:
    graph, nodes, warnings = model.graph, model.nodes, model.warnings
    every = [node for subgraph in model.subgraphs() for node in subgraph.nodes.values()]
    for node in every:
        if node.op in _PYTHON:
            raise InvalidError(f"{node} calls Python code, which no graph file holds. {WAY_AROUND}")
        if _TPU.fullmatch(node.op):
            raise InvalidError(
                f"{node} needs a TPU. {WAY_AROUND} Or freeze a graph of the model that was built "
                "for a CPU, with --graph."
            )
        if QUEUES.fullmatch(node.op) and model.request.inference is not False:
            raise InvalidError(
                f"{node} reads from a queue or an iterator, and can't become an input: it is "
                "inside a cond, a loop or a function, or gives no plain tensor. Name a tensor "
                "after it with --input-node (inputs= in Python), or keep it with --no-inference."
            )
    if queues := [node.name for node in every if QUEUES.fullmatch(node.op)]:
        read = {ref for node in nodes.values() for ref in node.inputs if ref.node in queues}
        tensors = [graph.ops.tensor_name(nodes[name], port) for name, port in sorted(read)]
        warnings.append(
            f"the frozen graph still reads from the queue or iterator {text.quoted(queues)}. To "
            f"feed it yourself, name these as inputs: {text.quoted(tensors or queues, 100)}"
        )
    if special := sorted({node.op for node in every if _GPU_OR_WORKERS.fullmatch(node.op)}):
        warnings.append(
            f"the frozen graph can't run on one CPU, as the ops {text.quoted(special)} need a GPU "
            "or other workers. For a CPU, freeze a graph of the model that was built for one, "
            "with --graph (graph= in Python)"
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
