"""The pass that gives each variable its value: the checkpoint's, or else the init op's."""

from __future__ import annotations

from tfckpt.errors import InvalidError
from tfckpt.graphdef.freeze.model import Model
from tfckpt.graphdef.summary.signatures import TensorInfo
from tfckpt.util import text


def bind_values(model: Model) -> None:
    found = []
    for node in model.unbound:
        if node.name not in model.nodes:  # only what the outputs need must be in the checkpoint
            continue
        _, dtype, shape, stored, problem = model.variables.of(node)
        is_saved = stored is not None and stored.key in model.weights.arrays
        is_local = not is_saved and model.variables.restore(node) is None
        value = model.set_on_load.get(node.name)
        if value and value.op == "Const" and (is_local or value.name in model.assets):
            model.nodes[node.name] = model.nodes[node.name]._replace(attrs=value.attrs)
            if value.name in model.assets:
                model.assets[node.name] = value
            continue
        if stored is None:
            raise InvalidError(
                f"{node} can't be frozen: {problem}. Choose outputs that don't depend on it, "
                "or pass another graph of the model."
            )
        found.append((node, stored, dtype, shape))
    model.weights.require([(node, stored) for node, stored, _, _ in found])
    for node, stored, dtype, shape in found:
        model.values[node.name] = model.weights.value(node, stored, dtype, shape)
    if overwritten := [name for name in model.values if name in model.set_on_load]:
        model.warnings.append(
            f"the model's init op sets {text.quoted(overwritten)} after loading, and the "
            "frozen graph has the checkpoint's values instead"
        )
    for position, (name, _) in enumerate(model.outputs):
        if bound := model.values.get(name):  # the output is a variable, whose shape is now known
            model.output_infos[position] = TensorInfo(name, bound.array.dtype.name, bound.shape)
