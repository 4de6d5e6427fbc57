"""TensorFlow's operators in a functional model, as calls of `keras.ops`.

Keras 2 made a layer of each. Since TF 2.4, a `TFOpLambda` or `SlicingOpLambda` names a Python
function. Before that, a `TensorFlowOpLayer` held a graph node. `_TABLE` translates both.
"""

from __future__ import annotations

import base64
import dataclasses
import re
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from tfckpt.keras import resizing
from tfckpt.keras.metadata import Config, Unsupported
from tfckpt.keras.rebuild.masks import is_tensor, without_mask

Function = Callable[..., Any]

CLASSES = "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"


@dataclasses.dataclass
class _OpenSize:
    """An item of `tf.shape(tensor)` that only a call decides, such as the batch size."""

    tensor: Any
    axis: int


def _to_dtype_of(value: Any, other: Any) -> Any:
    """TF gives a constant the dtype of the other operand. Keras does so only for a scalar."""
    is_array = isinstance(value, list | tuple) and is_tensor(other)
    return np.array(value, other.dtype) if is_array else value


def cast(x: Any, dtype: str | None = None) -> Any:
    """As in TF, a cast that changes nothing returns its input, and so keeps a mask."""
    return x if dtype in (getattr(x, "dtype", None), None) else ops.cast(x, dtype)


def _binary(function: Function) -> Function:
    return lambda x, y: function(_to_dtype_of(x, y), _to_dtype_of(y, x))


def _reduction(function: Function) -> Function:
    def reduce(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        result = function(x, tuple(axis) if isinstance(axis, list) else axis, keepdims)
        # In TF, even a mean of integers is an integer.
        return cast(result, x.dtype) if is_tensor(x) else result

    return reduce


def _join(function: Function, in_numpy: Function) -> Function:
    def join(values: Any, axis: int = 0) -> Any:
        if (tensor := next(filter(is_tensor, values), None)) is None:
            return in_numpy([np.array(value, object) for value in values], axis)
        return function([_to_dtype_of(value, tensor) for value in values], axis)

    return join


def _shape(x: Any, out_type: str = "int32") -> Any:
    sizes = [_OpenSize(x, axis) if size is None else size for axis, size in enumerate(x.shape)]
    return np.array(sizes, object)


def _reshape(x: Any, shape: Any) -> Any:
    sizes = [-1 if isinstance(size, _OpenSize) else size for size in shape]
    if sizes.count(-1) < 2:
        return ops.reshape(x, sizes)
    keeps_batch = isinstance(shape[0], _OpenSize) and shape[0].tensor is x and shape[0].axis == 0
    if keeps_batch and sizes.count(-1) == 2:
        return keras.layers.Reshape(sizes[1:], dtype=x.dtype)(x)
    raise Unsupported("reshapes to several sizes that only a call decides")


def _getitem(x: Any, slice_spec: Any) -> Any:
    parts = slice_spec if isinstance(slice_spec, list | tuple) else [slice_spec]
    if any(isinstance(each, _OpenSize) or is_tensor(each) for each in keras.tree.flatten(parts)):
        raise Unsupported("slices at a position that only a call decides")
    key = [slice(p["start"], p["stop"], p["step"]) if isinstance(p, dict) else p for p in parts]
    if not is_tensor(x):
        return np.array(x, object)[tuple(key)]
    # PyTorch has no negative steps, so such an axis is flipped. Its index i then becomes -1 - i.
    positions = [position for position, part in enumerate(key) if part is not None]
    for axis, position in enumerate(positions):
        if isinstance(part := key[position], slice) and (part.step or 1) < 0:
            x = ops.flip(x, axis - len(positions) if ... in key[:position] else axis)
            start, stop = (None if i is None else -1 - i for i in (part.start, part.stop))
            key[position] = slice(start, stop, -part.step)
    return x[tuple(key)]


def _slice(x: Any, begin: Any, size: Any) -> Any:
    bounds = zip(begin, size, strict=True)
    return x[tuple(slice(start, None if n == -1 else start + n) for start, n in bounds)]


def _strided_slice(x: Any, begin: Any, end: Any, strides: Any, **masks: int) -> Any:
    parts: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        flags = {name.removesuffix("_mask") for name, bits in masks.items() if bits >> i & 1}
        if flags & {"ellipsis", "new_axis"}:
            parts.append(... if "ellipsis" in flags else None)
        elif "shrink_axis" in flags:
            parts.append(start)
        else:
            start, stop = None if "begin" in flags else start, None if "end" in flags else stop
            parts.append({"start": start, "stop": stop, "step": step})
    return _getitem(x, parts)


def _split(x: Any, num_or_size_splits: Any, axis: int = 0, num: int | None = None) -> Any:
    sizes = num_or_size_splits
    if isinstance(sizes, int):
        return ops.split(x, sizes, axis)
    sizes = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    return ops.split(x, np.cumsum(sizes)[:-1].tolist(), axis)


def _matmul(a: Any, b: Any, **flags: bool) -> Any:
    a, b = _to_dtype_of(a, b), _to_dtype_of(b, a)
    if flags.get("transpose_a") or flags.get("adjoint_a"):
        a = ops.swapaxes(a, -1, -2)
    if flags.get("transpose_b") or flags.get("adjoint_b"):
        b = ops.swapaxes(b, -1, -2)
    return ops.matmul(a, b)


def l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12) -> Any:
    return x * ops.rsqrt(ops.maximum(_reduction(ops.sum)(ops.square(x), axis, True), epsilon))


def _pad(x: Any, paddings: Any, mode: str = "constant", constant_values: float = 0) -> Any:
    return ops.pad(x, paddings, mode.lower(), constant_values or None)


def _resize(x: Any, size: Any, method: str = "bilinear", **flags: bool) -> Any:
    if any(flags.values()):
        raise Unsupported("resizes with options that Keras 3's backends don't reproduce")
    x = x if method == "nearest" else ops.cast(x, "float32")
    return ops.image.resize(prepare_resizing(x, size, method), size, method)


def prepare_resizing(images: Any, size: Any, method: str) -> Any:
    """The images, already resized if the backend would take other pixels than TensorFlow."""
    old_size = images.shape[-3:-1]
    if resizing.is_exact(method, old_size, size):
        return images
    if method != "nearest" or None in old_size:
        raise resizing_error(method)
    for axis, old, new in zip((-3, -2), old_size, size, strict=True):
        images = ops.take(images, resizing.nearest_indices(old, new), images.ndim + axis)
    return images


def resizing_error(method: str) -> Unsupported:
    return Unsupported(
        f"resizes by the method '{method}', which only KERAS_BACKEND=tensorflow is sure to "
        "compute as Keras 2 did"
    )


def _gather(x: Any, indices: Any, axis: int = 0) -> Any:
    return ops.take(x, indices if is_tensor(indices) else np.array(indices), axis)


def _where(condition: Any, x: Any, y: Any) -> Any:
    return ops.where(condition, _to_dtype_of(x, y), _to_dtype_of(y, x))


# The parameters have the names of TF's function, and the order of the inputs of its graph node.
# A call with any other argument fails, and so the model is refused.
_UNARY = "abs negative square sqrt rsqrt exp expm1 log log1p sin cos tan tanh erf sign floor ceil"
_UNARY += " round reciprocal logical_not sigmoid relu relu6 elu selu silu softplus softsign"
_UNARY += " log_sigmoid sinh cosh"
_BINARY = "add subtract multiply divide divide_no_nan maximum minimum equal not_equal less greater"
_BINARY += " less_equal greater_equal logical_and logical_or"
_REDUCTIONS = "sum mean prod max min any all std"
_TABLE: dict[str, Function] = {
    **{name: lambda x, name=name: getattr(ops, name)(x) for name in _UNARY.split()},
    **{name: _binary(getattr(ops, name)) for name in _BINARY.split()},
    **{f"reduce_{name}": _reduction(getattr(ops, name)) for name in _REDUCTIONS.split()},
    "reduce_variance": _reduction(ops.var),
    "reduce_logsumexp": _reduction(ops.logsumexp),
    "pow": _binary(ops.power),
    "floordiv": _binary(ops.floor_divide),
    "floormod": _binary(ops.mod),
    "squared_difference": _binary(lambda x, y: ops.square(ops.subtract(x, y))),
    "add_n": lambda inputs: sum(inputs[1:], inputs[0]),
    "matmul": _matmul,
    "argmax": lambda x, axis=0, output_type="int64": ops.cast(ops.argmax(x, axis), output_type),
    "argmin": lambda x, axis=0, output_type="int64": ops.cast(ops.argmin(x, axis), output_type),
    "clip_by_value": lambda x, clip_value_min, clip_value_max: ops.maximum(
        ops.minimum(x, _to_dtype_of(clip_value_max, x)), _to_dtype_of(clip_value_min, x)
    ),
    "l2_normalize": l2_normalize,
    "bias_add": lambda x, bias: ops.add(x, _to_dtype_of(bias, x)),
    "softmax": lambda x, axis=-1: ops.softmax(x, axis),
    "log_softmax": lambda x, axis=-1: ops.log_softmax(x, axis),
    "leaky_relu": lambda x, alpha=0.2: ops.leaky_relu(x, alpha),
    "gelu": lambda x, approximate=False: ops.gelu(x, approximate),
    "cast": cast,
    "identity": lambda x: ops.copy(x),
    "stop_gradient": lambda x: ops.stop_gradient(x),
    "zeros_like": lambda x, dtype=None: ops.zeros_like(x, dtype),
    "ones_like": lambda x, dtype=None: ops.ones_like(x, dtype),
    "where": _where,
    "shape": _shape,
    "reshape": _reshape,
    "transpose": lambda x, perm=None: ops.transpose(x, perm),
    "expand_dims": lambda x, axis: ops.expand_dims(x, axis),
    "squeeze": lambda x, axis=None: ops.squeeze(x, None if axis == [] else axis),
    "tile": lambda x, multiples: ops.tile(x, multiples),
    "pad": _pad,
    "gather": _gather,
    "image.resize": _resize,
    "getitem": _getitem,
    "slice": _slice,
    "strided_slice": _strided_slice,
    "reverse": lambda x, axis: ops.flip(x, tuple(axis)),
    "concat": _join(ops.concatenate, np.concatenate),
    "stack": _join(ops.stack, np.stack),
    "split": _split,
    "unstack": lambda x, num=None, axis=0: ops.unstack(x, num, axis),
    "depth_to_space": lambda x, block_size: ops.depth_to_space(x, block_size),
}
# Only these functions can take an `_OpenSize`.
_OF_SHAPES = [_TABLE[name] for name in ("reshape", "getitem", "strided_slice", "concat", "stack")]

# The other names of functions, and the names of graph nodes that differ from their function's.
_ALIASES = {
    **dict.fromkeys(["truediv", "realdiv", "real_div"], "divide"),
    **dict.fromkeys(["mat_mul", "batch_mat_mul", "batch_mat_mul_v2"], "matmul"),
    **{name: f"reduce_{name}" for name in _REDUCTIONS.split()},
    "add_v2": "add",
    "sub": "subtract",
    "mul": "multiply",
    "neg": "negative",
    "swish": "silu",
    "eq": "equal",
    "ne": "not_equal",
    "floor_div": "floordiv",
    "floor_mod": "floormod",
    "concat_v2": "concat",
    "pack": "stack",
    "unpack": "unstack",
    "split_v": "split",
    "arg_max": "argmax",
    "arg_min": "argmin",
    "reverse_v2": "reverse",
    "select_v2": "where",
    "gather_v2": "gather",
    "mirror_pad": "pad",
    "convert_to_tensor": "cast",
    "div_no_nan": "divide_no_nan",
}
# TF 1's `where` and `image.resize` compute something else, so they keep their prefix.
_MODULES = re.compile(r"(compat\.v1\.(?!where|image))?(math\.|nn\.|linalg\.|__operators__\.)?")
_ARGUMENT_ALIASES = {
    "keep_dims": "keepdims",
    "squeeze_dims": "axis",
    "DstT": "dtype",
    "num_split": "num",
    "adj_x": "adjoint_a",
    "adj_y": "adjoint_b",
}
# The arguments that change nothing, at any value or at the one given.
_IRRELEVANT = re.compile(
    r"name|optimize|N|SrcT|Index|T(?!runcate)\w*|_\w+|incompatible_shape_error"
)
_DEFAULTS = {"data_format": "NHWC", "batch_dims": 0, "conjugate": False, "Truncate": False}


def function_name(config: Config) -> str:
    return str(config["node_def"]["op"] if "node_def" in config else config["function"])


def find(config: Config) -> Function | None:
    name = function_name(config)
    if "node_def" in config:
        name = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
    else:
        name = _MODULES.sub("", name, count=1)
    return _TABLE.get(_ALIASES.get(name, name))


def call(function: Function, config: Config, inputs: Any, options: Config) -> list[Any]:
    """The outputs of an operator. An output that depends only on shapes is a NumPy array."""
    positional = [inputs]
    if "node_def" in config:
        positional, options = _of_node(config, keras.tree.flatten(inputs))
    options = {
        _ARGUMENT_ALIASES.get(name, name): value
        for name, value in options.items()
        if not _IRRELEVANT.fullmatch(name) and value is not None
        if not (name in _DEFAULTS and value == _DEFAULTS[name])
    }
    positional, options = keras.tree.map_structure(_as_list, (positional, options))
    given = keras.tree.flatten((positional, options))
    if function not in _OF_SHAPES and any(isinstance(each, _OpenSize) for each in given):
        raise Unsupported("computes with a size that only a call decides")
    if function is not cast:  # on JAX, a slice or reshape may return its input, with the mask
        positional = keras.tree.map_structure(without_mask, positional)
    outputs = keras.tree.flatten(function(*positional, **options))
    return [ops.convert_to_numpy(each) if ops.is_tensor(each) else each for each in outputs]


def _as_list(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def _of_node(config: Config, inputs: list[Any]) -> tuple[list[Any], Config]:
    """A graph node's inputs and attributes, as the arguments of its function."""
    for index in sorted(config.get("constants") or {}, key=int):
        inputs.insert(int(index), config["constants"][index])
    node = config["node_def"]
    options = {name: _attribute(value) for name, value in node.get("attr", {}).items()}
    match node["op"]:
        case "ConcatV2":
            inputs = [inputs[:-1], inputs[-1]]
        case "Pack" | "AddN":
            inputs = [inputs]
        case "Split":
            inputs = [inputs[1], options["num_split"], inputs[0]]
    return inputs, options


def _attribute(value: Config) -> Any:
    """An AttrValue in protobuf's JSON, where integers are strings and bytes are base64."""
    [(kind, content)] = value.items()
    match kind:
        case "i":
            return int(content)
        case "s":
            return base64.b64decode(content).decode()
        case "list":
            return [int(each) for each in content.get("i", [])]
        case "type":
            name = content.removeprefix("DT_").lower()
            return {"half": "float16", "float": "float32", "double": "float64"}.get(name, name)
    return content
