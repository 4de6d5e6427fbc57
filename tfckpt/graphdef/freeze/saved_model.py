"""Wrap a frozen graph as a SavedModel: one graph for serving, one signature and no Saver."""

from __future__ import annotations

import os

from tfckpt.graphdef import constants
from tfckpt.graphdef.freeze.model import Model
from tfckpt.graphdef.freeze.write import Part, require_fit, size
from tfckpt.graphdef.nodes import Ref, shape_proto
from tfckpt.graphdef.summary.signatures import SERVING, TensorInfo
from tfckpt.messages import graph as messages
from tfckpt.messages.wire import field_start


def asset_paths(model: Model) -> dict[str, str]:
    """For each node that gives the path of an asset, that path."""
    used = {name: path for name, path in model.assets.items() if name in model.nodes}
    return {name: constants.strings(path, model.graph.source)[0][0] for name, path in used.items()}


def wrap(model: Model, graph: list[Part]) -> list[Part]:
    """The parts of saved_model.pb, given those of the frozen graph."""
    meta = messages.MetaGraphDef()
    meta.meta_info_def.tags.append("serve")
    signature = meta.signature_def[SERVING]
    signature.method_name = "tensorflow/serving/predict"
    for info in model.remaining_inputs():
        keys = model.input_keys.get(info.name, [])
        # A caller must pass every input of a signature, so leave out those that have a default.
        if keys or model.nodes[info.name].op != "PlaceholderWithDefault":
            signature.inputs[keys[0] if keys else info.name].CopyFrom(_tensor(model, info))
    for key, info in model.leaves.items():
        signature.outputs[key].CopyFrom(_tensor(model, info))
    if model.initializer:
        meta.collection_def["saved_model_main_op"].node_list.value.append(model.initializer)
    for name, path in asset_paths(model).items():
        tensor = messages.TensorInfo(name=f"{name}:0")
        meta.asset_file_def.add(tensor_info=tensor, filename=os.path.basename(path))

    # The graph is field 2 of its MetaGraphDef, and that is field 2 of the SavedModel.
    tags = messages.MetaGraphDef(meta_info_def=meta.meta_info_def).SerializeToString()
    meta.ClearField("meta_info_def")
    rest = Part(meta.SerializeToString(deterministic=True))
    parts = [Part(tags + field_start(2, size(graph))), *graph, rest]
    version = messages.SavedModel(saved_model_schema_version=1).SerializeToString()
    parts.insert(0, Part(version + field_start(2, size(parts))))
    require_fit(size(parts), model.graph.label)
    return parts


def _tensor(model: Model, info: TensorInfo) -> messages.TensorInfo:
    node, port = Ref.parse(info.name)
    dtype = model.graph.ops.dtype(model.nodes[node], port)
    # An empty shape would mean a scalar, so an unknown rank is spelled out.
    tensor = messages.TensorInfo(name=f"{node}:{port}", tensor_shape=shape_proto(info.shape))
    tensor.dtype = dtype
    return tensor
