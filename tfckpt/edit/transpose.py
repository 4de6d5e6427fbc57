"""Reorder the axes of tensors, as they are read."""

import operator
from collections.abc import Mapping, Sequence

from tfckpt.edit.globs import Matcher
from tfckpt.errors import InvalidError
from tfckpt.lazy.array import DerivedArray, LazyArray, LazyArrays, require_readable
from tfckpt.lazy.transposed import Axes as Axes
from tfckpt.lazy.transposed import TransposedArray
from tfckpt.util import text


def transpose(arrays: LazyArrays, rules: Mapping[str, Sequence[int]], file: str) -> LazyArrays:
    """The arrays under the same names, with those that a glob matches transposed."""
    chosen = axes_by_name(arrays, rules, file)
    return {**arrays, **{name: _transposed(arrays[name], axes) for name, axes in chosen.items()}}


def axes_by_name(
    arrays: LazyArrays, rules: Mapping[str, Sequence[int]], file: str
) -> dict[str, Axes]:
    """The order of axes for each tensor that a glob matches. Raises if a rule is wrong."""
    if not isinstance(rules, Mapping) or not all(isinstance(glob, str) for glob in rules):
        raise InvalidError('pass a dict of globs and axes, such as {"*/kernel": (1, 0)}.')
    globs = Matcher(arrays, file).one_each(rules, "transpose")
    orders = {glob: _parse_axes(glob, axes) for glob, axes in rules.items()}
    misfits = [name for name, glob in globs.items() if len(arrays[name].shape) != len(orders[glob])]
    if misfits:
        name, *others = (each for each in misfits if globs[each] == globs[misfits[0]])
        require_readable(name, arrays[name])  # an unreadable tensor's shape may be wrong
        also = f" Nor do they fit {text.quoted(others, 5)}." if others else ""
        raise InvalidError(
            f"the axes {list(orders[globs[name]])} don't fit its shape {list(arrays[name].shape)}."
            f"{also} Narrow the glob '{globs[name]}', or list each axis once.",
            file,
            name,
        )
    return {name: orders[glob] for name, glob in globs.items()}


def _parse_axes(glob: str, given: Sequence[int]) -> Axes:
    """As in NumPy, a negative axis counts from the end."""
    try:
        listed = [] if isinstance(given, set | Mapping) else list(map(operator.index, given))
        axes = tuple(axis + len(listed) if axis < 0 else axis for axis in listed)
        if sorted(axes) == list(range(len(given))):
            return axes
    except TypeError:
        pass
    raise InvalidError(
        f"the axes {given!r} for '{glob}' are no order of axes. List each axis once, counting "
        "from 0, as in (3, 2, 0, 1)."
    )


def _transposed(array: LazyArray, axes: Axes) -> LazyArray:
    if isinstance(array, TransposedArray) and array.is_edit:
        axes = tuple(array.axes[axis] for axis in axes)
        array = array.inputs[0]
    return array if list(axes) == sorted(axes) else TransposedArray(array, axes, is_edit=True)


def axes_of(array: LazyArray) -> Axes | None:
    """How an array has been transposed, before or after a cast; None if it has not."""
    while isinstance(array, DerivedArray):
        if isinstance(array, TransposedArray) and array.is_edit:
            return array.axes
        array = array.inputs[-1]
    return None
