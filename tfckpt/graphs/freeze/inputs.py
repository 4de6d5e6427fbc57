"""The passes that give inputs the shapes and values that the user asks for."""

from __future__ import annotations

import ast
import collections
import json
import re
from collections.abc import Container
from typing import Any

import numpy as np

from tfckpt.errors import InvalidError
from tfckpt.graphdef.families import PLACEHOLDERS
from tfckpt.graphdef.nodes import Node, shape_of, shape_proto, shape_text
from tfckpt.graphs.freeze.clean import drop_unused
from tfckpt.graphs.freeze.cut import find_input, placeholder_name
from tfckpt.graphs.freeze.fold import fold_conds, pin
from tfckpt.graphs.freeze.model import Model, live_nodes
from tfckpt.graphs.freeze.values import fits
from tfckpt.lazy import dtypes
from tfckpt.lazy.dtypes import STRING, Array, DType
from tfckpt.messages.graph import AttrValue
from tfckpt.util import text


def pin_values(model: Model, except_for: Container[str] = ()) -> None:
    """Give inputs the user's values, unless an earlier call has."""
    wanted = collections.defaultdict(list)
    for name, value in model.request.values:
        wanted[placeholder_name(model.graph, find_input(model, name))].append((name, value))
    todo = [name for name in wanted if name not in model.set_by_user and name not in except_for]
    if not todo:
        return
    used = live_nodes(model)[model].keys()
    for placeholder in todo:
        for name, value in wanted[placeholder]:
            if node := _placeholder(model, name):
                pin(model, node.name, _checked_value(model, node, value))
        model.set_by_user.add(placeholder)
        model.training_inputs.pop(placeholder, None)
    fold_conds(model)
    model.drop_inputs(used - live_nodes(model)[model].keys())


def _checked_value(model: Model, node: Node, value: Any) -> Array:
    dtype = dtypes.by_number(node.attr("dtype").type)
    shape = model.input_infos[node.name].shape
    if shape and model.request.input_shapes:  # it may be of the new size, which `set_shapes` checks
        shape = (None,) * len(shape)
    values = _as_array(value, dtype)
    if values is None or (shape is not None and not fits(values.shape, shape)):
        raise InvalidError(
            f"the value {text.shorten(str(value), 80)} doesn't fit the input '{node.name}', of "
            f"dtype {dtype.name} and shape {shape_text(shape)}. Write it like true, 0.5 or "
            "[[1, 2]]."
        )
    return values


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
    if not model.request.input_shapes:
        return
    changed = {}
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
            changed[node.name] = old
    if changed or model.set_by_user:
        from tfckpt.graphs.freeze.resize.apply import resize  # few calls need this much code

        resize(model, changed)
    drop_unused(model)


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
