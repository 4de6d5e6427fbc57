"""A graph's forward pass as a tree of scopes, and the page that shows a graph in a notebook."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tfckpt.display.html import escape, frame, table_rows
from tfckpt.graphdef.nodes import shape_text
from tfckpt.graphs.forward import NodeInfo
from tfckpt.util import text

COLUMNS = ("scope", "holds", "shape", "parameters")
_MAX_DEPTH = 40
_MAX_ROWS = 600  # of a tree or a table, as every row is saved in the notebook's file


class Table(NamedTuple):
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]


@dataclasses.dataclass
class Scope:
    """A node, or a scope with `children` by their labels. A scope's label ends in a slash."""

    last: NodeInfo
    count: int = 0  # of nodes
    parameters: int = 0
    children: dict[str, Scope] = dataclasses.field(default_factory=dict)

    def entries(self) -> Iterator[tuple[str, Scope]]:
        """The next level. A scope with a single child shares its row, as in `encoder/dense/`."""
        for label, child in self.children.items():
            while len(child.children) == 1:
                [(rest, child)] = child.children.items()
                label += rest
            yield label, child

    def cells(self) -> tuple[str, str, str]:
        holds = text.count(self.count, "node") if self.children else self.last.op
        return holds, shape_text(self.last.shape), f"{self.parameters:,}" if self.parameters else ""


def scopes(nodes: Sequence[NodeInfo], parameters: Mapping[str, int]) -> Scope:
    """The top of the tree. Each scope has the place of its first node and the shape of its last."""
    top = Scope(nodes[0])
    for node in nodes:
        *folders, leaf = node.name.split("/", _MAX_DEPTH)
        path = [top]
        for label in *(f"{folder}/" for folder in folders), leaf:
            path.append(path[-1].children.setdefault(label, Scope(node)))
        for scope in path:
            scope.last = node
            scope.count += 1
            scope.parameters += parameters.get(node.name, 0)
    return top


def _is_open(scope: Scope, top: Scope) -> bool:
    """A scope starts unfolded if it wraps the whole model, or most of it in several layers."""
    layers = sum(bool(child.parameters and child.children) for _, child in scope.entries())
    if scope.parameters == top.parameters:
        return layers > 0 or (scope.count == top.count and bool(scope.children))
    return layers > 1 and 2 * scope.parameters > top.parameters


def outline(top: Scope) -> list[tuple[str, ...]]:
    """The rows for a terminal, under `COLUMNS`."""

    def rows(scope: Scope, indent: str) -> Iterator[tuple[str, ...]]:
        for label, child in scope.entries():
            yield indent + label, *child.cells()
            if _is_open(child, top):
                yield from rows(child, indent + "  ")

    return list(rows(top, ""))


def tree_title(top: Scope) -> str:
    return f"forward pass to the outputs ({text.count(top.parameters, 'parameter')})"


def page(
    path: str, facts: str, shown: Iterable[Table], top: Scope | None, folded: Iterable[Table]
) -> str:
    """The `shown` tables side by side, then the tree, and then one line for each `folded` table."""
    panels = "".join(f"<div><b>{escape(t.title)}</b>{_table(t)}</div>" for t in shown)
    parts = [_STYLE, f'<div class="sides">{panels}</div>']
    if top:
        parts.append(f'<b>{tree_title(top)}</b><div class="box">{_tree(top)}</div>')
    for table in folded:
        title = f"<b>{escape(table.title)}</b> <span class=d>{len(table.rows):,}</span>"
        parts.append(
            f'<details><summary class="r"><span class="n">{title}</span></summary>'
            f"{_table(table)}</details>"
        )
    return frame(path, escape(facts), "".join(parts))


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    head = "".join(f"<th>{column}</th>" for column in table.columns)
    names = table.columns.index("tensor") if "tensor" in table.columns else -1
    body = table_rows(table.rows[:_MAX_ROWS], names)
    more = _more(len(table.rows) - _MAX_ROWS)
    return f'<div class="box"><table><tr>{head}</tr>{body}</table>{more}</div>'


def _more(count: int) -> str:
    return f'<div class="d">and {count:,} more</div>' if count > 0 else ""


def _tree(top: Scope) -> str:
    # Go level by level, so that the upper levels get the rows.
    shown: dict[int, list[tuple[str, Scope]]] = {}
    queue = [top]
    for scope in queue:
        shown[id(scope)] = list(scope.entries())[: _MAX_ROWS + 1 - len(queue)]
        queue += (child for _, child in shown[id(scope)])

    def row(tag: str, label: str, scope: Scope) -> str:
        holds, shape, parameters = map(escape, scope.cells())
        return (
            f'<{tag} class="r"><span class="n">{escape(label)}</span>'
            f'<span class="op d">{holds}</span><span class="op">{shape}</span>'
            f'<span class="count">{parameters}</span></{tag}>'
        )

    def inside(scope: Scope) -> str:
        parts = [
            f"<details{' open' * _is_open(child, top)}>{row('summary', label, child)}"
            f"{inside(child)}</details>"
            if child.children
            else row("div", label, child)
            for label, child in shown[id(scope)]
        ]
        return "".join(parts) + _more(len(scope.children) - len(parts))

    return inside(top)


# This adds to the style that all views share.
_STYLE = """<style>
.tfckpt .sides{display:flex;flex-wrap:wrap;gap:0 2em}
.tfckpt .box{max-height:28em;overflow:auto;margin-bottom:.6em}
.tfckpt .sides .box{max-height:15em}
.tfckpt .sides td.n{min-width:0}
.tfckpt .op{width:11em;overflow-wrap:anywhere}
.tfckpt .count{width:7em;text-align:right}
</style>"""
