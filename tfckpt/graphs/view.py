"""Lay out a graph's summary: as tables, as a tree of scopes, and as a notebook's page."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tfckpt.display.html import escape, frame, table_rows
from tfckpt.graphdef.nodes import Ref, shape_text, walk
from tfckpt.graphs import signatures
from tfckpt.graphs.forward import NodeInfo
from tfckpt.graphs.signatures import TensorInfo
from tfckpt.graphs.summary import Summary, VariableInfo
from tfckpt.util import text

OPTIMIZER_STATE = "optimizer state"
_TENSOR_COLUMNS = ("tensor", "dtype", "shape", "key", "note")
COLUMNS = ("scope", "holds", "shape", "parameters")
_MAX_DEPTH = 40
_MAX_ROWS = 600  # of a tree or a table, as every row is saved in the notebook's file


class TitledRows(NamedTuple):
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]


@dataclasses.dataclass
class NodeScope:
    """A node, or a scope with `children` by their labels. A scope's label ends in a slash."""

    last: NodeInfo
    count: int = 0  # of nodes
    parameters: int = 0
    children: dict[str, NodeScope] = dataclasses.field(default_factory=dict)

    def entries(self) -> Iterator[tuple[str, NodeScope]]:
        """The next level. A scope with a single child shares its row, as in `encoder/dense/`."""
        for label, child in self.children.items():
            while len(child.children) == 1:
                [(rest, child)] = child.children.items()
                label += rest
            yield label, child

    def cells(self) -> tuple[str, str, str]:
        holds = text.count(self.count, "node") if self.children else self.last.op
        return holds, shape_text(self.last.shape), f"{self.parameters:,}" if self.parameters else ""


def _node(tensor: str) -> str:
    return Ref.parse(tensor).node


def facts(graph: Summary) -> str:
    version = "unknown TensorFlow version"
    if graph.tensorflow_version:
        version = f"TensorFlow {text.shorten(graph.tensorflow_version, 40)}"
    elif graph.producer:
        version += f" (graph version {graph.producer})"
    counts = (
        text.count(sum(graph.ops.values()), "node"),
        text.count(len(graph.variables), "variable"),
    )
    return f"{version}, {', '.join(counts)}"


def tensor_row(tensor: TensorInfo | VariableInfo | NodeInfo) -> tuple[str, ...]:
    return tensor.name, tensor.dtype or "unknown", shape_text(tensor.shape)


def training_note(value: bool | float) -> str:
    """For an input that only matters in training: what it is, and its value for predictions."""
    return f"{'dropout' if isinstance(value, float) else 'training flag'}: feed {value}"


def feature_note(feature: str) -> str:
    return f"feature: {feature}"


def interface(graph: Summary) -> list[TitledRows]:
    """What goes in and out: each signature once, the serving one first, or else the guess."""
    notes = {name: training_note(value) for name, value in graph._training_inputs.items()}  # noqa: SLF001
    notes |= {name: feature_note(each) for name, each in graph._features.items()}  # noqa: SLF001

    def row(tensor: TensorInfo, key: str = "") -> tuple[str, ...]:
        return *tensor_row(tensor), "" if key == tensor.name else key, notes.get(tensor.name, "")

    if not graph.signatures:
        guessed = "likely outputs (a guess, best first)" if graph.outputs else "no outputs"
        return [
            _without_empty_columns(
                "inputs" if graph.inputs else "no inputs", _TENSOR_COLUMNS, map(row, graph.inputs)
            ),
            _without_empty_columns(guessed, _TENSOR_COLUMNS, map(row, graph.outputs)),
        ]
    names: dict[tuple[tuple[str, ...], ...], list[str]] = {}
    for name in sorted(graph.signatures, key=lambda name: name != signatures.SERVING):
        sides = zip(("input", "output"), graph.signatures[name], strict=True)
        rows = tuple((side, *row(t, key)) for side, each in sides for key, t in each.items())
        names.setdefault(rows, []).append(name)
    return [
        _without_empty_columns(f"signature {', '.join(same)}", ("", *_TENSOR_COLUMNS), rows)
        for rows, same in names.items()
    ]


def scopes(graph: Summary) -> NodeScope | None:
    """What the outputs need of the forward pass, less the inputs and the identities."""
    feeders = {node.name: [*map(_node, node.inputs)] for node in graph.nodes}
    needed = walk((_node(t.name) for t in graph.outputs), lambda name: feeders.get(name, ()))
    needed -= {_node(tensor.name) for tensor in graph.inputs}
    nodes = [node for node in graph.nodes if node.name in needed and "Identity" not in node.op]
    return _tree_of(nodes, graph._parameters) if nodes else None  # noqa: SLF001


def op_table(graph: Summary) -> TitledRows:
    return TitledRows(
        "ops", ("op", "count"), [(op, f"{count:,}") for op, count in graph.ops.items()]
    )


def variable_tables(graph: Summary) -> list[TitledRows]:
    """The model's variables, the optimizer's, and those that the checkpoint lacks."""
    missing = set(graph.missing)
    model = [v for v in graph.variables if v.role != "optimizer"]
    optimizer = [v for v in graph.variables if v.role == "optimizer"]
    groups = {
        "variables": model,
        OPTIMIZER_STATE: optimizer,
        "variables that the checkpoint lacks": [v for v in model + optimizer if v.key in missing],
    }

    def row(v: VariableInfo) -> tuple[str, ...]:
        return *tensor_row(v), v.role, "" if v.key == v.name else v.key or "(none)"

    columns = "tensor", "dtype", "shape", "role", "key"
    return [
        _without_empty_columns(title, columns, map(row, group))
        for title, group in groups.items()
        if group
    ]


def _without_empty_columns(
    title: str, columns: tuple[str, ...], rows: Iterable[tuple[str, ...]]
) -> TitledRows:
    every = list(rows)
    used = [at for at in range(len(columns)) if any(row[at] for row in every)]
    columns, *every = (tuple(row[at] for at in used) for row in (columns, *every))
    return TitledRows(title, columns, every)


def _tree_of(nodes: Sequence[NodeInfo], parameters: Mapping[str, int]) -> NodeScope:
    """The top of the tree. Each scope has the place of its first node and the shape of its last."""
    top = NodeScope(nodes[0])
    for node in nodes:
        *folders, leaf = node.name.split("/", _MAX_DEPTH)
        path = [top]
        for label in *(f"{folder}/" for folder in folders), leaf:
            path.append(path[-1].children.setdefault(label, NodeScope(node)))
        for scope in path:
            scope.last = node
            scope.count += 1
            scope.parameters += parameters.get(node.name, 0)
    return top


def _is_open(scope: NodeScope, top: NodeScope) -> bool:
    """Unfold a scope that holds the whole model, or several layers and over half of the weights."""
    layers = sum(bool(child.parameters and child.children) for _, child in scope.entries())
    if scope.parameters == top.parameters:
        return layers > 0 or (scope.count == top.count and bool(scope.children))
    return layers > 1 and 2 * scope.parameters > top.parameters


def outline(top: NodeScope) -> list[tuple[str, ...]]:
    """The rows for a terminal, under `COLUMNS`."""

    def rows(scope: NodeScope, indent: str) -> Iterator[tuple[str, ...]]:
        for label, child in scope.entries():
            yield indent + label, *child.cells()
            if _is_open(child, top):
                yield from rows(child, indent + "  ")

    return list(rows(top, ""))


def tree_title(top: NodeScope) -> str:
    return f"forward pass to the outputs ({text.count(top.parameters, 'parameter')})"


def page(graph: Summary) -> str:
    """The inputs and outputs side by side, then the tree, and then the other tables folded up."""
    tables, top = interface(graph), scopes(graph)
    count = 1 if graph.signatures else 2
    shown, folded = tables[:count], [*tables[count:], *variable_tables(graph), op_table(graph)]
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
    return frame(graph.path, escape(facts(graph)), "".join(parts))


def _table(table: TitledRows) -> str:
    if not table.rows:
        return ""
    head = "".join(f"<th>{column}</th>" for column in table.columns)
    names = table.columns.index("tensor") if "tensor" in table.columns else -1
    body = table_rows(table.rows[:_MAX_ROWS], names)
    more = _more(len(table.rows) - _MAX_ROWS)
    return f'<div class="box"><table><tr>{head}</tr>{body}</table>{more}</div>'


def _more(count: int) -> str:
    return f'<div class="d">and {count:,} more</div>' if count > 0 else ""


def _tree(top: NodeScope) -> str:
    # The rows are limited. Go level by level, so that it is the deepest ones that are left out.
    shown: dict[int, list[tuple[str, NodeScope]]] = {}
    queue = [top]
    for scope in queue:
        shown[id(scope)] = list(scope.entries())[: _MAX_ROWS + 1 - len(queue)]
        queue += (child for _, child in shown[id(scope)])

    def row(tag: str, label: str, scope: NodeScope) -> str:
        holds, shape, parameters = map(escape, scope.cells())
        return (
            f'<{tag} class="r"><span class="n">{escape(label)}</span>'
            f'<span class="op d">{holds}</span><span class="op">{shape}</span>'
            f'<span class="count">{parameters}</span></{tag}>'
        )

    def inside(scope: NodeScope) -> str:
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
