"""Keep the contents of the tables that the outputs use, behind one node that fills them all."""

from __future__ import annotations

from collections.abc import Callable

from tfckpt.errors import InvalidError
from tfckpt.graphdef.freeze import startup
from tfckpt.graphdef.freeze.values import Value, Weights
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Namer, Node, Nodes, Ref, shape_proto, upstream
from tfckpt.graphdef.summary.restores import TABLE_IMPORTS, Restore, shared_name
from tfckpt.messages.graph import AttrValue
from tfckpt.util import text

INITIALIZER = "init_all_tables"


class Tables:
    def __init__(
        self,
        graph: GraphFile,
        weights: Weights,
        namer: Namer,
        restore_of: Callable[[Node], Restore | None],
    ) -> None:
        self._graph, self._weights = graph, weights
        self._namer, self._restore_of = namer, restore_of
        self.values: dict[str, Value] = {}  # for the Consts that were added
        self.warnings: list[str] = []

    def add_initializer(self, nodes: Nodes, outputs: list[str], init: list[str]) -> str | None:
        """Add a node to run once before the outputs, if they need one. Returns its name."""
        needed = upstream(nodes, outputs)
        if not (todo := startup.resources(self._graph, needed)):
            return None
        initializers = startup.initializers(self._graph, nodes, init)
        fillers: list[str] = []
        filled, empty, seen = list[str](), list[str](), set[str]()
        while todo:
            # Filling a table can take another table.
            before, tables = len(fillers), {shared_name(node): node for node in todo}
            for name, table in tables.items():
                seen.add(name)
                own = initializers.in_init_op.get(name, [])
                if restore := self._restore_of(table):
                    rebuilt = self._rebuild(nodes, table, restore)
                    for later in own:  # TensorFlow restores first, and then runs the init op.
                        nodes[later] = nodes[later]._replace(
                            controls=(*nodes[later].controls, rebuilt)
                        )
                    own = [rebuilt, *own]
                own = own or initializers.elsewhere.get(name, [])
                fillers += own
                (filled if own else empty).append(table.name)
            more = startup.resources(self._graph, upstream(nodes, fillers[before:]))
            todo = [node for node in more if shared_name(node) not in seen]

        if empty:
            self.warnings.append(
                f"neither the graph nor the checkpoint fills the table {text.quoted(empty)}, so it "
                "is empty in the frozen graph"
            )
        if not fillers:
            return None
        name = INITIALIZER
        if name in needed and nodes[name].op == "NoOp":  # the user asked to keep TF1's own
            fillers += nodes[name].controls
        elif name in nodes and (nodes[name].op != "NoOp" or name in upstream(nodes, fillers)):
            name = self._namer(name)
        nodes[name] = Node(name, "NoOp", controls=tuple(fillers))
        self.warnings.append(
            f"run the node '{name}' once before the outputs: it is the initializer of the table "
            f"{text.quoted(filled)}"
        )
        return name

    def _rebuild(self, nodes: Nodes, table: Node, restore: Restore) -> str:
        """Import a mutable table's contents from Consts instead of from the checkpoint."""
        if restore.node.op not in TABLE_IMPORTS or len(restore.values or ()) != 2:
            raise InvalidError(
                f"{table} can't be frozen: {restore.node} restores its state, and only variables "
                "and tables can become constants. Choose outputs that don't depend on it."
            )
        stored = restore.values or ()
        self._weights.require([(table, each) for each in stored])
        inputs = [Ref(nodes.setdefault(table.name, table._replace(inputs=(), controls=())).name)]
        for part, attr, each in zip(("keys", "values"), ("Tin", "Tout"), stored, strict=True):
            name, dtype = self._namer(f"{table.name}/{part}"), restore.node.attr(attr)
            nodes[name] = Node(name, "Const", attrs={"dtype": dtype})
            self.values[name] = self._weights.value(table, each, dtype.type)
            inputs.append(Ref(name))
        keys, values = (self.values[ref.node] for ref in inputs[1:])
        if keys.shape[:1] != values.shape[:1]:
            raise InvalidError(
                f"it is of shape {list(values.shape)}, which doesn't fit the keys of {table}, of "
                f"shape {list(keys.shape)}. Edit both alike.",
                self._weights.label,
                values.key,
            )
        if len(keys.shape) != 1:
            # A dense table's keys are a matrix, which the import takes only as an unknown shape.
            name = self._namer(f"{table.name}/keys_of_any_shape")
            attrs = {"dtype": restore.node.attr("Tin"), "shape": AttrValue(shape=shape_proto(None))}
            nodes[name] = Node(name, "PlaceholderWithDefault", (inputs[1],), attrs=attrs)
            inputs[1] = Ref(name)
        name = self._namer(f"{table.name}/import")
        nodes[name] = Node(name, restore.node.op, tuple(inputs), attrs=restore.node.attrs)
        return name
