"""Tell a frozen graph's weights from its other constants: shapes, axes, epsilons and the like."""

from __future__ import annotations

from collections.abc import Iterable

from tfckpt.lazy import dtypes
from tfckpt.messages.graph import NodeDef

_GATHERS = ("Gather", "GatherV2", "GatherNd")


def weights(nodes: Iterable[NodeDef]) -> set[str]:
    """The names of the Consts that were probably variables, in a graph or in one function.

    Those are floats or quantized numbers with several elements, or used the way a variable is.
    """
    found, single, read = set[str](), set[str](), set[str]()
    for node in nodes:
        if node.op == "Const" and "value" in node.attr:
            tensor = node.attr["value"].tensor
            dtype, sizes = dtypes.by_number(tensor.dtype), [d.size for d in tensor.tensor_shape.dim]
            is_weight_type = dtype.kind in ("float", "complex") or dtype.is_quantized
            if (is_weight_type or dtype.name in ("int8", "uint8")) and 0 not in sizes:
                (found if any(size > 1 for size in sizes) else single).add(node.name)
        elif node.input and _reads_a_variable(node):
            read.add(node.input[0].partition(":")[0])
    return found | (single & read)


def _reads_a_variable(node: NodeDef) -> bool:
    last = node.name.rpartition("/")[2]
    is_read = node.op == "Identity" and (last == "read" or last.startswith("ReadVariableOp"))
    return is_read or node.op == "Switch" or node.op in _GATHERS
