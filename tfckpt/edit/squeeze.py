"""Remove or add axes of size 1."""

import operator
from collections.abc import Callable, Mapping, Sequence

from tfckpt.edit.globs import Matcher
from tfckpt.errors import InvalidError
from tfckpt.lazy.array import DerivedArray, LazyArray, LazyArrays, require_readable
from tfckpt.lazy.dtypes import Shape, shape_problem
from tfckpt.lazy.squeezed import SqueezedArray

Rules = Mapping[str, int | Sequence[int]]  # an axis or several, by glob


def squeeze(arrays: LazyArrays, rules: Rules, file: str) -> LazyArrays:
    return _apply(arrays, rules, file, "squeeze", _without_axes)


def expand_dims(arrays: LazyArrays, rules: Rules, file: str) -> LazyArrays:
    return _apply(arrays, rules, file, "expand", _with_axes)


def has_new_rank(array: LazyArray) -> bool:
    """Whether an array was squeezed or expanded, before or after other edits."""
    while isinstance(array, DerivedArray):
        if len(array.shape) != len(array.inputs[-1].shape):
            return True
        array = array.inputs[-1]
    return False


def _apply(
    arrays: LazyArrays,
    rules: Rules,
    file: str,
    verb: str,
    new_shape: Callable[[Shape, list[int]], Shape],
) -> LazyArrays:
    try:
        axes = {glob: _as_list(given) for glob, given in rules.items()}
    except (TypeError, AttributeError):
        axes = {}
    if not isinstance(rules, Mapping) or sum(isinstance(glob, str) for glob in axes) != len(rules):
        raise InvalidError('pass a dict of globs and axes, such as {"*/w": 0}.')
    edited = dict(arrays)
    for name, glob in Matcher(arrays, file).one_each(rules, verb).items():
        array = arrays[name]
        require_readable(name, array)
        try:
            edited[name] = SqueezedArray(array, new_shape(array.shape, axes[glob]))
        except ValueError as error:
            problem = f"can't {verb} its shape {list(array.shape)}: {error}."
            advice = f"Change the axis, or narrow the glob '{glob}'."
            raise InvalidError(f"{problem} {advice}", file, name) from None
    return edited


def _as_list(given: int | Sequence[int]) -> list[int]:
    return list(map(operator.index, given if isinstance(given, Sequence) else [given]))


def _without_axes(shape: Shape, axes: list[int]) -> Shape:
    positions = _positions(axes, len(shape))
    for axis in positions:
        if shape[axis] != 1:
            raise ValueError(f"axis {axis} has the size {shape[axis]:,}, not 1")
    return tuple(size for axis, size in enumerate(shape) if axis not in positions)


def _with_axes(shape: Shape, axes: list[int]) -> Shape:
    """The shape with new axes of size 1. As in NumPy, `axes` are positions in the result."""
    expanded = list(shape)
    for axis in _positions(axes, len(shape) + len(axes)):
        expanded.insert(axis, 1)
    if problem := shape_problem(tuple(expanded)):
        raise ValueError(problem)
    return tuple(expanded)


def _positions(axes: list[int], rank: int) -> list[int]:
    """The axes in ascending order. A negative one counts from the end."""
    for axis in axes:
        if not -rank <= axis < rank:
            raise ValueError(f"there is no axis {axis}")
    if len(positions := {axis % rank for axis in axes}) < len(axes):
        raise ValueError("an axis is given twice")
    return sorted(positions)
