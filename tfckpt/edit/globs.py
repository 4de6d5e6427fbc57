"""Which tensors a glob matches. Every edit and every command that takes a glob asks here."""

import contextlib
import fnmatch
import re
from collections.abc import Collection, Iterable

from tfckpt.edit import names
from tfckpt.errors import CheckpointError, InvalidError, MissingTensorError
from tfckpt.lazy.array import LazyArrays
from tfckpt.objectgraph import keys
from tfckpt.objectgraph.graph import ObjectGraph
from tfckpt.objectgraph.keys import GRAPH
from tfckpt.util.locks import cached_property

# Keras 3 stores the model's trainable weights under keys like `optimizer/_trainable_variables/0`.
_IN_OPTIMIZER = re.compile(r"[^/]*opt[^/]*/_trainable_variables/", re.I)


class Matcher:
    """The tensors of one checkpoint that a glob can match: all but the object graph."""

    def __init__(self, arrays: LazyArrays, file: str | None, names_first: bool = False) -> None:
        self.keys, self.file, self._arrays = names.editable(arrays), file, arrays
        self._names_first = names_first

    @cached_property
    def variable_names(self) -> dict[str, list[str]]:
        """The keys for each variable name, and for each name that `ls` shows in place of one."""
        if GRAPH not in self._arrays:
            return {}
        with contextlib.suppress(CheckpointError):  # only the index may be there
            shown = {name: [key] for key, name in names.variable_names(self._arrays).items()}
            return shown | names.keys_by_variable_name(self._arrays)
        return {}

    def matching(self, glob: str) -> set[str]:
        """The keys that match, or else those of the variables whose own names do.

        A glob that starts with `*` gets both, as in one checkpoint some keys may end in `kernel`
        while others are like `trainable_variables/0`.
        """
        found = _matches(self.keys, glob)
        if self._names_first or not found or glob.startswith("*"):
            own = _matches(self.variable_names, glob)
            by_name = {key for name in own for key in self.variable_names[name]}
            found = by_name if self._names_first and by_name else found | by_name
        if found:
            return found
        inner = f"*{glob.strip('*')}*"
        fits = _matches(self.keys, inner) or _matches(self.variable_names, inner)
        advice = f"A glob spans the whole name: try '{inner}'." if fits else "See `tfckpt ls`."
        raise MissingTensorError(f"no tensor matches '{glob}'. {advice}", self.file)

    def including(self, glob: str) -> set[str]:
        """Like `matching`, but `model/*` also takes the weights that Keras 3 stores elsewhere."""
        weights = self._keras_weights
        if not weights or not glob.endswith("/*"):
            return self.matching(glob)
        graph = ObjectGraph.of(self._arrays)
        top = graph.find(keys.split(glob.removesuffix("/*")))
        below = set(top.reach()) if top else set()
        held = {
            key for owner in graph.owners(weights) if owner.node in below for key in owner.names
        }
        return held | _matches(self.keys, glob) if held else self.matching(glob)

    def excluding(self, glob: str) -> set[str]:
        """Like `matching`, but `*optimizer*` spares the weights that Keras 3 stores under it."""
        hit = () if "_trainable_variables" in glob else _matches(self._keras_weights, glob)
        spared = {key for key in hit if not fnmatch.fnmatchcase(_IN_OPTIMIZER.sub("", key), glob)}
        return self.matching(glob) - spared

    def select(self, include: Iterable[str], exclude: Iterable[str]) -> set[str]:
        """What any of `include` matches, or all if there is none, less what `exclude` matches."""
        wanted = set[str]().union(*map(self.including, include)) or set(self.keys)
        wanted = wanted.difference(*map(self.excluding, exclude))
        if self.keys and not wanted:
            raise InvalidError("no tensor is left. Exclude less.", self.file)
        return wanted

    def one_each(self, globs: Iterable[str], verb: str) -> dict[str, str]:
        """The glob that matches each tensor. Two globs on one tensor are an error."""
        chosen: dict[str, str] = {}
        for glob in globs:
            for key in sorted(self.matching(glob)):
                if chosen.setdefault(key, glob) != glob:
                    problem = f"both '{chosen[key]}' and '{glob}' would {verb} it. Narrow one."
                    raise InvalidError(problem, self.file, key)
        return chosen

    @cached_property
    def _keras_weights(self) -> list[str]:
        return list(filter(_IN_OPTIMIZER.search, self.keys)) if GRAPH in self._arrays else []


def _matches(candidates: Collection[str], glob: str) -> set[str]:
    """The names that match a glob. An exact name wins, even if it contains `*` or `[`."""
    if glob in candidates:
        return {glob}
    return set(filter(re.compile(fnmatch.translate(glob)).match, candidates))
