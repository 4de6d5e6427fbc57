"""Find dropout by its structure, as a layer can have any name.

Dropout multiplies `x` by a mask and by a scale, in any order. With `u` uniform between 0 and 1:

    the mask   is floor(keep + u), or u >= rate, where rate = 1 - keep
    the scale  is a division by keep, or a product with 1 / keep

A `select(mask, x, 0)` counts as a product. The mask may be drawn outside the loop that uses it.
A random mask without that scale, as in Alpha dropout, is training too, but can't be removed.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfckpt.graphdef.families import PASSES_ON, PLACEHOLDERS, RANDOM, SELECTS, VARIABLES
from tfckpt.graphdef.functions import ARGUMENT
from tfckpt.graphdef.nodes import Node, Nodes, Ref, Subgraph, walk
from tfckpt.graphs.freeze.model import Model, OuterOrigins, Place, qualified_name
from tfckpt.graphs.freeze.scalars import Scalar, Scalars, operands
from tfckpt.lazy import dtypes

_UNIFORM = frozenset({"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"})
_ADDS = ("Add", "AddV2")
_KEEPS_VALUES = PASSES_ON | {"Cast", "StopGradient", "Reshape", "ExpandDims", "Tile"}
# Added noise has the structure of a model's own sampling, so only its layer's name tells.
_NOISE_LAYER = re.compile(
    r"(^|/)(gaussian_?noise|random_(flip\w*|rotation|zoom|crop|contrast"
    r"|brightness|translation|height|width))(_\d+)?/",
    re.I,
)


class Dropout(NamedTuple):
    subgraph: Subgraph
    node: Node  # the one that gives the result
    x: Ref | None = None  # None if the dropout can't be removed
    inner: Place | None = None  # the first of the two products
    threshold: Place | None = None  # the rate, or the share to keep
    is_off: bool = False  # it is known to keep everything

    @property
    def name(self) -> str:
        return qualified_name(self.subgraph, self.node.name)

    def remove(self) -> None:
        if self.x and self.inner:
            node, controls = self.node, self.node.controls
            if self.inner[0] is self.subgraph and self.x not in node.inputs:
                controls += _node(self.inner).controls
            attrs = {"T": node.attr("T")}
            self.subgraph.nodes[node.name] = Node(node.name, "Identity", (self.x,), controls, attrs)


class _DropoutMask(NamedTuple):
    threshold: Place
    is_rate: bool  # or else the threshold is the share to keep


def find(model: Model, used: dict[Subgraph, Nodes]) -> list[Dropout]:
    every = [(subgraph, node) for subgraph, live in used.items() for node in live.values()]
    drawn = [(subgraph, node) for subgraph, node in every if RANDOM.fullmatch(node.op)]
    if not drawn:
        return []
    matcher = _Matcher(model)
    found = [
        each for place in every for each in itertools.islice(matcher.find_removable(*place), 1)
    ]
    parts = {each.inner for each in found} | {(d.subgraph, Ref(d.node.name)) for d in found}
    for subgraph, node in every:
        if (subgraph, Ref(node.name)) not in parts:
            found += itertools.islice(matcher.find_unremovable(subgraph, node), 1)
    return found + [Dropout(s, node) for s, node in drawn if _NOISE_LAYER.search(node.name)]


class _Matcher:
    def __init__(self, model: Model) -> None:
        self._graph = model.graph
        self._origin = OuterOrigins(model, _KEEPS_VALUES)
        self._scalars = functools.cache(lambda subgraph: Scalars(model.graph, subgraph))

    def find_removable(self, subgraph: Subgraph, node: Node) -> Iterator[Dropout]:
        """Find dropout in one of the three orders, with this node as its last product."""
        # Each form has x, the mask, the scale with its subgraph and op, and the first product.
        forms: list[tuple[Ref, _DropoutMask, Place, str, Place]] = []
        for other, mask in self._masked(subgraph, node):  # (x / keep) * mask
            inner = subgraph.nodes[other.node]
            for x, scale in _scaled(inner):
                forms.append((x, mask, (subgraph, scale), inner.op, (subgraph, other)))
        for other, scale in _scaled(node):  # (x * mask) / keep
            for x, mask in self._masked(subgraph, subgraph.nodes[other.node]):
                forms.append((x, mask, (subgraph, scale), node.op, (subgraph, other)))
        for x, other in _factors(node):  # x * (mask / keep)
            place = self._origin(subgraph, other)
            for unscaled, scale in _scaled(inner := _node(place)):
                if found := self._mask(place[0], unscaled):
                    forms.append((x, found, (place[0], scale), inner.op, place))
        for x, mask, factor, op, first in forms:
            if self._scalar(subgraph, x) is None and self._undoes(mask, factor, op):
                yield Dropout(subgraph, node, x, first, mask.threshold, self._is_off(mask))

    def find_unremovable(self, subgraph: Subgraph, node: Node) -> Iterator[Dropout]:
        """Find a product with noise, or with a random mask whose rate the data doesn't set."""
        if dtypes.by_number(node.attr("T").type).kind != "float":
            return
        masks = [ref for ref, _ in _factors(node)]
        if any(self._is_noise_around_one(subgraph, ref) for ref in masks):
            yield Dropout(subgraph, node)
        if node.op in SELECTS and not any(self._is_uniform(subgraph, r) for r in node.inputs[1:]):
            masks = [node.input(0)]  # not an agent that picks a random action
        for ref in masks:
            place = self._origin(subgraph, ref)
            if _node(place).op in ("Sub", "LogicalNot"):  # 1 - mask
                place = place[0], _node(place).input(len(_node(place).inputs) - 1)
            if (mask := self._mask(*place)) and self._is_setting(*mask.threshold):
                yield Dropout(subgraph, node, None, None, mask.threshold, self._is_off(mask))

    def _scalar(self, subgraph: Subgraph, ref: Ref) -> Scalar:
        return self._scalars(subgraph)(ref)

    def _is_off(self, mask: _DropoutMask) -> bool:
        return bool(self._scalar(*mask.threshold) == (0 if mask.is_rate else 1))

    def _masked(self, subgraph: Subgraph, node: Node) -> list[tuple[Ref, _DropoutMask]]:
        """If the node multiplies a tensor by a mask, those two."""
        pairs = _factors(node)
        if node.op in SELECTS and self._is_zero(subgraph, node.input(2)):
            pairs = [(node.input(1), node.input(0))]
        return [(x, mask) for x, ref in pairs if (mask := self._mask(subgraph, ref))]

    def _mask(self, subgraph: Subgraph, ref: Ref) -> _DropoutMask | None:
        subgraph, ref = self._origin(subgraph, ref)
        node = subgraph.nodes[ref.node]
        is_comparison = node.op.startswith(("Greater", "Less"))
        if node.op == "Floor":
            subgraph, ref = self._origin(subgraph, node.input(0))
            node = subgraph.nodes[ref.node]
            if node.op not in _ADDS:
                return None
        elif not is_comparison:
            return None
        for position in 0, 1:
            if self._is_uniform(subgraph, node.input(position)):
                is_rate = node.op.startswith("Less" if position else "Greater")
                return _DropoutMask((subgraph, node.input(1 - position)), is_rate)
        return None

    def _is_uniform(self, subgraph: Subgraph, ref: Ref) -> bool:
        """tf.random.uniform computes `u * (high - low) + low`, also for 0 and 1."""
        place = self._origin(subgraph, ref)
        for ops, neutral in (_ADDS, 0), (("Mul",), 1):
            node = _node(place)
            if node.op in ops and self._scalar(place[0], node.input(1)) == neutral:
                place = self._origin(place[0], node.input(0))
        return _node(place).op in _UNIFORM

    def _is_noise_around_one(self, subgraph: Subgraph, ref: Ref) -> bool:
        """Gaussian dropout multiplies by `normal * deviation + 1`."""
        subgraph, ref = self._origin(subgraph, ref)
        total = subgraph.nodes[ref.node]
        if total.op not in _ADDS or self._scalar(subgraph, total.input(1)) != 1:
            return False
        factors = _factors(subgraph.nodes[total.input(0).node])
        return any("RandomStandardNormal" in subgraph.nodes[x.node].op for x, _ in factors)

    def _is_zero(self, subgraph: Subgraph, ref: Ref) -> bool:
        place = self._origin(subgraph, ref)
        return _node(place).op == "ZerosLike" or bool(self._scalar(*place) == 0)

    def _is_setting(self, subgraph: Subgraph, ref: Ref) -> bool:
        """Whether it is computed from single numbers alone, unlike a predicted probability."""
        nodes, sources = subgraph.nodes, PLACEHOLDERS | VARIABLES | {"Const", ARGUMENT}
        steps = walk([ref], lambda each: operands(nodes[each.node], each.port))
        ends = [nodes[name] for name, port in steps if not operands(nodes[name], port)]
        return all(n.op in sources and self._graph.ops.shape(n, 0) in (None, ()) for n in ends)

    def _undoes(self, mask: _DropoutMask, scale: Place, op: str) -> bool:
        """Whether the scale makes up for the share of zeros in the mask.

        The rate may be an input. So give each input an arbitrary number, and compare the results.
        """
        numbers = (np.float32(0.1 + 0.8 * (n * 0.618 % 1)) for n in itertools.count())
        example = functools.cache(lambda inside: Scalars(self._graph, inside, numbers.__next__))
        try:
            limit, number = (float(example(inside)(ref)) for inside, ref in (mask.threshold, scale))
        except (TypeError, ValueError):
            return False
        keep = 1 - limit if mask.is_rate else limit
        if keep == 0:  # flags.py tries a keep_prob of 0, and then the scale is 1 / 0.
            return self._scalar(*scale) is not None and number in (0, math.inf)
        ratio = keep * number if op == "Mul" else keep / (number or math.inf)
        return abs(ratio - 1) < 0.01  # bfloat16 has only two digits


def _node(place: Place) -> Node:
    return place[0].nodes[place[1].node]


def _factors(node: Node) -> list[tuple[Ref, Ref]]:
    """The inputs of a product, in both orders."""
    if node.op != "Mul":
        return []
    return [(node.input(0), node.input(1)), (node.input(1), node.input(0))]


def _scaled(node: Node) -> list[tuple[Ref, Ref]]:
    """What a product or a division may be scaling, and by what."""
    return [(node.input(0), node.input(1))] if node.op in ("Div", "RealDiv") else _factors(node)
