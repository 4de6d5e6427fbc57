"""Select, rename and merge tensors. The object graph, if there is one, is changed to match."""

import collections
import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import NoReturn

from tfckpt.errors import CheckpointError, InvalidError, MissingTensorError
from tfckpt.lazy.array import LazyArrays, UnreadableArray
from tfckpt.objectgraph import keys
from tfckpt.objectgraph.add import add_keys, graft
from tfckpt.objectgraph.graph import ObjectGraph, TooLargeError
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.objectgraph.rename import apply_name_map
from tfckpt.util import text

NameMap = dict[str, str | None]  # each tensor's new name, or None if it is dropped


def missing(name: object, names: Collection[str], file: str | None) -> CheckpointError:
    """The error for a name that is not there, with the most similar ones that are."""
    # TF2's keys all end alike, which would make every one of them look close.
    by_plain = {keys.plain(other): other for other in names}
    wanted = keys.plain(str(name).removesuffix(":0"))
    near = [by_plain[match] for match in text.similar(wanted, by_plain)]
    advice = f"Did you mean {text.quoted(near)}?" if near else "`tfckpt ls` lists the names."
    return MissingTensorError(f"there is no such tensor. {advice}", file, str(name))


def missing_in(arrays: LazyArrays, name: object, file: str | None) -> CheckpointError:
    """Like `missing`, but it recognises a variable's own name in an object-based checkpoint."""
    own: dict[str, list[str]] = {}
    with contextlib.suppress(CheckpointError):  # only the index may be there
        own = keys_by_variable_name(arrays)
    if not (found := own.get(str(name).removesuffix(":0"))):
        return missing(name, arrays, file)
    if len(found) == 1:
        problem = (
            f"that is a variable's own name, and its key is '{found[0]}'. Use the key, or call "
            "with_variable_names() first."
        )
    else:
        problem = (
            f"that is the own name of {len(found):,} variables, whose keys are "
            f"{text.quoted(found, 5)}. Use a key: with_variable_names() applies only unique names."
        )
    return MissingTensorError(problem, file, str(name))


def editable(arrays: LazyArrays) -> dict[str, None]:
    """All names but the object graph's, in order. Edits never select or rename that one."""
    return dict.fromkeys(name for name in arrays if name != GRAPH)


def keep(arrays: LazyArrays, wanted: Callable[[str], bool]) -> NameMap:
    return {name: name if wanted(name) else None for name in editable(arrays)}


def apply(arrays: LazyArrays, name_map: NameMap) -> LazyArrays:
    """The arrays under their new names, in their old order."""
    _check_names(name_map)
    kept = {old: new for old, new in name_map.items() if new is not None}
    result = {
        kept.get(name, GRAPH): p for name, p in arrays.items() if name in kept or name == GRAPH
    }
    if all(old == new for old, new in name_map.items()):
        return result
    if GRAPH not in arrays:
        return _with_first_graph(arrays, result)
    renamed = any(old != new for old, new in kept.items())
    if renamed and not any(keys.ATTRIBUTES in new for new in kept.values()):
        del result[GRAPH]  # all names are plain now, so the result is name-based
        return result
    try:
        graph = ObjectGraph.of(arrays)
    except TooLargeError:
        raise
    except CheckpointError as error:  # an index alone can still be edited and listed
        result[GRAPH] = UnreadableArray(arrays[GRAPH].dtype, (), error)
    else:
        apply_name_map(graph, name_map)
        result[GRAPH] = graph.to_array()
    return result


def _check_names(name_map: NameMap) -> None:
    sources = collections.defaultdict(list)
    for old, new in name_map.items():
        if new == GRAPH:
            raise InvalidError("only the object graph may have that name.", tensor=old)
        if new is not None:
            sources[new].append(old)
    clashes = [f"{text.quoted(olds, 3)} -> '{new}'" for new, olds in sources.items() if olds[1:]]
    if clashes:
        raise InvalidError(f"names would collide: {text.some(clashes, 5)}. Keep them apart.")


def merge(first: LazyArrays, second: LazyArrays) -> LazyArrays:
    """As with dicts, a name in both takes its value from the second."""
    result = {**first, **second}
    added = [name for name in second if name not in first and keys.ATTRIBUTES in name]
    if GRAPH not in first and GRAPH in second:
        if plain := [name for name in first if name not in second and keys.ATTRIBUTES not in name]:
            _refuse_mixture(plain)
        # Start from the side that has a graph.
        return merge(second, {name: array for name, array in first.items() if name not in second})
    if GRAPH not in first:
        return _with_first_graph(first, result)
    _refuse_near_misses(first, [name for name in second if name not in first])
    if added or GRAPH in second:
        graph = ObjectGraph.of(first)
        if GRAPH in second:
            graft(graph, ObjectGraph.of(second))
        owned = {name for owner in graph.owners(added) for name in owner.names}
        add_keys(graph, [name for name in added if name not in owned])
        result[GRAPH] = graph.to_array()
    return result


def _refuse_near_misses(arrays: LazyArrays, added: list[str]) -> None:
    """Refuse to add `dense/kernel` if that variable is stored under a TF2 key.

    The user means to replace the variable, but TensorFlow would ignore the new tensor.
    """
    if plain := {name for name in added if keys.ATTRIBUTES not in name}:
        for stored, readable in variable_names(arrays).items():
            for name in plain & {readable, keys.plain(stored)}:
                raise InvalidError(
                    f"TensorFlow would ignore it. To replace that variable, name it '{stored}'.",
                    tensor=name,
                )


def _with_first_graph(before: LazyArrays, after: LazyArrays) -> LazyArrays:
    """Add an object graph if the edit gave a name-based checkpoint `/.ATTRIBUTES/` names."""
    styled = [name for name in after if keys.ATTRIBUTES in name]
    if set(styled) <= before.keys():
        return after
    if len(styled) < len(after):
        if any(keys.ATTRIBUTES in name for name in before):
            return after  # it had both plain names and TF2 keys before the edit
        _refuse_mixture([name for name in after if keys.ATTRIBUTES not in name])
    graph = ObjectGraph()
    add_keys(graph, styled)
    return {**after, GRAPH: graph.to_array()}


def _refuse_mixture(plain: list[str]) -> NoReturn:
    raise InvalidError(
        f"TensorFlow would silently skip {text.quoted(plain, 5)} in an object-based checkpoint. "
        f"Make all names plain, or end them all in {keys.ATTRIBUTES}{keys.VALUE}."
    )


def variable_names(arrays: LazyArrays) -> dict[str, str]:
    """A plain name for each key: the variable's own if that is unique, or else its path."""
    fallback = {name: keys.plain(name) for name in editable(arrays)}
    chosen = dict(fallback)
    for own_name, found in keys_by_variable_name(arrays).items():
        chosen.update(dict.fromkeys(found, own_name))
    _resolve_clashes(chosen, fallback)
    _resolve_clashes(chosen, {name: name for name in fallback})
    return chosen


def keys_by_variable_name(arrays: LazyArrays) -> dict[str, list[str]]:
    """The names that the object graph records for variables, such as `dense/kernel`."""
    if GRAPH not in arrays:
        return {}
    found: dict[str, list[str]] = {}
    for _, attribute, names in ObjectGraph.of(arrays).owners(editable(arrays)):
        if attribute.name == keys.VALUE and attribute.full_name and len(names) == 1:
            found.setdefault(attribute.full_name, []).extend(names)
    return found


def own_names(arrays: LazyArrays) -> dict[str, str]:
    """Each variable's own name, by its key. Empty if there is no object graph that can be read."""
    with contextlib.suppress(CheckpointError):
        return {key: name for name, found in keys_by_variable_name(arrays).items() for key in found}
    return {}


def twins(arrays: LazyArrays) -> dict[str, list[str]]:
    """The variable names that several keys share, and that `variable_names` therefore can't use."""
    return {name: found for name, found in keys_by_variable_name(arrays).items() if len(found) > 1}


def _resolve_clashes(chosen: dict[str, str], alternatives: Mapping[str, str]) -> None:
    """Give keys that share a chosen name their alternatives, which may in turn clash."""
    holders = collections.defaultdict(list)
    for key, name in chosen.items():
        holders[name].append(key)
    clashes = [name for name, found in holders.items() if len(found) > 1]
    contested = set(clashes)
    for name in clashes:
        for key in holders.pop(name, ()):
            if (new := alternatives[key]) != name:
                chosen[key] = new
                if holders[new] or new in contested:
                    contested.add(new)
                    clashes.append(new)
                holders[new].append(key)
