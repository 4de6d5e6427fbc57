"""The pass that turns state, such as a stateful RNN's, into an input and an output.

A variable is state if the outputs read it and a run of the model writes it. A frozen graph can't
keep the new value, so the caller has to carry it to the next run.
"""

from __future__ import annotations

import collections

from tfckpt.errors import InvalidError
from tfckpt.graphdef.families import EXITS, PASSES_ON, PLACEHOLDERS, VARIABLES, WRITES
from tfckpt.graphdef.flow import Context, ControlFlow
from tfckpt.graphdef.nodes import Node, Nodes, Origins, Ref, upstream, walk
from tfckpt.graphdef.restores import ASSIGNS, shared_name
from tfckpt.graphs import signatures
from tfckpt.graphs.freeze import averages, flags
from tfckpt.graphs.freeze.batch_norm import FUSED
from tfckpt.graphs.freeze.model import Model, live_nodes
from tfckpt.graphs.freeze.rewrite import rewrite_variable_ops
from tfckpt.messages.graph import AttrValue
from tfckpt.util import text

_REARRANGES = {"Identity", "IdentityN", "Pack", "ConcatV2", "Reshape", "StridedSlice", "Unpack"}


def find_separate_updates(model: Model, needed: Nodes) -> list[Node]:
    """The assignments of state that a TF1 program runs beside its outputs, as Keras does.

    Such an assignment stores a result of the forward pass in a variable that the result was
    computed from. An optimizer's step or a moving average doesn't count, because it stores a value
    that the forward pass doesn't compute.
    """
    nodes, variable = model.nodes, Origins(model.nodes, PASSES_ON)

    def is_result(name: str) -> bool:
        node = nodes[name]
        if node.op in EXITS:  # A loop's last state need not be among the outputs.
            return nodes[node.input(0).node].input(0).node in needed
        return name in needed and node.op not in FUSED and bool(node.inputs)

    def step(name: str) -> list[str]:
        return nodes[name].feeders if nodes[name].op in _REARRANGES and name not in needed else []

    found = []
    for node in nodes.values():
        if node.op in ASSIGNS and node.name not in needed:
            written = variable(node.input(0)).node
            if written in needed and any(map(is_result, walk([node.input(1).node], step))):
                sources = _sources(nodes, node)
                if written in sources and any(n.op in PLACEHOLDERS for n in sources.values()):
                    found.append(node)
    return found


def _sources(nodes: Nodes, write: Node) -> Nodes:
    """What the written value is computed from."""
    return {name: nodes[name] for name in walk([write.input(1).node], lambda n: nodes[n].feeders)}


def expose_state(model: Model) -> None:
    if model.request.inference is False:
        return
    needed = upstream(model.nodes, [ref.node for ref in model.outputs])
    separate = find_separate_updates(model, needed)
    carried = _written_and_read(model, needed)
    if not carried and not separate:
        return
    variable, writes = Origins(model.nodes, PASSES_ON), collections.defaultdict(list)
    for node in *needed.values(), *separate:
        if node.op in WRITES:
            writes[variable(node.input(0)).node].append(node)
    flow = ControlFlow(model.nodes)
    for name in dict.fromkeys([*carried, *(variable(node.input(0)).node for node in separate)]):
        own = writes[name]
        if len(own) == 1 and _is_power_iteration(model, own[0]):
            continue
        is_plain = len(own) == 1 and flow.contexts[own[0].name] == Context()
        if not is_plain or model.nodes[name].op not in VARIABLES:
            raise InvalidError(
                f"the variable '{text.shorten(name)}' carries state from run to run, and is "
                "written more than once, or inside a cond or a loop. So it can't become an input "
                "and an output. Choose other outputs, or pass --no-inference (inference=False in "
                "Python) for a graph that starts each run from the checkpoint's value."
            )
        _expose(model, model.nodes[name], own[0])


def _written_and_read(model: Model, needed: Nodes) -> list[str]:
    """The variables that the outputs' own run both writes and reads, when it predicts."""
    every = needed, *(function.nodes for function in model.reached_from(needed))
    if not any(node.op in WRITES for nodes in every for node in nodes.values()):
        return []
    trial = flags.try_values(model, model.training_inputs)
    live = live_nodes(trial)[trial]
    averages.turn_off_updates(trial, live)
    trial.nodes = upstream(trial.nodes, [ref.node for ref in trial.outputs])
    read = {shared_name(node) for node in live.values() if node.op in (*VARIABLES, "Const")}
    return [name for name in rewrite_variable_ops(trial) if shared_name(model.nodes[name]) in read]


def _is_power_iteration(model: Model, write: Node) -> bool:
    """Spectral norm refines a vector from the weights alone, and training has made it converge."""
    ops = [node.op for node in _sources(model.nodes, write).values()]
    has_weights = sum(op in VARIABLES for op in ops) > 1
    return has_weights and ops.count("MatMul") > 1 and PLACEHOLDERS.isdisjoint(ops)


def _expose(model: Model, variable: Node, write: Node) -> None:
    _, dtype, shape, _, _ = model.variables.of(variable)
    value, attrs = write.input(1), {"T": AttrValue(type=dtype)}
    if write.op in ASSIGNS:
        result = Node(f"{variable.name}/next", "Identity", (value,), attrs=attrs)
    else:
        old = Ref(variable.name)
        if variable.op == "VarHandleOp":
            read = Node(f"{old}/read", "ReadVariableOp", (old,), attrs={"dtype": attrs["T"]})
            old = model.add(read)
        op = write.op.removeprefix("Assign").removesuffix("VariableOp")
        result = Node(f"{variable.name}/next", op, (old, value), attrs=attrs)
    output = model.add(result)
    info = signatures.TensorInfo(variable.name, signatures.dtype_name(dtype), shape)
    model.input_infos[variable.name] = info
    model.outputs = [*model.outputs, output]
    model.output_infos.append(info._replace(name=output.node))
    model.state[variable.name] = output.node
