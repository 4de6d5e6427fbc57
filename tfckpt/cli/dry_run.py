"""`tfckpt convert --dry-run`: what would become of each tensor."""

import itertools
from typing import Any

from tfckpt.checkpoint import Checkpoint, contents_of
from tfckpt.cli.edits import Edited
from tfckpt.display import terminal
from tfckpt.lazy.array import LazyArrays

Entry = dict[str, Any]  # one tensor, as --json prints it


def plan(original: Checkpoint, edited: Edited, written: LazyArrays) -> list[Entry]:
    """An entry for each tensor of the input. `written` has the arrays that would be saved."""
    steps = [contents_of(step).arrays for step in (original, *edited.steps)]
    final_names = _trace(steps)
    transposed_as = _trace(steps[: 1 + edited.steps_before_renaming]) if edited.axes else {}
    entries = []
    for name in sorted(steps[0]):
        old, new = steps[0][name], written.get(final_names[name]) if name in final_names else None
        entries.append(
            {
                "name": name,
                "dtype": old.dtype.name,
                "shape": list(old.shape),
                "new_name": final_names[name] if new else None,
                "new_dtype": new.dtype.name if new else None,
                "new_shape": list(new.shape) if new else None,
                "axes": edited.axes.get(transposed_as[name]) if new and edited.axes else None,
            }
        )
    return entries


def _trace(steps: list[LazyArrays]) -> dict[str, str]:
    """The last name of each tensor that is not dropped, found by following its array."""
    current = {name: name for name in steps[0]}
    for before, after in itertools.pairwise(steps):
        new_names = {array: name for name, array in after.items()}
        taken = {new_names[array] for array in before.values() if array in new_names}
        for first, name in list(current.items()):
            if after.get(name) is before[name]:
                continue
            if before[name] in new_names:
                current[first] = new_names[before[name]]
            elif name in taken or name not in after:  # else it is a new array under the old name
                del current[first]
    return current


def lines(entries: list[Entry]) -> list[str]:
    return list(terminal.table(list(map(_row, entries)), "<<<"))


def _row(entry: Entry) -> tuple[str, str, str]:
    if entry["new_name"] is None:
        return "drop", entry["name"], ""
    changes = {}
    if entry["new_name"] != entry["name"]:
        changes["rename"] = f"-> {entry['new_name']}"
    if entry["axes"] is not None:
        order = ",".join(map(str, entry["axes"]))
        changes["transpose"] = f"(transpose {order}: {entry['shape']} -> {entry['new_shape']})"
    if entry["new_dtype"] != entry["dtype"]:
        changes["cast"] = f"({entry['dtype']} -> {entry['new_dtype']})"
    return next(iter(changes), "keep"), entry["name"], " ".join(changes.values())
