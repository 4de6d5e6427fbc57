"""Find the model among the objects of a checkpoint, which may hold it under any attribute."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from tfckpt.errors import InvalidError
from tfckpt.keras.live import Layer
from tfckpt.keras.match import Match
from tfckpt.keras.stored import StoredObject
from tfckpt.objectgraph.keys import Path
from tfckpt.util import text


def find_model(model: Layer, root: StoredObject, file: str) -> Match:
    """The match with the object that fills the most weights."""
    shapes = collections.Counter(model.shapes)
    candidates = [
        ((shapes & collections.Counter(stored.shapes)).total(), path, stored)
        for path, stored in _objects(root)
    ]
    matches: dict[Path, Match] = {}
    most = 0
    for possible, path, stored in sorted(candidates, key=lambda each: -each[0]):
        if possible >= most:
            matches[path] = Match(model, stored)
            most = max(most, len(matches[path].sources))
    if not most:
        return max(matches.values(), key=lambda match: len(match.misfits))

    scores = {
        path: (len(model.chosen_names & (match.stored.names | {*path[-1:]})), not match.unused)
        for path, match in matches.items()
        if len(match.sources) == most
    }
    top = max(scores.values())
    best = [path for path, score in scores.items() if score == top]
    if any(matches[path].sources != matches[best[0]].sources for path in best):
        places = ["/".join(path) or "the root" for path in best]
        example = next("/".join(path) for path in best if path)
        raise InvalidError(
            f"the model fits {text.quoted(places)} equally well. Choose one, as in "
            f"load_weights(model, tfckpt.open(path).select('{example}/*')).",
            file,
        )
    return matches[best[0]]


def _objects(root: StoredObject) -> Iterator[tuple[Path, StoredObject]]:
    """Each object that could be the model. The layers of a functional model can't."""
    queue: list[tuple[Path, StoredObject]] = [((), root)]
    seen = {root}
    for path, stored in queue:
        yield path, stored
        layers = set(stored.layers)
        for name, child in stored.children.items():
            if not isinstance(child, StoredObject) or child in seen or child in layers:
                continue
            seen.add(child)
            if child.weights and not child.is_state:
                queue.append(((*path, name), child))
