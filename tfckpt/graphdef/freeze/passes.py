"""Plan a frozen graph. No weight is read here: `write.py` streams them into the plan's Consts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfckpt.errors import InvalidError
from tfckpt.graphdef.freeze import clean, cut, hazards, startup
from tfckpt.graphdef.freeze.bind import Bindings
from tfckpt.graphdef.freeze.rewrite import Retyper
from tfckpt.graphdef.freeze.tables import INITIALIZER, Tables
from tfckpt.graphdef.freeze.values import Value, Weights
from tfckpt.graphdef.freeze.warn import leftovers
from tfckpt.graphdef.inline import Budget, inline
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import (
    PLACEHOLDERS,
    VARIABLES,
    Namer,
    Node,
    Nodes,
    Ref,
    in_order,
    upstream,
)
from tfckpt.graphdef.summary import guess, signatures
from tfckpt.graphdef.summary.signatures import TensorInfo
from tfckpt.messages.graph import FunctionDef
from tfckpt.util import text


class Frozen(NamedTuple):
    graph: GraphFile  # the original
    nodes: Nodes
    values: dict[str, Value]  # for the Consts that have none yet
    functions: list[FunctionDef]
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    initializer: str | None
    warnings: list[str]


def freeze(
    graph: GraphFile,
    weights: Weights,
    outputs: Sequence[str],
    inputs: Sequence[str],
    signature: str | None,
) -> Frozen:
    graph = graph.with_signature(signature)
    with graph.errors():
        wanted = [cut.find(graph, name) for name in outputs]
        fed = [cut.find(graph, name) for name in inputs]
        described: dict[Ref, TensorInfo] = {}
        promised: list[Ref] = []
        if signature is not None or not wanted:
            chosen = signatures.read(
                graph, _default_signature(graph) if signature is None else signature
            )
            tensors = [*chosen.inputs.values(), *chosen.outputs.values()]
            described = {Ref.parse(tensor.name): tensor for tensor in tensors}
            wanted = wanted or [Ref.parse(tensor.name) for tensor in chosen.outputs.values()]
            promised = [Ref.parse(tensor.name) for tensor in chosen.inputs.values()]
        if not wanted:
            raise InvalidError("the signature has no outputs. Name the nodes to keep.")
        # A signature's input need not be a placeholder. The user's own cuts replace those.
        if all(graph.nodes[ref.node].op in PLACEHOLDERS for ref in fed):
            fed += [ref for ref in promised if graph.nodes[ref.node].op not in PLACEHOLDERS]
        else:
            promised = []
        ends = cut.cut(graph, fed, list(dict.fromkeys(wanted)))
        promised_nodes = [ends.placeholders.get(ref, ref.node) for ref in promised]
        return _freeze(graph, weights, ends, promised_nodes, described)


def _default_signature(graph: GraphFile) -> str:
    if name := signatures.default(graph):
        return name
    if every := signatures.names(graph):
        raise InvalidError(
            f"it has several signatures: {text.quoted(every)}. Choose one with --signature "
            "(signature= in Python), or name the outputs."
        )
    if graph.meta.object_graph_def.nodes:
        raise InvalidError(
            "this TF2 model was saved with no signature, so its graph computes nothing. Save it "
            "again with tf.saved_model.save(model, path, signatures=...)."
        )
    likely = [signatures.describe(graph, ref).name for ref in guess.outputs(graph)]
    hint = f"Likely ones, as a guess: {text.quoted(likely)}." if likely else "None looks likely."
    raise InvalidError(
        "no signature says what the graph's outputs are. Name them with --output-node (outputs= "
        f"in Python). {hint}"
    )


def _freeze(
    graph: GraphFile,
    weights: Weights,
    cut: cut.Cut,
    promised: list[str],
    described: dict[Ref, TensorInfo],
) -> Frozen:
    """`promised` are a signature's inputs, which stay even if no output needs them."""
    namer, budget = Namer([*cut.nodes, INITIALIZER]), Budget(graph)
    fed, roots = set(cut.placeholders.values()), [ref.node for ref in cut.outputs]
    assets = {name: node for name, node in startup.assets(graph).items() if name not in fed}
    bindings = Bindings(graph, weights, assets)

    # Inline what the outputs need, and what loading the model runs.
    nodes = cut.nodes | assets
    used = upstream(nodes, roots, controls=False)  # a function may yet ignore one of these
    inputs = promised + [name for name, node in used.items() if node.op == "Placeholder"]
    init = [name for name in startup.init_ops(graph) if name in nodes]
    nodes = upstream(nodes, roots + inputs + init + startup.table_fillers(graph, nodes))
    graph.ops.require_outputs(nodes)
    nodes = inline(graph, nodes, namer, budget)

    # Of the loading, keep only the part that fills the tables in use.
    assigned = startup.assignments(nodes, init)
    for assignment, _ in assigned.values():
        if assignment.op == "AssignVariableOp":  # TF2 sets an asset's path, and then reads it
            nodes[assignment.name] = Node(assignment.name, "NoOp")
    tables = Tables(graph, weights, namer, bindings.restore_of)
    initializer = tables.add_initializer(nodes, roots, init)
    roots += [*inputs, initializer] if initializer else inputs
    nodes = in_order(upstream(nodes, roots))

    # Turn the variables into constants.
    variables = [node for node in nodes.values() if node.op in VARIABLES]
    retyper = Retyper(graph, budget)
    scope = retyper.main(nodes, {Ref(n.name): bindings.handle(n) for n in variables}, namer)
    written = hazards.check(scope, cut.outputs, graph.ops, bindings.flag)
    for node in variables:
        scope.nodes[node.name] = node._replace(op="Const", attrs={"dtype": node.attr("dtype")})
    nodes = clean.simplified(scope.nodes, roots, graph.ops)
    bindings.bind(nodes, [node for node in variables if node.name in nodes], assigned)
    functions = clean.library(graph, nodes, retyper.functions)

    warnings = bindings.warnings + tables.warnings
    warnings += leftovers(graph, nodes, functions, written, bindings.assets)
    if unused := [name for name in cut.placeholders.values() if name not in nodes]:
        warnings.append(f"the outputs don't depend on the input {text.quoted(unused)}")
    originals = {Ref(name): ref for ref, name in cut.placeholders.items()}

    def describe(ref: Ref) -> TensorInfo:
        if value := bindings.values.get(ref.node):
            return TensorInfo(ref.node, value.array.dtype.name, value.shape)
        original = originals.get(ref, ref)
        info = described.get(original) or signatures.describe(graph, original)
        return info._replace(name=ref.node) if ref in originals else info

    placeholders = [n for n in cut.nodes if n in nodes and nodes[n].op in PLACEHOLDERS]
    return Frozen(
        graph,
        nodes,
        bindings.values | tables.values,
        functions,
        [describe(Ref(name)) for name in placeholders],
        [describe(ref) for ref in cut.outputs],
        initializer,
        warnings,
    )
