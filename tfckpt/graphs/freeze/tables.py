"""The pass that keeps the contents of the tables in use, behind one node that fills them all."""

from __future__ import annotations

import itertools

from tfckpt.errors import InvalidError
from tfckpt.graphdef import constants
from tfckpt.graphdef.families import PLACEHOLDERS
from tfckpt.graphdef.nodes import Node, Nodes, Origins, Ref, in_order, shape_proto, upstream
from tfckpt.graphdef.op_defs import BOOL, INT64, STRING
from tfckpt.graphdef.restores import ASSIGNS, TABLE_IMPORTS, Restore, shared_name
from tfckpt.graphs.freeze import startup
from tfckpt.graphs.freeze.model import WAY_AROUND, Model
from tfckpt.messages.graph import AttrValue
from tfckpt.util import text


def keep_tables(model: Model) -> None:
    """Of all that loading the model runs, keep only the part that fills those tables."""
    init = startup.init_ops(model.graph, model.nodes)
    origin = Origins(model.nodes)
    for name, writes in startup.writes(model, init).items():
        is_plain = len(writes) == 1 and writes[0].op in ASSIGNS
        model.set_on_load[name] = origin.node(writes[0].input(1)) if is_plain else writes[-1]
        if is_plain and writes[0].op == "AssignVariableOp":  # as TF2 sets an asset's path
            model.nodes[writes[0].name] = Node(writes[0].name, "NoOp")
    needed = upstream(model.nodes, [ref.node for ref in model.outputs])
    if fillers := _fillers(model, needed, init):
        _add_initializer(model, needed, fillers)
    model.nodes = in_order(upstream(model.nodes, model.roots()))


def _fillers(model: Model, needed: Nodes, init: list[str]) -> dict[str, list[str]]:
    """For each table that the outputs need and that has contents, the nodes that fill it."""
    graph, nodes = model.graph, model.nodes
    if not (todo := startup.resources(model, needed)):
        return {}
    initializers = startup.initializers(graph, nodes, init)
    fillers: dict[str, list[str]] = {}
    seen: set[str] = set()
    while todo:
        found = {}
        for name, table in {shared_name(node): node for node in todo}.items():
            seen.add(name)
            if table.op.startswith("Anonymous"):
                raise InvalidError(
                    f"{table} can't be frozen: an anonymous table is made anew, empty, in each "
                    "run. Save the model without experimental_is_anonymous."
                )
            steps = initializers.in_init_op.get(name, [])
            if restore := model.variables.restore(table):
                rebuilt = _rebuild(model, table, restore)
                for later in steps:  # TensorFlow restores first, and then runs the init op.
                    nodes[later] = nodes[later]._replace(controls=(*nodes[later].controls, rebuilt))
                steps = [rebuilt, *steps]
                if not model.request.is_saved_model and table.name in needed:
                    _fail_while_empty(model, table, nodes[rebuilt], needed)
            found[table.name] = steps or initializers.elsewhere.get(name, [])
            if not found[table.name]:
                _refuse_empty_table(model, table, needed)
        fillers |= found
        # Filling a table can take another table.
        more = startup.resources(model, upstream(nodes, itertools.chain(*found.values())))
        todo = [node for node in more if shared_name(node) not in seen]
    return {table: steps for table, steps in fillers.items() if steps}


def _fail_while_empty(model: Model, table: Node, filler: Node, needed: Nodes) -> None:
    """Make a mutable table raise until it is filled, as a static one does by itself."""
    if model.values[Origins(model.nodes, PLACEHOLDERS)(filler.input(1)).node].shape[:1] == (0,):
        return
    name, size_op = f"{table.name}/check", filler.op.replace("Import", "Size")
    size = model.add(Node(f"{name}/size", size_op, (Ref(table.name),)))
    types = {"SrcT": AttrValue(type=INT64), "DstT": AttrValue(type=BOOL)}
    is_filled = model.add(Node(f"{name}/is_filled", "Cast", (size,), attrs=types))
    advice = f"Run the node {startup.INITIALIZER} first.".encode()
    inputs = is_filled, model.add(constants.scalar(f"{name}/advice", STRING, advice))
    listed = AttrValue(list=AttrValue.ListValue(type=[STRING]))
    check = model.add(Node(name, "Assert", inputs, attrs={"T": listed}))
    for user in needed.values():
        if table.name in user.feeders:
            node = model.nodes[user.name]
            model.nodes[user.name] = node._replace(controls=(*node.controls, check.node))


def _refuse_empty_table(model: Model, table: Node, needed: Nodes) -> None:
    """Refuse a table that nothing fills on loading, unless computing the outputs fills it."""
    graph, origin = model.graph, Origins(model.graph.nodes)
    inserts = [
        name
        for name in graph.library.callers_of(graph.nodes, startup.INSERTS)
        if shared_name(table) in (shared_name(origin.node(r)) for r in graph.nodes[name].inputs)
    ]
    if lost := [name for name in inserts if name not in needed]:
        raise InvalidError(
            f"{table} can't be frozen: {graph.nodes[lost[0]]} fills it, but no initializer runs "
            "that and no Saver stores the table. Save the table in the checkpoint, or name "
            "that node as an output and run it first."
        )
    if not inserts and "Table" in table.op:
        raise InvalidError(
            f"{table} can't be frozen: neither the graph nor the checkpoint fills this table. "
            f"{WAY_AROUND}"
        )


def _add_initializer(model: Model, needed: Nodes, fillers: dict[str, list[str]]) -> None:
    nodes, name, steps = model.nodes, startup.INITIALIZER, list(itertools.chain(*fillers.values()))
    if name in needed and nodes[name].op == "NoOp":  # the user asked to keep TF1's own
        steps += nodes[name].controls
    elif name in nodes and (nodes[name].op != "NoOp" or name in upstream(nodes, steps)):
        name = model.new_name(name)
    nodes[name] = Node(name, "NoOp", controls=tuple(steps))
    model.initializer = name
    if model.request.is_saved_model:  # whose loader runs it
        return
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
    if len(keys.shape) != 1 or len(values.shape) != 1:
        # The import wants its keys to be a vector, and in TF 1.15 its values too, unless their
        # shapes are unknown, as they are after a restore op.
        for position, ref in enumerate(inputs[1:], 1):
            any_shape = Node(f"{ref.node}_of_any_shape", "PlaceholderWithDefault", (ref,))
            dtype, shape = model.nodes[ref.node].attr("dtype"), AttrValue(shape=shape_proto(None))
            inputs[position] = model.add(any_shape.with_attrs(dtype=dtype, shape=shape))
    name = f"{table.name}/import"
    return model.add(Node(name, restore.node.op, tuple(inputs), attrs=restore.node.attrs)).node
