"""What TensorFlow does between loading a model and running it, besides restoring variables.

It feeds in the paths of asset files, restores mutable tables, and runs the model's init op, which
fills the other tables. None of that is upstream of an output, so pruning alone would lose it.
"""

from __future__ import annotations

import collections
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt import storage
from tfckpt.errors import Malformed
from tfckpt.graphdef import constants
from tfckpt.graphdef.families import PASSES_ON, VARIABLES
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import (
    Node,
    Nodes,
    Origins,
    Ref,
    consumers,
    inconsistent,
    reachable,
    upstream,
)
from tfckpt.graphdef.op_defs import RESOURCE, STRING
from tfckpt.graphdef.restores import RESTORES, TABLE_IMPORTS, shared_name
from tfckpt.graphdef.variables import members
from tfckpt.graphs import signatures
from tfckpt.graphs.freeze.model import Model
from tfckpt.messages.graph import AssetFileDef
from tfckpt.messages.wire import parse
from tfckpt.util import text

INITIALIZER = "init_all_tables"
INSERTS = frozenset({"LookupTableInsert", "LookupTableInsertV2"})
FROM_FILE = frozenset({"InitializeTableFromTextFile", "InitializeTableFromTextFileV2"})
_FILLS_TABLE = TABLE_IMPORTS | FROM_FILE
_FILLS_TABLE |= {"InitializeTable", "InitializeTableV2", "InitializeTableFromDataset"}
_INIT_COLLECTIONS = "saved_model_main_op", "legacy_init_op", "serving_init_op"
_ASSET_COLLECTIONS = "saved_model_assets", "serving_assets"
_WRITES = re.compile(r"\w*(Assign|Scatter|Apply|CountUpTo)\w*")
# Resources that hold no part of a model, and ops that only pass a resource on.
_NOT_MODEL_STATE = re.compile(
    r"TensorArray|Stack|Queue|Iterator|Reader|Mutex|Dummy|Seed|Cache|SummaryWriter|^(If|While|Case)$"
    r"|Call$|Barrier|BufferingResource"
)


def init_ops(graph: GraphFile, nodes: Nodes) -> list[str]:
    names = [name for collection in _INIT_COLLECTIONS for name in members(graph, collection)]
    if signatures.INIT_OP in graph.meta.signature_def:
        outputs = graph.meta.signature_def[signatures.INIT_OP].outputs.values()
        names += [Ref.parse(info.name).node for info in outputs]
    return sorted(name for name in names if name in nodes)


def table_fillers(graph: GraphFile, nodes: Nodes) -> list[str]:
    """The nodes and calls that fill a table from anything but a checkpoint."""
    # An insert may also be part of training. It counts only if TF1 lists it as an initializer.
    listed = (members(graph, "table_initializer") | {INITIALIZER}) & nodes.keys()
    inserts = graph.library.callers_of(upstream(nodes, listed), INSERTS) if listed else []
    if not (fillers := graph.library.callers_of(nodes, _FILLS_TABLE) + inserts):
        return []
    restoring = reachable(consumers(nodes), graph.library.callers_of(nodes, RESTORES))
    return [name for name in dict.fromkeys(fillers) if name not in restoring]


def assets(graph: GraphFile) -> Nodes:
    """For each node that the loader feeds an asset's path to, a Const of that path."""
    meta, found = graph.meta, list(graph.meta.asset_file_def)
    for name in _ASSET_COLLECTIONS:
        if name not in meta.collection_def:  # Indexing would add it.
            continue
        for item in meta.collection_def[name].any_list.value:
            try:
                found.append(parse(AssetFileDef, item.value) if item.value else item.asset)
            except Malformed:
                raise inconsistent(f"the collection '{name}' doesn't hold assets") from None
    folder = os.path.dirname(graph.label)
    if not storage.URL.match(folder):
        folder = os.path.abspath(folder)
    nodes = {}
    for asset in found:
        name = Ref.parse(asset.tensor_info.name).node
        path = f"{folder}/assets/{os.path.basename(asset.filename)}"
        if name in graph.nodes:
            nodes[name] = constants.scalar(name, STRING, text.encode_name(path))
    return nodes


def writes(model: Model, init: Iterable[str]) -> dict[str, list[Node]]:
    """The nodes with which the init op changes each variable, by its shared name."""
    graph, nodes = model.graph, model.nodes
    origin, found = Origins(nodes, PASSES_ON), collections.defaultdict(list)
    for node in upstream(nodes, init).values():
        functions = model.reached_from({node.name: node})
        ops = {node.op, *(inner.op for function in functions for inner in function.nodes.values())}
        if any(map(_WRITES.fullmatch, ops)):
            for position, source in enumerate(map(origin.node, node.inputs)):
                is_changed = source.op == "VarHandleOp" or graph.ops.changes_input(node, position)
                if source.op in VARIABLES and is_changed:
                    found[shared_name(source)].append(node)
    return found


def resources(model: Model, needed: Nodes) -> list[Node]:
    """The tables that these nodes use, and whatever else a model keeps outside its variables."""
    inner = (node for function in model.reached_from(needed) for node in function.nodes.values())
    shared = [node for node in inner if node.attr("shared_name").s]
    return [node for node in (*needed.values(), *shared) if _is_resource(model.graph, node)]


def _is_resource(graph: GraphFile, node: Node) -> bool:
    if node.op in VARIABLES or not graph.ops.is_stateful(node) or _NOT_MODEL_STATE.search(node.op):
        return False
    if (outputs := graph.ops.outputs(node)) is None:
        return "shared_name" in node.attrs
    return any(list(o.dtypes) == [STRING if o.is_ref else RESOURCE] for o in outputs)


class Initializers(NamedTuple):
    """The nodes that fill each resource, by its shared name."""

    in_init_op: dict[str, list[str]]
    elsewhere: dict[str, list[str]]  # a .meta names no init op, so its tables have only these


def initializers(graph: GraphFile, nodes: Nodes, init: list[str]) -> Initializers:
    origin, in_init = Origins(nodes), upstream(nodes, init)
    fillers, found = set(table_fillers(graph, nodes)), Initializers({}, {})
    for node in nodes.values():
        if node.name in in_init and graph.ops.is_stateful(node):
            by_resource = found.in_init_op
        elif node.name in fillers:
            by_resource = found.elsewhere
        else:
            continue
        for source in map(origin.node, node.inputs):
            if _is_resource(graph, source):
                by_resource.setdefault(shared_name(source), []).append(node.name)
    return found
