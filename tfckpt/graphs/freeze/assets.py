"""The pass that finds the files that a graph reads, such as vocabularies."""

from __future__ import annotations

import os

from tfckpt.errors import InvalidError
from tfckpt.graphdef import constants
from tfckpt.graphdef.nodes import Namer, Origins
from tfckpt.graphdef.op_defs import STRING
from tfckpt.graphs.freeze.model import WAY_AROUND, Model, live_nodes
from tfckpt.graphs.freeze.startup import FROM_FILE
from tfckpt.messages.graph import AttrValue
from tfckpt.util import text


def name_assets(model: Model) -> None:
    """A SavedModel gets a copy of each file. A GraphDef can only hold its path."""
    paths = _paths(model)
    if not model.request.is_saved_model:
        for name, path in paths.items():
            model.warnings.append(
                f"the frozen graph needs the asset file {text.quoted([path])}. If the file is "
                f"elsewhere, feed its path to the node '{text.shorten(name)}'"
            )
        return
    if not paths:
        return
    live, unique = live_nodes(model)[model], Namer(())
    filenames = {path: unique(os.path.basename(path)) for path in dict.fromkeys(paths.values())}
    for name, path in paths.items():
        if name in live:
            raise InvalidError(
                f"the outputs use the path of the asset '{text.shorten(filenames[path])}', and a "
                f"frozen SavedModel gets its assets' paths only for filling tables. {WAY_AROUND} "
                "Or write a GraphDef."
            )
        constant = constants.scalar(name, STRING, text.encode_name(filenames[path]))
        model.nodes[name] = model.nodes[name]._replace(attrs=constant.attrs)
        model.values.pop(name, None)
        model.asset_files[name] = path, filenames[path]
    _rename_tables(model)


def _paths(model: Model) -> dict[str, str]:
    """For each Const that holds the path of an asset, that path."""
    nodes, origin = model.nodes, Origins(model.nodes)
    files = {name: node for name, node in model.assets.items() if name in nodes}
    for node in nodes.values():
        if node.op in FROM_FILE and (path := origin.node(node.input(1))).op == "Const":
            files.setdefault(path.name, path)
    values = {name: model.read_stored(node) for name, node in files.items()}
    return {
        name: text.decode_name(value.flat[0])
        for name, value in values.items()
        if value is not None and value.dtype == object and value.size == 1
    }


def _rename_tables(model: Model) -> None:
    """TensorFlow puts the path of a table's file into the table's `shared_name`."""
    names: dict[bytes, bytes] = {}
    for subgraph in model.subgraphs():
        for node in subgraph.nodes.values():
            old = node.attr("shared_name").s
            if "Table" in node.op and (b"/" in old or b"\\" in old):
                new = names.setdefault(old, b"frozen_table_%d" % len(names))
                subgraph.nodes[node.name] = node.with_attrs(shared_name=AttrValue(s=new))
