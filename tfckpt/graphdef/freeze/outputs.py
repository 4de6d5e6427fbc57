"""The pass that gives each output a node of its own, which nothing else uses.

Readers that get only the file, such as OpenVINO, take the first tensors of those nodes for its
outputs. Nodes are only added here, so the original names stay valid.
"""

import re

from tfckpt.graphdef.freeze.model import Model
from tfckpt.graphdef.nodes import PLACEHOLDERS, Namer, Node
from tfckpt.messages.graph import AttrValue


def name_outputs(model: Model) -> None:
    ops = model.graph.ops
    model.new_name = Namer(model.nodes)  # the names of dropped nodes are free again
    used = {name for node in model.nodes.values() for name in node.sources}
    for ref, info in zip(model.outputs, model.output_infos, strict=True):
        node = model.nodes[ref.node]
        if ops.count(node) == 0:  # a node to run, with no value
            continue
        dtype = ops.dtype(node, ref.port)
        keys = model.output_keys.get(info.name) or [info.name.replace(":", "_")]
        is_leaf = node.name not in used and ops.count(node) == 1 and node.op not in PLACEHOLDERS
        for key in keys:
            name = _valid_name(key)
            if not dtype or (is_leaf and keys == [node.name]):  # an Identity needs a dtype
                leaf = ref
            else:
                name = f"{name}/output" if name in model.nodes else name
                leaf = model.add(Node(name, "Identity", (ref,), attrs={"T": AttrValue(type=dtype)}))
            model.leaves[key] = info._replace(name=str(leaf))


def _valid_name(key: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_./>-]", "_", key)
    return name if re.match(r"[A-Za-z0-9.]", name) else f"output{name}"
