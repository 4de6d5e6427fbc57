"""`tensorflow.python.tools.inspect_checkpoint`, with the output of TensorFlow 2."""

import math
import re
from typing import TYPE_CHECKING

from tfckpt import storage
from tfckpt.compat import errors, stand_in
from tfckpt.compat.reader import CheckpointReader
from tfckpt.util import text


def print_tensors_in_checkpoint_file(
    file_name: storage.Path,
    tensor_name: str | None,
    all_tensors: bool,
    all_tensor_names: bool = False,
    count_exclude_pattern: str = "",
) -> None:
    """Print all tensors, one, or only the listing. As in TensorFlow, an error is printed too."""
    try:
        reader = CheckpointReader(file_name)
        shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        if all_tensors or all_tensor_names:
            names, with_values = sorted(shapes), all_tensors
        elif not tensor_name:
            names, with_values = [], False
            listing = text.decode_name(reader.debug_string())
            print("\n".join(map(text.printable, listing.split("\n"))))
        elif tensor_name in shapes:
            names, with_values = [tensor_name], True
        else:
            print(f"Tensor {tensor_name} not found in checkpoint")
            return
        for name in names:
            print(f"tensor: {text.printable(name)} ({dtypes[name].name}) {shapes[name]}")
            if with_values:
                _print_values(reader, name)
    except errors.OpError as error:
        print(error)
    else:
        _print_total(shapes, count_exclude_pattern)


def _print_values(reader: CheckpointReader, name: str) -> None:
    try:
        print(reader.get_tensor(name))
    except errors.InternalError:  # a variant
        print("<not convertible to a numpy dtype>")


def _print_total(shapes: dict[str, list[int]], pattern: str) -> None:
    sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    excluded = [size for name, size in sizes.items() if pattern and re.search(pattern, name)]
    if pattern:
        counts = f"{len(excluded)} tensors ({sum(excluded)} params)"
        print(f"# Excluding {counts} that match {pattern} when counting.")
    print(f"# Total number of params: {sum(sizes.values()) - sum(excluded)}")


if not TYPE_CHECKING:
    __getattr__ = stand_in.module_refuser("inspect_checkpoint")
