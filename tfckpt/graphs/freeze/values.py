"""The checkpoint's values for the nodes that become constants, checked against the graph."""

from __future__ import annotations

import math
from typing import NamedTuple

from tfckpt.errors import CheckpointError, InvalidError, MissingTensorError
from tfckpt.graphdef.nodes import Node, PartialShape, shape_text
from tfckpt.graphdef.restores import Stored
from tfckpt.lazy import dtypes
from tfckpt.lazy.array import LazyArray, LazyArrays, RegionArray, require_readable
from tfckpt.lazy.dtypes import STRING, Shape
from tfckpt.util import text

_SAME_MODEL = "Check that the graph and the checkpoint are of the same model."


class Value(NamedTuple):
    key: str
    array: LazyArray
    shape: Shape  # the array's, unless the Saver reshapes it


class Weights(NamedTuple):
    """A checkpoint's arrays. Where there is none, `error` is raised once a value is needed."""

    arrays: LazyArrays
    label: str
    error: CheckpointError | None = None
    unedited: LazyArrays | None = None  # the graph's own constants, if `arrays` is a view of those

    def require(self, needed: list[tuple[Node, Stored]]) -> None:
        """Name all that is missing at once."""
        missing = [(node, stored.key) for node, stored in needed if stored.key not in self.arrays]
        if missing and self.error:
            raise self.error
        if missing:
            listed = [
                str(node) if node.name == key else f"{node} under the key '{text.shorten(key)}'"
                for node, key in missing
            ]
            raise MissingTensorError(
                f"the checkpoint lacks what the outputs need: {text.some(listed, 10)}. "
                f"{_SAME_MODEL} `tfckpt graph --json` lists the graph's keys.",
                self.label,
            )

    def value(self, node: Node, stored: Stored, dtype: int, shape: PartialShape = None) -> Value:
        array, wanted = self.arrays[stored.key], dtypes.by_number(dtype)
        require_readable(stored.key, array)

        def misfit(has: object, needs: object) -> CheckpointError:
            problem = f"it is {has}, and {node} needs {needs}. {_SAME_MODEL}"
            return InvalidError(problem, self.label, stored.key)

        if array.dtype is not wanted:
            raise misfit(array.dtype.name, wanted.name)
        if not wanted.itemsize and wanted is not STRING:
            raise InvalidError(
                f"{node} can't be frozen: it holds a {wanted.name}, which only TensorFlow can "
                "decode. Choose outputs that don't depend on it."
            )
        if stored.box is not None:
            if array.shape != stored.full_shape:
                raise misfit(
                    f"of shape {list(array.shape)}", f"a slice of {shape_text(stored.full_shape)}"
                )
            if stored.box != tuple((0, size) for size in array.shape):
                array = RegionArray(array, stored.box)
        if shape is None or fits(array.shape, shape):
            return Value(stored.key, array, array.shape)
        known = tuple(size for size in shape if size is not None)
        if stored.reshaped and known == shape and math.prod(known) == math.prod(array.shape):
            return Value(stored.key, array, known)
        raise misfit(f"of shape {list(array.shape)}", shape_text(shape))


def fits(shape: tuple[int | None, ...], wanted: tuple[int | None, ...]) -> bool:
    sizes = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(other in (None, size) for size, other in sizes)
