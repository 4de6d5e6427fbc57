"""Where each node lies in TF1's conds and loops, made of Switch, Merge, Enter and Exit."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tfckpt.errors import InvalidError
from tfckpt.graphdef.families import ENTERS, EXITS, MERGES, SWITCHES
from tfckpt.graphdef.nodes import Node, Nodes, Origins, Ref, Subgraph, in_order

Guard = tuple[Ref, int]  # a predicate, and the value that it has
Guards = frozenset[Guard]

MAX_DEPTH = 200  # of conds inside conds


class Context(NamedTuple):
    """The conds and loops around a node."""

    guards: Guards = frozenset()  # all of these hold whenever the node runs
    depth: int = 0  # of loops
    loop: bytes = b""  # the outermost one


def has_branches(nodes: Nodes) -> bool:
    """Whether there are TF1 conds or loops, where control edges decide which nodes run."""
    return any(node.op in SWITCHES or node.op in ENTERS for node in nodes.values())


def anchor(subgraph: Subgraph, ref: Ref) -> str:
    """A node that runs exactly when the tensor `ref` is produced, for use in a control edge.

    That is usually its own node. A `Switch` runs for both branches, so it gets an `Identity`.
    """
    source = subgraph.nodes[ref.node]
    if source.op not in SWITCHES:
        return source.name
    name = f"{source.name}/branch_{ref.port}"
    return subgraph.add(Node(name, "Identity", (ref,), attrs={"T": source.attr("T")})).node


class ControlFlow:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._predicate = Origins(nodes, {"Identity", "Squeeze", *SWITCHES, *ENTERS})
        self.contexts: dict[str, Context] = {}
        for name, node in in_order(nodes).items():
            self.contexts[name] = self._context(node)

    def guard(self, predicate: Ref, value: int) -> Guard:
        return self._predicate(predicate), value

    def of(self, ref: Ref) -> Context:
        node, context = self._nodes[ref.node], self.contexts[ref.node]
        if node.op not in SWITCHES or self._nodes[node.input(1).node].op == "LoopCond":
            return context
        return context._replace(guards=context.guards | {self.guard(node.input(1), ref.port)})

    def exclude_each_other(self, first: Guards, second: Guards) -> bool:
        """Whether no run takes both branches. Predicates in loops can change, so don't count."""
        return any(
            (predicate, 1 - value) in second and not self.contexts[predicate.node].depth
            for predicate, value in first
        )

    def _context(self, node: Node) -> Context:
        sources = [self.of(ref) for ref in node.inputs if ref.node in self.contexts]
        if node.op not in MERGES:
            sources += [self.contexts[name] for name in node.controls]
        context = max(sources, key=lambda source: source.depth, default=Context())
        if any(source.guards != context.guards for source in sources):
            join = frozenset.intersection if node.op in MERGES else frozenset.union
            context = context._replace(guards=join(*(source.guards for source in sources)))
        if len(context.guards) > MAX_DEPTH:
            raise InvalidError(f"{node} is inside more than {MAX_DEPTH} conds, which is the limit.")
        if node.op in ENTERS:
            loop = context.loop or node.attr("frame_name").s
            return Context(context.guards, context.depth + 1, loop)
        if node.op in EXITS and context.depth:
            loop = context.loop if context.depth > 1 else b""
            return Context(context.guards, context.depth - 1, loop)
        return context


def spread(
    bits: Mapping[str, int], users: Mapping[str, list[str]], order: Iterable[str]
) -> dict[str, int]:
    """For each node, which marked nodes lie upstream of it, as the OR of their `bits`."""
    earlier = dict.fromkeys(order, 0)
    todo, waiting = collections.deque(earlier), set(earlier)
    while todo:
        waiting.remove(name := todo.popleft())
        passed = earlier[name] | bits[name] if name in bits else earlier[name]
        if not passed:
            continue
        for user in users[name]:
            if passed & ~earlier[user]:
                # The bits are one integer, with a bit for each marked node. A node with one
                # source shares that integer, as a copy for each node would take quadratic memory.
                earlier[user] = passed | earlier[user] if earlier[user] else passed
                if user not in waiting:
                    waiting.add(user)
                    todo.append(user)
    return earlier
