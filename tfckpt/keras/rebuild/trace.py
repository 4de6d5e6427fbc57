"""Compare Keras 2's config with the graph that it traced. This needs no Keras.

The config says what to build, and saved_model.pb says what was computed. The config omits a
layer's second use and causal attention, and it names the program's own `Conv2D` or `softmax` just
as it names Keras's. The function `wrapped_model` has each layer's ops under `MODEL/LAYER/`.

An op is described by its type and its scalar constants, as in `Mul:0.5`. Ops on integers, strings
and booleans are left out, as versions of TensorFlow differ in how they compute shapes and masks.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import re
from collections.abc import Container, Iterable, Iterator

from tfckpt.graphdef import constants
from tfckpt.graphdef.functions import ARGUMENT, CALLS
from tfckpt.graphdef.load import GraphFile
from tfckpt.graphdef.nodes import Node, Origins
from tfckpt.keras.metadata import Config, Unsupported, Version, has_layers, is_called_with, name_of
from tfckpt.lazy import dtypes
from tfckpt.util import text

# The ops that each of Keras 2's classes may have, apart from those of its activations.
# `Mul` allows any constant, `Mul:2` only that one, and `Mul:` none.
_OPS_OF_CLASSES = {
    "Activation|ActivityRegularization|Identity|Flatten|Reshape": "",
    "StackedRNNCells|SpectralNormalization": "",
    "Embedding": "NotEqual",  # the mask of tokens that are floats
    "(Alpha|Gaussian|Spatial)?Dropout(.D)?|GaussianNoise": "If",
    "Dense": "MatMul BiasAdd",
    "EinsumDense": "Einsum AddV2",
    "(Depthwise|Separable)?Conv.D(Transpose)?": """Conv2D Conv3D DepthwiseConv2dNative BiasAdd
        Conv2DBackpropInput Conv3DBackpropInputV2 SpaceToBatchND BatchToSpaceND""",
    "Permute|TimeDistributed": "Transpose",
    "Conv3D(Transpose)?": "AddV2",  # the bias, in early versions
    "MaxPooling.D": "MaxPool MaxPool3D",
    "AveragePooling.D": "AvgPool AvgPool3D",
    "GlobalMaxPooling.D": "Max",
    "GlobalAveragePooling.D": "Mean",
    "GlobalAveragePooling1D": "Mul Sum RealDiv StridedSlice",  # with a mask
    "Cropping.D": "StridedSlice",
    "ZeroPadding.D": "Pad",
    "UpSampling.D": "Split ConcatV2 Tile Transpose ResizeBilinear ResizeNearestNeighbor",
    "RepeatVector": "Tile",
    "Masking": "NotEqual Mul",
    "Add|Average|Rescaling": "AddV2",
    "Average": "RealDiv",
    "Multiply|Rescaling": "Mul",
    "Subtract": "Sub",
    "Maximum": "Maximum",
    "Minimum": "Minimum",
    "Concatenate": "ConcatV2",
    "Dot": "BatchMatMulV2 Transpose",
    "Dot|UnitNormalization": "Square Sum Maximum Rsqrt Mul",
    "LeakyReLU|ReLU": "LeakyRelu Relu",
    "PReLU": "Relu Neg Mul AddV2",
    "ELU": "Elu Greater Mul Select SelectV2",
    "Softmax|.*Attention": "Softmax Transpose Exp Log Max Sum Sub AddV2 IsFinite Select SelectV2",
    "Softmax|MultiHeadAttention": "Greater Mul:-1e+09 Mul:-3.28e+04 Mul:-6.55e+04",  # with a mask
    "(Additive)?Attention": "BatchMatMulV2 Mul Tanh If",
    "MultiHeadAttention": "Einsum Mul",
    "(Batch|Layer|Group)Normalization": """FusedBatchNormV3 Mean SquaredDifference Rsqrt AddV2
        Sub Mul""",
    "BatchNormalization": "If",
    "GroupNormalization": "Sum DivNoNan BroadcastTo Pack",
    "Normalization": "Sqrt Maximum RealDiv Sub",
    "(SimpleRNN|GRU|LSTM)(Cell)?|RNN|Bidirectional|ConvLSTM.D": """MatMul BiasAdd AddV2: Mul:
        AddV2:0 Mul:0 Mul:1 Sub: Sub:1 Split SplitV Pack Unpack StridedSlice Transpose ReverseV2
        Select SelectV2 If""",
    "Bidirectional": "ConcatV2 RealDiv:2",
    "ConvLSTM.D": "Conv2D Conv3D Sum SpaceToBatchND BatchToSpaceND",
    "Resizing|CenterCrop|RandomCrop": """ResizeBilinear ResizeNearestNeighbor Slice StridedSlice
        RealDiv Greater If""",
    "Resizing|UpSampling2D": "ResizeBicubic ResizeArea ScaleAndTranslate RealDiv",
    "Random(Brightness|Contrast|Flip|Rotation|Translation|Zoom)": "If",
}
# For each argument, the values that add no ops, and the ops that any other value may add.
_OPS_OF_ARGUMENTS = {
    "padding": (("valid", "same"), "Pad"),
    "data_format": (("channels_last",), "Transpose AddV2"),
    "max_value": ((None,), "Relu6 Minimum Maximum"),
    "invert": ((False,), "Mul AddV2"),
    "threshold": ((0,), "Greater Mul"),
    "negative_slope": ((0,), "Neg AddV2 Sub Mul"),
}
# The ops of each of Keras 2's activations. A `|` separates the ways to compute it.
_OPS_OF_ACTIVATIONS = {
    "linear": "",
    "relu": "Relu",
    "relu6": "Relu6",
    "leaky_relu": "LeakyRelu:0.2",
    "elu": "Elu",
    "selu": "Selu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "exponential": "Exp",
    "log_softmax": "LogSoftmax",
    "softmax": "Softmax | Max:-1 Sub Exp Sum:-1 RealDiv",
    "hard_sigmoid": "Mul:0.2 AddV2:0.5 Minimum:1 Maximum:0",
    "mish": "Softplus Tanh Mul",
    "gelu": "RealDiv:1.41 Erf AddV2:1 Mul:0.5 Mul | Neg Mul:0.707 Erfc Mul:0.5 Mul",
    **dict.fromkeys(["silu", "swish"], "Sigmoid Mul | Mul:1 Sigmoid Mul"),
}
# These move values without changing them, or only read a shape.
_PLUMBING = {
    *(ARGUMENT, "Identity", "IdentityN", "StopGradient", "EnsureShape", "CheckNumerics"),
    *("Shape", "Size", "Reshape", "ExpandDims", "Squeeze", "Fill", "ZerosLike", "OnesLike"),
}
# The ops that bend a value in an activation, and those that an activation has between them.
_CURVES = {
    *("Tanh", "Sigmoid", "Softplus", "Softsign", "Elu", "Selu", "LeakyRelu", "Erf", "Erfc"),
    *("Exp", "Softmax", "Minimum"),
}
_WITHIN_ACTIVATION = {*_CURVES, "Mul", "RealDiv", "Neg", "Sub", "Maximum", "AddV2:0.5", "AddV2:1"}
# With training=True these classes have more ops, which no table here lists.
_CHANGES_IN_TRAINING = re.compile("Dropout|Noise|Random|Batch|Spectral|Attention|RNN|GRU|LSTM")
_FLOAT_BY_DEFAULT = "LeakyRelu", "MaxPool", "LRN"
# Ops in these scopes are ignored: regularizers, and Dense's product for inputs of over two axes.
_SIDE_SCOPE = re.compile(r"/(Tensordot|(Activity)?Regularizer)(_[0-9]+)?/")


@dataclasses.dataclass
class LayerEvidence:
    """What the trace shows of one layer."""

    # How its ops differ from those of Keras's own code: "" if they don't, and None if unknown.
    difference: str | None
    is_causal: bool  # whether it computes a triangular mask
    epsilon: float | None  # of a fused batch norm


class Trace:
    def __init__(self, graph: GraphFile) -> None:
        self._graph, self._library = graph, graph.library
        self.disputed: set[str] = set()  # the classes and activations of the layers that differ

    def annotate(self, model: Config, version: Version) -> None:
        """Put a `LayerEvidence` into each layer's entry, under the key `traced`."""
        name = next((name for name in self._library.protos if "_wrapped_model_" in name), None)
        if name is None:
            return
        nodes = self._library.function(name).nodes
        origins = Origins(nodes, ("Identity", "Cast"))
        layers = list(_walk_layers(model, name_of(model), False, version))
        scopes: dict[str | None, list[Node]] = collections.defaultdict(list)
        known = {scope for scope, _, _ in layers}
        for node in nodes.values():
            scopes[_find_scope(node.name, known)].append(node)
        for scope, entry, is_training in layers:
            if not (own := scopes[scope]):
                continue
            fused = (node for node in own if node.op.startswith("FusedBatchNorm"))
            epsilon = next((node.attr("epsilon").f for node in fused), None)
            is_causal = {"Cumsum", "GreaterEqual"} <= {node.op for node in own}
            parts = [name for name, _ in list_classes_and_activations(entry)]
            difference = None
            if not (is_training and any(map(_CHANGES_IN_TRAINING.search, parts))):
                difference = _compare(entry, self._collect_ops(own, origins))
            entry["traced"] = LayerEvidence(difference, is_causal, epsilon)
            if difference:
                self.disputed.update(parts)

    def uses(self, number: int, names: list[str]) -> list[str]:
        """The names of a Sequential model's layers, once for each time that it calls them."""
        functions = find_traces(self._graph, number, "call_and_return_all_conditional_losses")
        # The function is traced for training and for prediction, and Dropout is absent from one.
        uses = max((self._uses_in(each, set(names)) for each in functions), key=len, default=[])
        if len(set(uses)) == len(uses):
            return names
        if list(dict.fromkeys(uses)) != names:
            raise Unsupported("uses a layer twice, and its trace doesn't show where")
        return uses

    def _uses_in(self, function: str, names: set[str]) -> list[str]:
        """The layers that one traced function uses, in order.

        Most layers are traced as a function, and each call of it is one use. Others, such as
        Rescaling, are inlined, and each unbroken run of their ops is one use.
        """
        steps = []  # each node's layer, and whether the node calls that layer's function
        for node in self._library.protos[function].node_def:
            layer = _find_scope(node.name, names)
            is_call = node.op in CALLS and "_layer_call_" in (self._library.callee(node) or "")
            # Up to TF 2.2, a second use gets a scope with a new number.
            if is_call and layer is None and re.match(r".*_[0-9]+/", node.name):
                raise Unsupported("uses a layer twice, and its trace doesn't show which")
            if layer and not _SIDE_SCOPE.search(node.name) and node.op != "ReadVariableOp":
                steps.append((layer, is_call and node.name.rpartition("/")[0] == layer))
        called = {layer for layer, is_call in steps if is_call}
        uses: list[str] = []
        for layer, is_call in steps:
            if is_call or (layer not in called and uses[-1:] != [layer]):
                uses.append(layer)
        return uses

    def _collect_ops(self, nodes: list[Node], origins: Origins) -> set[str]:
        """The ops of these nodes and of the functions that they call, but for a cond's branches."""
        nodes = [node for node in nodes if not _SIDE_SCOPE.search(node.name)]
        ops = self._describe_all(nodes, origins)
        for name in self._library.reached(node for node in nodes if not node.op.endswith("If")):
            body = self._library.function(name).nodes
            ops |= self._describe_all(body.values(), Origins(body, ("Identity", "Cast")))
        return ops - {""}

    def _describe_all(self, nodes: Iterable[Node], origins: Origins) -> set[str]:
        """The nodes' ops, and `Tanh twice` for an activation such as tanh(tanh(x))."""
        ops = set()
        applied: dict[str, set[str]] = {}  # for each node, its activation's curves up to there
        for node in nodes:  # a trace lists each node after its inputs
            ops.add(op := self._describe(node, origins))
            if not _WITHIN_ACTIVATION.isdisjoint([op, node.op]):
                sources = (origins.node(ref).name for ref in node.inputs)
                before = {curve for name in sources for curve in applied.get(name, ())}
                if node.op in before:
                    ops.add(f"{node.op} twice")
                applied[node.name] = before | (_CURVES & {node.op})
        return ops

    def _describe(self, node: Node, origins: Origins) -> str:
        """An op with its scalar constants, or "" if it doesn't compute with floats."""
        if node.op.endswith("If"):
            return "If"
        dtype = node.attr("Tparams" if node.op == "GatherV2" else "T").type
        # A SavedModel omits an attribute that has its default value.
        is_float = (
            dtypes.by_number(dtype).kind == "float" if dtype else node.op in _FLOAT_BY_DEFAULT
        )
        if node.op in _PLUMBING or not is_float:
            return ""
        given = (
            constants.small_values(origins.node(ref), self._graph.source) for ref in node.inputs
        )
        scalars = [values[0] for values in given if values is not None and len(values) == 1]
        if node.op == "FusedBatchNormV3":  # its vectors may happen to have one element
            scalars = []
        elif node.op == "LeakyRelu":
            scalars = [node.attr("alpha").f if "alpha" in node.attrs else 0.2]
        op = "AddV2" if node.op == "Add" else node.op
        return ":".join([op, *(f"{float(scalar):.3g}" for scalar in scalars)])


def find_traces(graph: GraphFile, number: int, attribute: str) -> list[str]:
    """The names of the traces of a stored object's method."""
    objects = graph.meta.object_graph_def.nodes
    if not 0 <= number < len(objects):
        return []
    return [
        function
        for edge in objects[number].children
        if edge.local_name == attribute
        for function in objects[edge.node_id].function.concrete_functions
        if function in graph.library.protos
    ]


def _walk_layers(
    entry: Config, scope: str, is_training: bool, version: Version
) -> Iterator[tuple[str, Config, bool]]:
    """Each layer in a model, with its scope and whether it is called with training=True."""
    is_training = is_training or is_called_with(entry, "training")
    yield scope, entry, is_training
    inner = []
    if has_layers(entry):
        inner = entry["config"]["layers"]
    elif entry["class_name"] == "TimeDistributed" and has_layers(entry["config"]["layer"]):
        inner = [entry["config"]["layer"]]
    # Early versions number the scope of a layer's second use, which then looks like another layer.
    if version < (2, 4) and any(len(each.get("inbound_nodes", ())) > 1 for each in inner):
        return
    for each in inner:
        yield from _walk_layers(each, f"{scope}/{name_of(each)}", is_training, version)


def _find_scope(name: str, scopes: Container[str]) -> str | None:
    """The longest of the scopes that holds a node. A layer's own name may have a slash."""
    while name := name.rpartition("/")[0]:
        if name in scopes:
            return name
    return None


def list_classes_and_activations(entry: Config) -> Iterator[tuple[str, Config | None]]:
    """Yield (name, config) for each class in a layer's entry, and (name, None) for activations."""
    yield entry["class_name"], entry["config"]
    for key, value in entry["config"].items():
        if isinstance(value, dict) and value.get("class_name") == "function":
            value = value["config"]
        if key.endswith("activation") and isinstance(value, str):
            yield value, None
        elif key in ("activation", "layer", "backward_layer", "cell") and isinstance(value, dict):
            yield from list_classes_and_activations(value)
        elif key == "cells":
            for cell in value:
                yield from list_classes_and_activations(cell)


def _compare(entry: Config, traced: set[str]) -> str | None:
    """How a layer's ops differ from what Keras's classes and activations would compute."""
    allowed: set[str] = set()
    choices: dict[str, list[str]] = {}
    for name, config in list_classes_and_activations(entry):
        if config is None:
            ways = _OPS_OF_ACTIVATIONS.get(name.removesuffix("_v2"))
            found = [] if ways is None else ways.split("|")
            choices[name] = found
        else:
            found = [ops for key, ops in _OPS_OF_CLASSES.items() if re.fullmatch(key, name)]
            allowed.update(" ".join(found).split())
            for key, (plain, ops) in _OPS_OF_ARGUMENTS.items():
                if key in config and config[key] not in plain:
                    allowed.update(ops.split())
            if name == "LayerNormalization":  # RMS normalization has all of its other ops
                choices[name] = ["FusedBatchNormV3", "SquaredDifference"]
        if not found:  # the caller supplies this part, or it is a lookup layer or a model
            return None
    differences = (
        _list_differences(traced, allowed, set(" ".join(choice).split()))
        for choice in itertools.product(*choices.values())
    )
    closest = min(differences, key=len)
    return text.some(closest)


def _list_differences(ops: set[str], allowed: set[str], required: set[str]) -> list[str]:
    extra = (op for op in ops - required if allowed.isdisjoint([op, f"{op}:", op.split(":")[0]]))
    missing = set() if "If" in ops else required - ops  # a cond's branches may have them
    return [*sorted(extra), *(f"no {op}" for op in sorted(missing))]
