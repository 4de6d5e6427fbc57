"""The pass that keeps the contents of the tables in use, behind one node that fills them all."""

from __future__ import annotations

import itertools

from tfckpt.errors import InvalidError
from tfckpt.graphdef.freeze import startup
from tfckpt.graphdef.freeze.model import Model
from tfckpt.graphdef.nodes import Node, Nodes, Ref, in_order, shape_proto, upstream
from tfckpt.graphdef.summary.restores import TABLE_IMPORTS, Restore, shared_name
from tfckpt.messages.graph import AttrValue
from tfckpt.util import text

INITIALIZER = "init_all_tables"


def keep_tables(model: Model) -> None:
    """Of all that loading the model runs, keep only the part that fills those tables."""
    init = startup.init_ops(model.graph, model.nodes)
    for name, (assignment, value) in startup.assignments(model.nodes, init).items():
        model.set_on_load[name] = value
        if assignment.op == "AssignVariableOp":  # TF2 sets an asset's path, and then reads it
            model.nodes[assignment.name] = Node(assignment.name, "NoOp")
    needed = upstream(model.nodes, [ref.node for ref in model.outputs])
    if fillers := _fillers(model, needed, init):
        _add_initializer(model, needed, fillers)
    model.nodes = in_order(upstream(model.nodes, model.roots()))


def _fillers(model: Model, needed: Nodes, init: list[str]) -> dict[str, list[str]]:
    """For each table that the outputs need and that has contents, the nodes that fill it."""
    graph, nodes = model.graph, model.nodes
    if not (todo := startup.resources(graph, needed)):
        return {}
    initializers = startup.initializers(graph, nodes, init)
    fillers: dict[str, list[str]] = {}
    seen: set[str] = set()
    while todo:
        found = {}
        for name, table in {shared_name(node): node for node in todo}.items():
            seen.add(name)
            steps = initializers.in_init_op.get(name, [])
            if restore := model.variables.restore(table):
                rebuilt = _rebuild(model, table, restore)
                for later in steps:  # TensorFlow restores first, and then runs the init op.
                    nodes[later] = nodes[later]._replace(controls=(*nodes[later].controls, rebuilt))
                steps = [rebuilt, *steps]
            found[table.name] = steps or initializers.elsewhere.get(name, [])
        fillers |= found
        # Filling a table can take another table.
        more = startup.resources(graph, upstream(nodes, itertools.chain(*found.values())))
        todo = [node for node in more if shared_name(node) not in seen]

    if empty := [table for table, steps in fillers.items() if not steps]:
        model.warnings.append(
            f"neither the graph nor the checkpoint fills the table {text.quoted(empty)}, so it "
            "is empty in the frozen graph"
        )
    return {table: steps for table, steps in fillers.items() if steps}


def _add_initializer(model: Model, needed: Nodes, fillers: dict[str, list[str]]) -> None:
    nodes, name, steps = model.nodes, INITIALIZER, list(itertools.chain(*fillers.values()))
    if name in needed and nodes[name].op == "NoOp":  # the user asked to keep TF1's own
        steps += nodes[name].controls
    elif name in nodes and (nodes[name].op != "NoOp" or name in upstream(nodes, steps)):
        name = model.new_name(name)
    nodes[name] = Node(name, "NoOp", controls=tuple(steps))
    model.initializer = name
    model.warnings.append(
        f"run the node '{name}' once before the outputs: it is the initializer of the table "
        f"{text.quoted(fillers)}"
    )


def _rebuild(model: Model, table: Node, restore: Restore) -> str:
    """Import a mutable table's contents from Consts instead of from the checkpoint."""
    if restore.node.op not in TABLE_IMPORTS or len(restore.values or ()) != 2:
        raise InvalidError(
            f"{table} can't be frozen: {restore.node} restores its state, and only variables "
            "and tables can become constants. Choose outputs that don't depend on it."
        )
    stored = restore.values or ()
    model.weights.require([(table, each) for each in stored])
    model.nodes.setdefault(table.name, table._replace(inputs=(), controls=()))
    inputs = [Ref(table.name)]
    for part, attr, each in zip(("keys", "values"), ("Tin", "Tout"), stored, strict=True):
        dtype = restore.node.attr(attr)
        inputs.append(model.add(Node(f"{table.name}/{part}", "Const", attrs={"dtype": dtype})))
        model.values[inputs[-1].node] = model.weights.value(table, each, dtype.type)
    keys, values = (model.values[ref.node] for ref in inputs[1:])
    if keys.shape[:1] != values.shape[:1]:
        raise InvalidError(
            f"it is of shape {list(values.shape)}, which doesn't fit the keys of {table}, of "
            f"shape {list(keys.shape)}. Edit both alike.",
            model.weights.label,
            values.key,
        )
    if len(keys.shape) != 1:
        # A dense table's keys are a matrix, which the import takes only as an unknown shape.
        attrs = {"dtype": restore.node.attr("Tin"), "shape": AttrValue(shape=shape_proto(None))}
        name = f"{table.name}/keys_of_any_shape"
        inputs[1] = model.add(Node(name, "PlaceholderWithDefault", (inputs[1],), attrs=attrs))
    name = f"{table.name}/import"
    return model.add(Node(name, restore.node.op, tuple(inputs), attrs=restore.node.attrs)).node
