"""Tell weights from optimizer state and moving averages. A tensor in doubt counts as a weight.

There are three kinds of evidence: TensorFlow 2's object graph (objects.py), TensorFlow 1's naming
habits (named.py), and the file that a tensor came from, with any graph beside it (origin.py).
"""

from collections.abc import Iterable, Mapping

from tfckpt.edit.roles import named, objects
from tfckpt.edit.roles.named import Roles, by_names
from tfckpt.edit.roles.origin import Origin
from tfckpt.errors import CheckpointError
from tfckpt.lazy.array import LazyArrays
from tfckpt.lazy.dtypes import Shape
from tfckpt.objectgraph.keys import GRAPH

__all__ = ["Origin", "Roles", "by_names", "by_object_keys", "classify"]


def classify(arrays: LazyArrays, origins: Iterable[Origin] = ()) -> Roles:
    """The role of each tensor. If a graph can't be read, `unread` says why."""
    shapes = {name: array.shape for name, array in arrays.items()}
    if GRAPH not in arrays:
        found = _combined(by_names(shapes), [origin.roles(arrays) for origin in origins])
    else:
        try:
            found = objects.classify(arrays)
        except CheckpointError as error:
            found = by_object_keys(shapes)._replace(unread=error)
    return found._replace(iterators=named.iterators(arrays))


def _combined(guess: Roles, known: list[Roles]) -> Roles:
    """Merge the roles guessed from names with those known from the tensors' source files."""
    weights = {name for roles in known for name in roles.weights}
    averages = guess.averages
    for roles in known:
        averages |= {name: v or averages.get(name) for name, v in roles.averages.items()}
    state = guess.optimizer.union(*(roles.optimizer for roles in known))
    return Roles(
        optimizer=state - weights - averages.keys(),
        averages={name: variable for name, variable in averages.items() if name not in weights},
        weights=weights,
        constants={name for roles in known for name in roles.constants},
        ambiguous={name for roles in known for name in roles.ambiguous},
        unread=next((roles.unread for roles in known if roles.unread), None),
        metrics={name for roles in known for name in roles.metrics},
        counters={name for roles in (guess, *known) for name in roles.counters} - weights,
    )


def by_object_keys(shapes: Mapping[str, Shape]) -> Roles:
    """The roles as far as TF2's keys tell them, where the object graph is not at hand."""
    guess = by_names(shapes)
    return guess._replace(optimizer=guess.optimizer | objects.guess_state(shapes))
