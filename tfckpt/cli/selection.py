"""What --include, --exclude and --strip-optimizer have in common in `ls`, `diff` and `convert`."""

from collections.abc import Collection, Iterable, Mapping

from tfckpt.edit import names
from tfckpt.errors import InvalidError, MissingTensorError

NOTHING_STRIPPED = (
    "--strip-optimizer dropped nothing, as it recognises no optimizer state here. "
    "If `tfckpt ls` shows some, drop it with --exclude GLOB"
)


def matching(
    keys: Collection[str], variable_names: Mapping[str, str], globs: Iterable[str], file: str | None
) -> set[str]:
    """The keys that the globs match. Only a glob that matches no key is tried on variable names."""
    found: set[str] = set()
    for glob in globs:
        try:
            found |= names.matching(keys, [glob], file)
        except MissingTensorError:
            hits = names.matching({*keys, *variable_names.values()}, [glob], file)
            found |= {key for key, name in variable_names.items() if name in hits}
    return found


def require_some(selected: Collection[str], every: Collection[str], file: str | None) -> None:
    if every and not selected:
        raise InvalidError("no tensor is left. Exclude less.", file)
