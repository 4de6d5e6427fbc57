"""`Roles`, and what names tell of them: TF1 names a slot or an average after its variable."""

import copy
import math
import re
from collections import Counter
from collections.abc import Mapping, Set
from typing import NamedTuple

from tfckpt.errors import CheckpointError
from tfckpt.lazy.array import LazyArrays, specs
from tfckpt.lazy.dtypes import VARIANT, Shape
from tfckpt.objectgraph import keys
from tfckpt.objectgraph.keys import GRAPH


class Roles(NamedTuple):
    """What the tensors of a checkpoint are for. Any other tensor belongs to the model."""

    optimizer: set[str]  # slots, counters and settings
    averages: dict[str, str | None]  # each moving average and its variable, if that is there
    weights: Set[str] = frozenset()  # those that a graph proves to be weights, whatever their names
    constants: Set[str] = frozenset()  # a frozen graph's shapes, axes and the like
    ambiguous: Set[str] = frozenset()  # the averages whose name fits several variables
    unread: CheckpointError | None = None  # why the graph was not used: the rest is a guess
    metrics: Set[str] = frozenset()  # the running totals of Keras's metrics
    counters: Set[str] = frozenset()  # of steps or epochs; their role is the model's
    iterators: Set[str] = frozenset()  # a dataset's position, with its shuffle buffer

    def of(self, name: str) -> str:
        if name in self.optimizer:
            return "optimizer"
        if name in self.averages:
            return "moving averages"
        if name in self.constants:
            return "other constants"
        if name in self.metrics:
            return "metrics"
        if name in self.iterators:
            return "iterator state"
        return "object graph" if name == GRAPH else "model"

    def model_weights(self, arrays: LazyArrays) -> set[str]:
        """The names of the model's floats and complex numbers, less its counters."""
        numbers = (n for n, array in arrays.items() if array.dtype.kind in ("float", "complex"))
        return {name for name in numbers if self.of(name) == "model"} - self.counters

    def totals(self, arrays: LazyArrays) -> tuple[Counter[str], Counter[str]]:
        """The bytes and the parameters of these arrays, by role."""
        nbytes, parameters = Counter[str](), Counter[str]()
        for name, array in zip(arrays, specs(arrays), strict=True):
            role = self.of(name)
            nbytes[role] += array.nbytes
            # Strings, variants and a frozen graph's shapes and axes are not parameters.
            if array.dtype.itemsize and name not in self.constants:
                parameters[role] += math.prod(array.shape)
        return nbytes, parameters

    @property
    def caveat(self) -> str:
        """What to tell the user if `unread` is set."""
        return f"the roles are guessed from names, as the graph can't be read: {self.unread}"

    def certain(self) -> "Roles":
        """These roles, or an error if they are only a guess because the graph could not be read."""
        if self.unread:
            raise copy.copy(self.unread)
        return self


Shapes = Mapping[str, Shape]

_OPTIMIZERS = (
    "Adam|AdamW|AdaMax|Adamax|Nadam|LazyAdam|AdamWeightDecay|AdamWeightDecayOptimizer|RMSProp|"
    "RMSprop|Momentum|MomentumW|LARSOptimizer|Adagrad|AdagradDA|ProximalAdagrad|Ftrl|Adadelta|"
    "Adafactor|SGD|LAMB"
)
# TF1 names a slot after its variable. BERT and Mesh TensorFlow have spellings of their own.
_SLOT = re.compile(
    rf"(.+)(?:/(?:{_OPTIMIZERS}|adam_[mv]|lamb_[mv]|adafactor_(?:m|v|vr|vc))(?:_\d+)?"
    r"|_slot_(?:m|v|vr|vc)|_momentum_v|/(?:adam|momentum)_slot_\w+)",
    re.S,
)
# A slot of a hash table is a table too. DeepRec stores it as `emb/Adagrad-keys`, `-values` and so
# on, and Recommenders-Addons as `m/emb_Adam_m_mht_1of1-keys`.
_DEEPREC_SLOT = re.compile(rf"(.+)/(?:{_OPTIMIZERS})(?:_\d+)?(-\w+)", re.S)
_ADDONS_SLOT = re.compile(rf".+_(?:{_OPTIMIZERS})(?:_\w+)?_mht_\d+of\d+-(?:keys|values)", re.S)
# Adafactor's slots are a row or a column, so they don't have their variable's shape.
_FACTORED = re.compile(r".*(?:Adafactor(?:_\d+)?|_vr|_vc)", re.S)
# Scalars that count as state only in a checkpoint that has other state too.
_ACCUMULATOR = re.compile(
    r"(?:.*/)?(?:beta[12]_power|(?:current_)?loss_scale|(?:good|bad)_steps)(?:_\d+)?", re.S
)
_COUNTER = re.compile(
    r"(?:(?:.*/)?(?:(?:global|local|train)_steps?|save_counter|beta[12]_power)"
    r"|(?:num_)?(?:step|epoch|iter|iteration)s?)(?:_\d+)?",
    re.S | re.I,
)
# Keras optimizers, saved by name, put their own name first.
_KERAS_SCOPE = rf"(?:.*?/)?(?:{_OPTIMIZERS})(?:_\d+)?/"
_KERAS_SLOT = re.compile(
    _KERAS_SCOPE + r"(.+)/(?:m|v|vhat|rms|mg|momentum|accumulator|linear|accum_grad|accum_var)",
    re.S,
)
_SETTINGS = "iter|iterations|lr|learning_rate|decay|beta_1|beta_2|momentum|rho|epsilon|weight_decay"
_KERAS_SETTING = re.compile(rf"{_KERAS_SCOPE}(?:{_SETTINGS})", re.S)
_AVERAGE = re.compile(r"(.+)/ExponentialMovingAverage(?:_\d+)?", re.S)


def by_names(shapes: Shapes) -> Roles:
    """The roles as far as names and shapes tell them."""
    counters = {name for name, shape in shapes.items() if is_counter(name, shape)}
    return Roles(state(shapes), averages(shapes), counters=counters)


def state(shapes: Shapes) -> set[str]:
    """The optimizer's slots, counters and settings."""
    found = {name for name in shapes if _is_state(name, shapes)}
    if found:
        found |= {n for n, shape in shapes.items() if not shape and _ACCUMULATOR.fullmatch(n)}
    return found


def _is_state(name: str, shapes: Shapes) -> bool:
    if keys.SLOT in name:
        return not _is_average_slot(name)
    if match := _SLOT.fullmatch(name) or _KERAS_SLOT.fullmatch(name):
        shape = None if _FACTORED.fullmatch(name) else shapes[name]
        return _variable(match[1], shape, shapes) is not None
    if "-" in name and (match := _DEEPREC_SLOT.fullmatch(name)):
        return match[1] + match[2] in shapes
    if "_mht_" in name:
        return bool(_ADDONS_SLOT.fullmatch(name))
    return not shapes[name] and bool(_KERAS_SETTING.fullmatch(name))


def is_slot(name: str) -> bool:
    """Whether it is named as what an optimizer keeps for one variable."""
    return keys.SLOT in name or bool(_SLOT.fullmatch(name) or _KERAS_SLOT.fullmatch(name))


def is_counter(name: str, shape: Shape) -> bool:
    """Whether it is named as a count of steps. Some programs keep that in a float."""
    return shape in ((), (1,)) and bool(_COUNTER.fullmatch(keys.plain(name)))


def iterators(arrays: LazyArrays) -> set[str]:
    named = (name for name in arrays if name.endswith(("_STATE", "-state")))
    return {name for name in named if arrays[name].dtype is VARIANT}


def in_hash_table(name: str, arrays: LazyArrays) -> bool:
    """Whether it is a hash table's keys or values, whose rows vary in number and in order."""
    table, dash, part = name.rpartition("-")
    if not dash or part not in ("keys", "values") or f"{table}-values" not in arrays:
        return False
    table_keys = arrays.get(f"{table}-keys")
    return table_keys is not None and table_keys.dtype.kind != "float"


def averages(shapes: Shapes) -> dict[str, str | None]:
    """Each moving average's variable, if that is there."""
    found = {}
    for name, shape in shapes.items():
        if stem := average_stem(name):
            found[name] = _variable(stem, shape, shapes)
        elif _is_average_slot(name):
            path = name.partition(keys.SLOT)[0]
            spellings = path + keys.ATTRIBUTES + keys.VALUE, path
            found[name] = next(filter(shapes.__contains__, spellings), None)
    return found


def _is_average_slot(name: str) -> bool:
    return keys.SLOT in name and keys.plain(name).endswith("/average")


def average_stem(name: str) -> str | None:
    """`w` for `w/ExponentialMovingAverage`; None for a name that is no average's."""
    match = _AVERAGE.fullmatch(name)
    return match[1] if match else None


def _variable(stem: str, shape: Shape | None, shapes: Shapes) -> str | None:
    """The variable that a slot or an average is named after."""
    parts = stem.split("/")[:64]
    # The slot may have scopes before its variable's name: `train/dense/kernel/Adam`.
    candidates = ["/".join(parts[i:]) for i in range(len(parts))]
    # A partitioned variable's slot has the end of `part_0` in its name: `dense/kernel/t_0/Adagrad`.
    if re.search(r"(?:^|t|/)_\d+$", parts[-1]):
        candidates += ["/".join(parts[:i]) for i in range(len(parts) - 1, 0, -1)]
    return next((c for c in candidates if c in shapes and shape in (None, shapes[c])), None)
