"""A graph's variables, and where the checkpoint keeps the value of each."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from tfckpt.errors import Malformed
from tfckpt.graphdef.families import VARIABLES
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Node, PartialShape, Ref, inconsistent, shape_of
from tfckpt.graphdef.restores import Restore, Stored, savers, shared_name
from tfckpt.messages.graph import VariableDef
from tfckpt.messages.wire import parse
from tfckpt.util import text

_LONGEST_KEY = 2000  # Without a limit, the keys of a long chain of objects take quadratic memory.


class Variable(NamedTuple):
    name: str
    dtype: int
    shape: PartialShape
    stored: Stored | None
    problem: str = ""  # why `stored` is None


class Variables:
    """Finds where a checkpoint stores each variable of a graph, from the graph's Savers.

    If the file doesn't say which Saver wrote the checkpoint, the checkpoint's `keys` decide.
    """

    def __init__(self, graph: GraphFile, keys: Container[str] | None = None) -> None:
        self._graph = graph
        self._restores: dict[str, Restore] = {}  # by the node's name
        self._shared: dict[str, Restore] = {}  # the same, by its shared name
        self._disputed: dict[str, tuple[Stored, ...]] = {}  # what an equally good Saver restores
        self._owners: dict[str, str] = {}  # the node that each key is restored into
        scores: dict[str, tuple[int, ...]] = {}
        for score, saver in savers(graph, keys):
            owners: dict[str, str] = {}
            for name, restore in saver.items():
                values = restore.values or ()
                if name in scores:
                    if scores[name] == score and values != self._restores[name].values:
                        self._disputed[name] = values
                elif not any(stored.key in self._owners for stored in values):
                    scores[name], self._restores[name] = score, restore
                    owners |= {stored.key: name for stored in values}
                    if name in graph.nodes:
                        self._shared[shared_name(graph.nodes[name])] = restore
            self._owners |= owners
        self._bound = _bound_keys(graph)
        self._slices = {
            Ref.parse(item.variable_name).node: item.save_slice_info_def
            for item in collection(graph, "variables")
            if item.HasField("save_slice_info_def")
        }

    def all(self) -> list[Variable]:
        return [self.of(node) for node in self._graph.nodes.values() if node.op in VARIABLES]

    def restore(self, node: Node) -> Restore | None:
        """What restores a variable, a table or another resource."""
        return self._restores.get(node.name) or self._shared.get(shared_name(node))

    def of(self, node: Node) -> Variable:
        if node.op == "VarHandleOp":  # its `_output_shapes` is that of the handle
            shape = shape_of(node.attr("shape").shape)
        else:
            shape = self._graph.ops.shape(node, 0)
        variable = Variable(node.name, node.attr("dtype").type, shape, None)
        restore = self.restore(node)
        if restore is None:
            if key := self._bound.get(node.name):
                return variable._replace(stored=Stored(key))
            stored = self._by_name(node)
            if owner := self._owners.get(stored.key):
                problem = (
                    f"no Saver restores it, and its name is the key of '{text.shorten(owner)}'"
                )
                return variable._replace(problem=problem)
            return variable._replace(stored=stored)
        if not restore.values:
            problem = f"{restore.node} restores it from a value that the graph computes"
            return variable._replace(problem=problem)
        if other := self._disputed.get(node.name):
            keys = text.quoted([restore.values[0].key, other[0].key])
            problem = f"the graph's Savers disagree on its key ({keys}), which a .meta file settles"
            return variable._replace(problem=problem)
        return variable._replace(stored=restore.values[0])

    def _by_name(self, node: Node) -> Stored:
        """Where a Saver stores a variable by default: under its name, or as a slice."""
        if (part := self._slices.get(node.name)) is None:
            return Stored(node.name)
        full = tuple(part.full_shape)
        box = tuple((a, a + n) for a, n in zip(part.var_offset, part.var_shape, strict=False))
        if len(box) != len(full) or not all(
            0 <= a <= b <= n for (a, b), n in zip(box, full, strict=True)
        ):
            raise inconsistent(f"{node} is an impossible slice of its variable")
        return Stored(part.full_name, full, box)


def collection(graph: GraphFile, name: str) -> list[VariableDef]:
    """The variables in a collection. Old files list them by name only."""
    if name not in graph.meta.collection_def:
        return []
    items = graph.meta.collection_def[name]
    try:
        described = [parse(VariableDef, item) for item in items.bytes_list.value]
    except Malformed:
        raise inconsistent(f"the collection '{name}' doesn't hold variables") from None
    return described + [VariableDef(variable_name=item) for item in items.node_list.value]


def members(graph: GraphFile, name: str) -> set[str]:
    return {Ref.parse(item.variable_name).node for item in collection(graph, name)}


def object_keys(graph: GraphFile) -> dict[int, str]:
    """The key of each variable in a TF2 SavedModel's object graph, by its number there.

    TensorFlow names a variable by the first path to it that a breadth-first search finds.
    """
    objects = graph.meta.object_graph_def.nodes
    queue = [0] if objects else []
    paths = dict.fromkeys(queue, "")
    for number in queue:
        for edge in objects[number].children:
            if edge.node_id not in paths and 0 <= edge.node_id < len(objects):
                name = edge.local_name.replace(".", "..").replace("/", ".S")
                if len(path := f"{paths[number]}{name}/") <= _LONGEST_KEY:
                    paths[edge.node_id] = path
                    queue.append(edge.node_id)
    variables = (number for number in paths if objects[number].HasField("variable"))
    return {number: f"{paths[number]}.ATTRIBUTES/VARIABLE_VALUE" for number in variables}


def _bound_keys(graph: GraphFile) -> dict[str, str]:
    """The key of each variable that a TF2 signature passes to its function, by the object graph.

    `tf.saved_model.save` gives each weight of a Keras 3 model two nodes. The restore function fills
    one, and the signature reads the other. `tf.saved_model.load` goes by the object graph instead.
    """
    functions, keys = graph.meta.object_graph_def.concrete_functions, object_keys(graph)
    found: dict[str, str] = {}
    if not keys:
        return found
    for node in graph.nodes.values():
        if (name := graph.library.callee(node)) and name in functions:
            captured = zip(node.inputs[::-1], functions[name].bound_inputs[::-1], strict=False)
            found |= {ref.node: keys[number] for ref, number in captured if number in keys}
    return found


def trainable_keys(graph: GraphFile) -> set[str]:
    objects = graph.meta.object_graph_def.nodes
    return {key for n, key in object_keys(graph).items() if objects[n].variable.trainable}
