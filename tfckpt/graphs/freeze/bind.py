"""The passes that give Consts their values: edits, the checkpoint's values, or the init op's."""

from __future__ import annotations

from tfckpt.errors import InvalidError
from tfckpt.graphdef import constants
from tfckpt.graphdef.nodes import Ref
from tfckpt.graphdef.restores import Stored, shared_name
from tfckpt.graphdef.variables import members
from tfckpt.graphs.freeze.model import Model
from tfckpt.graphs.signatures import TensorInfo
from tfckpt.util import text


def apply_edits(model: Model) -> None:
    """Where the checkpoint is an edited view of this frozen graph, use its constants."""
    weights, graph, unedited = model.weights, model.graph, model.weights.unedited or {}
    edited = [n for n, array in unedited.items() if weights.arrays.get(n) is not array]
    if inside := [name for name in edited if name not in graph.nodes and name in weights.arrays]:
        raise InvalidError(
            f"constants inside functions can't be edited: {text.quoted(inside)}. Leave them as "
            "they are."
        )
    nodes = [model.nodes[name] for name in edited if name in graph.nodes and name in model.nodes]
    nodes = [node for node in nodes if node.op == "Const"]  # not those that became inputs
    weights.require([(node, Stored(node.name)) for node in nodes])
    for node in nodes:
        dtype, shape = node.attr("dtype"), unedited[node.name].shape
        model.values[node.name] = weights.value(node, Stored(node.name), dtype.type, shape)
        model.nodes[node.name] = node._replace(attrs={"dtype": dtype})


def bind_values(model: Model) -> None:
    found, local = [], members(model.graph, "local_variables")
    for node in model.unbound:
        if node.name not in model.nodes:  # only what the outputs need must be in the checkpoint
            continue
        _, dtype, shape, stored, problem = model.variables.of(node)
        if (flag := model.pinned.get(Ref(node.name))) is not None:
            constant = constants.scalar(node.name, dtype, flag)
            model.nodes[node.name] = model.nodes[node.name]._replace(attrs=constant.attrs)
            continue
        is_saved = stored is not None and stored.key in model.weights.arrays
        is_local = not is_saved and model.variables.restore(node) is None
        value = model.set_on_load.get(shared_name(node))
        follows_init_op = is_local or model.request.inference is not False
        if value and value.op == "Const" and (follows_init_op or value.name in model.assets):
            model.nodes[node.name] = model.nodes[node.name]._replace(attrs=value.attrs)
            if value.name in model.assets:
                model.assets[node.name] = value
            continue
        if value and follows_init_op and not is_local:
            raise InvalidError(
                f"{node} can't be frozen: after loading, the model's init op computes a new value "
                f"for it, in {value}. Choose outputs that don't depend on it, or pass "
                "--no-inference (inference=False in Python) for the checkpoint's value."
            )
        if is_local and (value or node.name in local):
            how = f"the init op computes it, in {value}" if value else "it is a local variable"
            stored, problem = None, f"the checkpoint doesn't hold it, as {how}"
        if stored is None:
            raise InvalidError(
                f"{node} can't be frozen: {problem}. Choose outputs that don't depend on it, "
                "or pass another graph of the model."
            )
        found.append((node, stored, dtype, shape))
    model.weights.require([(node, stored) for node, stored, _, _ in found])
    for node, stored, dtype, shape in found:
        model.values[node.name] = model.weights.value(node, stored, dtype, shape)
    if overwritten := [node.name for node, *_ in found if shared_name(node) in model.set_on_load]:
        model.warnings.append(
            f"the model's init op sets {text.quoted(overwritten)} after loading, and the "
            "frozen graph has the checkpoint's values instead"
        )
    for position, (name, _) in enumerate(model.outputs):
        if bound := model.values.get(name):  # the output is a variable, whose shape is now known
            model.output_infos[position] = TensorInfo(name, bound.array.dtype.name, bound.shape)
