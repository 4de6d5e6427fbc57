"""Put moving averages in the place of their variables."""

import re
from collections.abc import Iterable, Iterator

from tfckpt.edit import names
from tfckpt.edit.roles import Roles
from tfckpt.edit.roles.named import average_stem
from tfckpt.edit.squeeze import has_new_rank
from tfckpt.edit.transpose import axes_of
from tfckpt.edit.values import cast
from tfckpt.errors import InvalidError, tensor_errors
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.context import ReadContext, ReadOptions

# An average of Keras's, by its key or by its variable's name.
_OF_KERAS = re.compile(
    r"(?P<optimizer>.*)/_(variables|model_variables_moving_average)/\d+(/.*)?|.*_average", re.S
)


def use_averages(arrays: LazyArrays, roles: Roles, file: str) -> tuple[LazyArrays, names.NameMap]:
    """The arrays with each variable's value replaced, and the name map that drops the averages."""
    averages = roles.averages
    if roles.ambiguous:
        raise InvalidError(
            "this moving average is named after a variable, but several variables have that name. "
            "Exclude the variables of the other model first.",
            file,
            min(roles.ambiguous),
        )
    if averages and any(axes_of(array) or has_new_rank(array) for array in arrays.values()):
        # Otherwise a transposed variable would silently be replaced by an average that is not
        # transposed, or not be paired with its average at all.
        raise InvalidError("call with_ema() first, and transpose() or squeeze() after it.", file)
    paired = {average: variable for average, variable in averages.items() if variable}
    name_map = names.keep(arrays, lambda name: name not in paired)
    if not paired:
        return arrays, name_map | _lone_averages(arrays, file)
    replaced: dict[str, LazyArray] = {}
    for average, variable in paired.items():
        if variable in replaced:
            raise InvalidError(
                "it has several moving averages. Exclude all but one.", file, variable
            )
        array, dtype = arrays[average], arrays[variable].dtype
        if array.shape != arrays[variable].shape:
            raise InvalidError(f"its average '{average}' has another shape.", file, variable)
        replaced[variable] = cast(array, dtype)
    for average in _not_started(arrays, paired):
        del replaced[paired[average]]
    return {**arrays, **replaced}, name_map


def _not_started(arrays: LazyArrays, averages: Iterable[str]) -> Iterator[str]:
    """The averages of each Keras optimizer that has taken no step, which are still all zero.

    An optimizer's smallest average is read first. In a trained model it is usually the only one
    read.
    """
    by_optimizer: dict[str, list[str]] = {}
    for name in sorted(averages, key=lambda name: arrays[name].nbytes):
        if match := _OF_KERAS.fullmatch(name):
            by_optimizer.setdefault(match["optimizer"] or "", []).append(name)
    for group in by_optimizer.values():
        if not any(_has_nonzero(name, arrays[name]) for name in group):
            yield from group


def _has_nonzero(name: str, array: LazyArray) -> bool:
    if not array.nbytes:
        return False
    with tensor_errors(name), ReadContext(ReadOptions()) as context:
        array.validate()
        return any(array.read(box, context).any() for box in array.chunks())


def _lone_averages(arrays: LazyArrays, file: str) -> dict[str, str]:
    """For a save with averages but no weights: rename `w/ExponentialMovingAverage` to `w`."""
    stems = {name: stem for name in arrays if (stem := average_stem(name))}
    floats = sum(array.nbytes for array in arrays.values() if array.dtype.kind == "float")
    # If they are only a small part, they are averages of a loss or of batch-norm statistics.
    if 2 * sum(arrays[name].nbytes for name in stems) <= floats:
        raise InvalidError(
            "it has no moving averages that can be paired with variables. Use it as it is.", file
        )
    return stems
