"""--include and --exclude for `diff`, where a glob need match in only one of the checkpoints."""

from collections.abc import Callable, Sequence

from tfckpt.checkpoint import Contents
from tfckpt.edit.globs import Matcher
from tfckpt.errors import InvalidError, MissingTensorError


def select(
    inputs: Sequence[Contents], include: Sequence[str], exclude: Sequence[str], by_name: bool
) -> list[set[str]]:
    """For each input, the keys that are left.

    What a glob matches in one input is selected in the other too: by key or, with `by_name`, by the
    variable's name.
    """
    # Give the matchers no file name, since an error about a glob concerns both inputs.
    matchers = [Matcher(each.arrays, None) for each in inputs]
    common_names = []
    for each, matcher in zip(inputs, matchers, strict=True):
        own = each.variable_names() if by_name else {}
        common_names.append({key: own.get(key, key) for key in matcher.keys})

    def in_any(match: Callable[[Matcher, str], set[str]], glob: str) -> set[str]:
        found, errors = set[str](), []
        for matcher, names in zip(matchers, common_names, strict=True):
            try:
                found |= {names[key] for key in match(matcher, glob)}
            except MissingTensorError as error:
                errors.append(error)
        if len(errors) == len(matchers):
            raise errors[0]
        return found

    every = {name for names in common_names for name in names.values()}
    wanted = set[str]().union(*(in_any(Matcher.including, glob) for glob in include)) or every
    wanted = wanted.difference(*(in_any(Matcher.excluding, glob) for glob in exclude))
    if every and not wanted:
        raise InvalidError("no tensor is left. Exclude less.")
    return [{key for key, name in names.items() if name in wanted} for names in common_names]
