"""The passes that give inputs the shapes and values that the user asks for."""

from __future__ import annotations

import ast
import json
import re
from typing import Any

import numpy as np

from tfckpt.errors import InvalidError
from tfckpt.graphdef import constants
from tfckpt.graphdef.families import PASSES_ON, PLACEHOLDERS, SHAPES
from tfckpt.graphdef.nodes import (
    Node,
    Origins,
    PartialShape,
    consumers,
    reachable,
    shape_of,
    shape_proto,
    shape_text,
    walk,
)
from tfckpt.graphs.freeze.cut import find_input, placeholder_name
from tfckpt.graphs.freeze.fold import fold_conds, pin
from tfckpt.graphs.freeze.model import Model, live_nodes
from tfckpt.graphs.freeze.values import fits
from tfckpt.lazy import dtypes
from tfckpt.lazy.dtypes import STRING, Array, DType
from tfckpt.messages.graph import AttrValue
from tfckpt.util import text

# The ops that take the shape of their result, and at which input.
_TAKES_SHAPE = {"Reshape": 1, "BroadcastTo": 1, "Slice": 2, "Fill": 0}
_TAKES_SHAPE |= {"Conv2DBackpropInput": 0, "Conv3DBackpropInputV2": 0}
_TAKES_SHAPE |= {"RandomUniform": 0, "RandomStandardNormal": 0, "TruncatedNormal": 0}
# What follows these works at any size: global pooling, and the axis that a 1-D convolution adds.
_ANY_SIZE = SHAPES | {"Mean", "Max", "Sum", "ExpandDims"}


def pin_values(model: Model) -> None:
    if not model.request.values:
        return
    used = live_nodes(model)[model].keys()
    for name, value in model.request.values:
        if node := _placeholder(model, name):
            dtype = dtypes.by_number(node.attr("dtype").type)
            shape = model.input_infos[node.name].shape
            values = _as_array(value, dtype)
            if values is None or (shape is not None and not fits(values.shape, shape)):
                raise InvalidError(
                    f"the value {text.shorten(str(value), 80)} doesn't fit the input "
                    f"'{node.name}', of dtype {dtype.name} and shape {shape_text(shape)}. Write "
                    "it like true, 0.5 or [[1, 2]]."
                )
            pin(model, node.name, values)
    fold_conds(model)
    model.drop_inputs(used - live_nodes(model)[model].keys())


def _as_array(value: Any, dtype: DType) -> Array | None:
    """None if the value doesn't fit the dtype. Text is parsed, unless the dtype is string."""
    try:
        if isinstance(value, str) and dtype is not STRING:
            value = ast.literal_eval(value.strip().title())  # so that JSON's `true` is `True`
        elif isinstance(value, str) and value.startswith("["):
            value = json.loads(value)
        given = np.array(value, object if dtype is STRING else None)
        if dtype is STRING:
            strings = [s if isinstance(s, bytes) else text.encode_name(s) for s in given.flat]
            return np.array(strings, object).reshape(given.shape)
        with np.errstate(all="ignore"):
            values = given.astype(dtype.numpy)
    except (ValueError, TypeError, AttributeError, OverflowError, SyntaxError, RecursionError):
        return None
    if given.dtype.kind not in ("biuf" if dtype.kind == "bool" else "iuf") or not dtype.itemsize:
        return None
    if dtype.kind in ("float", "complex"):  # it may be rounded, but must not overflow
        return values if (np.isfinite(values) == np.isfinite(given)).all() else None
    return values if (values == given).all() else None


def keep_shapes(model: Model) -> None:
    """Up to graph version 21, an open size leaves `shape` empty, which others take for a scalar.

    The real shape is then only in `_output_shapes`, which is not written.
    """
    for info in model.remaining_inputs():
        node = model.nodes[info.name]
        stated = shape_of(node.attr("shape").shape)
        if info.shape is not None and not stated and node.op == "Placeholder":
            model.nodes[node.name] = node.with_attrs(shape=AttrValue(shape=shape_proto(info.shape)))


def set_shapes(model: Model) -> None:
    for name, given in model.request.input_shapes:
        if not (node := _placeholder(model, name)):
            continue
        old, new = model.input_infos[node.name].shape, _as_shape(name, given)
        if old is not None and len(old) != len(new):
            raise InvalidError(
                f"the input '{node.name}' is of shape {shape_text(old)}, and {shape_text(new)} has "
                f"another number of axes. Give {len(old)} sizes."
            )
        attrs = {"dtype": node.attr("dtype"), "shape": AttrValue(shape=shape_proto(new))}
        model.nodes[node.name] = Node(node.name, "Placeholder", attrs=attrs)
        model.input_infos[node.name] = model.input_infos[node.name]._replace(shape=new)
        if old and not fits(new, old):
            _forget_output_sizes(model, only_the_batch=fits(new[1:], old[1:]))
        if old and old[0] is not None and old[0] != new[0]:
            _warn_of_batch_size(model, node.name, old[0])
        if old and not fits(new[1:], old[1:]):
            _warn_of_other_sizes(model, node.name)


def _as_shape(name: str, given: Any) -> tuple[int | None, ...]:
    try:
        words = (
            re.split(r"\s*[,x]\s*|\s+", given.strip(" []()").rstrip(", "))
            if isinstance(given, str)
            else [str(size) for size in given]
        )
    except TypeError:
        words = [repr(given), ""]
    if words == [""]:
        return ()
    if not all(re.fullmatch(r"\d{1,18}|-1|\?|none|null", word, re.I | re.A) for word in words):
        raise InvalidError(
            f"{text.shorten(repr(given), 80)} is no shape for the input '{text.shorten(name)}'. "
            "Write it like 1,?,?,3, or in Python (1, None, None, 3)."
        )
    return tuple(int(word) if word.isdecimal() else None for word in words)


def _forget_output_sizes(model: Model, only_the_batch: bool) -> None:
    for position, info in enumerate(model.output_infos):
        if info.shape:
            rest: PartialShape = info.shape[1:] if only_the_batch else (None,) * len(info.shape[1:])
            model.output_infos[position] = info._replace(shape=(None, *(rest or ())))


def _warn_of_batch_size(model: Model, name: str, size: int) -> None:
    """Model code often writes the batch size into shapes, and into the zeros of a first state."""
    live, origin = live_nodes(model)[model], Origins(model.nodes, PASSES_ON)
    after = reachable(consumers(model.nodes, controls=False), [name])
    fixed = []
    for node in live.values():
        first = None
        if node.op in _TAKES_SHAPE and (node.name in after or _TAKES_SHAPE[node.op] == 0):
            shape = node.input(_TAKES_SHAPE[node.op])
            first = constants.first_size(shape, origin, model.graph.source)
        elif node.op == "Const" and "zeros" in node.name.lower():
            first = (*(model.graph.ops.shape(node, 0) or ()), None)[0]
        # A batch of sequences is often flattened, to a multiple of the batch size.
        if first is not None and (first == size or (first > size > 1 and first % size == 0)):
            fixed.append(node.name)
    if fixed:
        model.warnings.append(
            f"a constant at {text.quoted(fixed, 5)} still holds the old batch size of "
            f"'{text.shorten(name)}', {size}, so another size may fail or give wrong results. "
            "Name an output before it, or give the constant a new value with --set"
        )


def _warn_of_other_sizes(model: Model, name: str) -> None:
    """A fixed reshape or a squeeze fits one size of image. OpenVINO may run it all the same."""
    live, origin = live_nodes(model)[model], Origins(model.nodes, PASSES_ON)
    users = consumers(model.nodes, controls=False)
    sized = walk([name], lambda n: [u for u in users[n] if model.nodes[u].op not in _ANY_SIZE])

    def is_fixed(node: Node) -> bool:
        is_reshape = node.op == "Reshape" and origin.node(node.input(1)).op == "Const"
        return node.name in sized and (is_reshape or node.op == "Squeeze")

    if fixed := [node.name for node in live.values() if is_fixed(node)]:
        model.warnings.append(
            f"{text.quoted(fixed, 5)} was made for the old shape of '{text.shorten(name)}', so "
            "another may fail or give wrong results. Name an output before it"
        )


def _placeholder(model: Model, name: str) -> Node | None:
    """The input that the user means. None, with a warning, if the outputs don't need it."""
    ref = find_input(model, name)
    placeholder = placeholder_name(model.graph, ref)
    if placeholder not in model.input_infos:
        raise InvalidError(
            f"{model.graph.nodes[ref.node]} is no input. Make it one with --input-node (inputs= in "
            f"Python), or name one of {text.quoted(i.name for i in model.remaining_inputs())}."
        )
    node = model.nodes.get(placeholder)
    if node and node.op in PLACEHOLDERS:
        return node
    if node:
        raise InvalidError(f"the input '{placeholder}' is set twice. Give it one value or shape.")
    warning = f"the outputs don't depend on the input {text.quoted([placeholder])}"
    model.warnings += [warning] if warning not in model.warnings else []
    return None
