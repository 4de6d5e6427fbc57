"""Notebook views. No script; colours are the page's own text colour, or translucent."""

import html
import math
from collections.abc import Sequence

from tfckpt.display import heatmap, sampling, terminal, tree
from tfckpt.display.tree import Scope
from tfckpt.errors import CheckpointError, with_tensor_name
from tfckpt.lazy import boxes, stats
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.dtypes import STRING
from tfckpt.lazy.load import load_array
from tfckpt.util import text

_MAX_ROWS, _MAX_CHILDREN, _OPEN_ROWS = 800, 100, 20
_MAX_TABLE_ROWS, _STRINGS, _BINS = 200, 10, 48

_STYLE = """<style>
.tfckpt{font:13px/1.6 system-ui,sans-serif;max-width:62em}
.tfckpt b,.tfckpt .n{font-family:ui-monospace,Menlo,Consolas,monospace;white-space:pre-wrap}
.tfckpt .n,.tfckpt .t{overflow-wrap:anywhere}
.tfckpt .d{opacity:.75}
.tfckpt .h{border-bottom:1px solid #8886;margin-bottom:4px;overflow-wrap:anywhere}
.tfckpt .r{display:flex;gap:1em;align-items:center}
.tfckpt .r:hover{background:#8882}
.tfckpt summary{cursor:pointer;list-style:none}
.tfckpt summary::-webkit-details-marker{display:none}
.tfckpt .r .n{flex:1;min-width:8em;padding-left:1.2em}
.tfckpt .r .n:before{content:"";display:inline-block;width:1.2em;margin-left:-1.2em}
.tfckpt summary.r .n:before{content:"\\25B8"}
.tfckpt details[open]>summary.r .n:before{content:"\\25BE"}
.tfckpt details>:not(summary){margin-left:1.2em}
.tfckpt .s{width:10em}.tfckpt .t{width:6.5em}
.tfckpt .z,.tfckpt .p{width:4.5em;text-align:right;white-space:nowrap}
.tfckpt .b{width:6em;height:.6em;background:#8883}
.tfckpt .b i,.tfckpt .g i{display:block;background:#3b82f6}
.tfckpt .b i{height:100%}
.tfckpt .f{display:flex;flex-wrap:wrap;gap:1em 2em;align-items:flex-start;padding-top:4px}
.tfckpt .g{display:flex;align-items:flex-end;gap:1px;height:150px;border-bottom:1px solid #888}
.tfckpt .g i{flex:1}
.tfckpt .c{flex:1;min-width:180px;max-width:360px}
.tfckpt .k{flex:1;height:.6em;outline:1px solid #8886}
.tfckpt .x{display:flex;justify-content:space-between;align-items:center;gap:.6em}
.tfckpt img{display:block;width:100%;height:150px;image-rendering:pixelated;outline:1px solid #8886}
.tfckpt table{margin:0;border-collapse:collapse;table-layout:auto;font-size:inherit;color:inherit}
.tfckpt table td,.tfckpt table th{text-align:left!important;padding:2px 10px;vertical-align:top}
.tfckpt .f td+td{text-align:right!important;min-width:6em}
.tfckpt td.n{min-width:18em}
</style>"""


def _escape(value: object, limit: int = 300) -> str:
    # A dollar sign gets a span of its own, or a notebook would typeset what lies between two.
    escaped = html.escape(text.printable(text.shorten(str(value), limit)))
    return escaped.replace("$", "<span>$</span>")


def _page(title: str, facts: str, body: str) -> str:
    head = f'<div class="h"><b>{_escape(title)}</b> &nbsp;<span class="d">{facts}</span></div>'
    return f'<div class="tfckpt tex2jax_ignore mathjax_ignore">{_STYLE}{head}{body}</div>'


def _rows(rows: Sequence[Sequence[object]], name_column: int = -1) -> str:
    def cell(column: int, value: object) -> str:
        return f"<td{' class=n' if column == name_column else ''}>{_escape(value, 600)}</td>"

    return "".join(f"<tr>{''.join(cell(*each) for each in enumerate(row))}</tr>" for row in rows)


def table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = "".join(f"<th>{column}</th>" for column in columns)
    shown = _rows(rows[:_MAX_TABLE_ROWS], columns.index("tensor"))
    body = f"<table><thead><tr>{head}</tr></thead><tbody>{shown}</tbody></table>" if rows else ""
    if len(rows) > _MAX_TABLE_ROWS:
        body += f'<div class="d">and {len(rows) - _MAX_TABLE_ROWS:,} more</div>'
    return _page(title, "", body)


def checkpoint(arrays: LazyArrays, label: str, format: str) -> str:
    top = tree.root(arrays)
    total = top.nbytes
    # Level by level, so that the budget of rows goes to the upper ones and each unfolds as a whole.
    shown: dict[int, list[Scope]] = {}
    unfolded: set[int] = set()
    level, rows = [top], 0
    while level:
        for scope in level:
            if rows < _MAX_ROWS:
                shown[id(scope)] = scope.children()[:_MAX_CHILDREN]
                rows += len(shown[id(scope)])
        if rows <= _OPEN_ROWS:
            unfolded.update(map(id, level))
        level = [child for scope in level for child in shown.get(id(scope), []) if not child.array]

    def row(tag: str, scope: Scope) -> str:
        share = 100 * scope.nbytes / (total or 1)
        shape = list(scope.array.shape) if scope.array else text.count(len(scope.members), "tensor")
        dtype = scope.array.dtype.name if scope.array else ""
        return (
            f'<{tag} class="r"><span class="n">{_escape(scope.label, 160)}</span>'
            f'<span class="s d">{shape}</span><span class="t d">{_escape(dtype)}</span>'
            f'<span class="z">{text.size(scope.nbytes)}</span>'
            f'<span class="b"><i style="width:{share:.1f}%"></i></span>'
            f'<span class="p d">{share:.1f}%</span></{tag}>'
        )

    def inside(scope: Scope) -> str:
        children, parts = shown.get(id(scope), []), []
        for child in children:
            if child.array:
                parts.append(row("div", child))
            else:
                state = " open" if id(child) in unfolded else ""
                parts.append(f"<details{state}>{row('summary', child)}{inside(child)}</details>")
        if hidden := len(scope.members) - sum(len(child.members) or 1 for child in children):
            parts.append(f'<div class="d">{hidden:,} more: narrow it with select()</div>')
        return "".join(parts)

    values = sum(math.prod(array.shape) for array in arrays.values())
    totals = text.count(len(arrays), "tensor"), text.count(values, "value"), text.size(total)
    return _page(label, " &middot; ".join((format, *totals)), inside(top))


def tensor(name: str, array: LazyArray, options: ReadOptions) -> str:
    facts = f"{_escape(array.dtype.name)} {list(array.shape)} &middot; {text.size(array.nbytes)}"
    try:
        return _page(name, facts, _contents(name, array, options))
    except CheckpointError as error:
        return _page(name, facts, f"<div>{_escape(with_tensor_name(name, error), 1000)}</div>")


def _contents(name: str, array: LazyArray, options: ReadOptions) -> str:
    count = math.prod(array.shape)
    if not count:
        return '<div class="d">empty</div>'
    if count == 1 or not stats.has_stats(array):
        first = next(boxes.chunks(array.shape, _STRINGS))
        values = load_array(name, array, first or None, options).reshape(-1)
        shown = [text.shorten(repr(v[:200]) if array.dtype is STRING else str(v)) for v in values]
        more = f'<div class="d">and {count - len(shown):,} more</div>' if count > len(shown) else ""
        return "".join(f'<div class="n">{_escape(value)}</div>' for value in shown) + more

    sample = sampling.sample(array, options)
    figures = [(k, terminal.number(v)) for k, v in sample.stats().record().items()]
    panels = [f"<table>{_rows(figures)}</table>"]
    if histogram := sample.histogram(_BINS):
        panels.append(_histogram(*histogram))
    if len(array.shape) >= 2:
        panels.append(_heat_map(array, sample, options))
    notes = ["complex values count by their magnitude"] if array.dtype.kind == "complex" else []
    if not sample.is_all:
        notes.append(f"sampled: the figures cover {len(sample.values):,} of {count:,} values")
    return f'<div>{"; ".join(notes)}</div><div class="f">{"".join(panels)}</div>'


def _axis(low: float, middle: str, high: float) -> str:
    left, right = terminal.distinct([low, high])
    return (
        f'<div class="x"><span class="d">{left}</span>{middle}<span class="d">{right}</span></div>'
    )


def _histogram(counts: list[int], edges: list[float]) -> str:
    heights = (max(100 * n / max(counts), 1) if n else 0 for n in counts)
    bars = "".join(f'<i style="height:{height:.1f}%"></i>' for height in heights)
    axis = _axis(edges[0], '<span class="d">histogram</span>', edges[-1])
    return f'<div class="c"><div class="g">{bars}</div>{axis}</div>'


def _heat_map(array: LazyArray, sample: sampling.Sample, options: ReadOptions) -> str:
    grid = sampling.grid(array, sample, options)
    picture = heatmap.heat_map(grid)
    size = f"{math.prod(array.shape[:-1]):,} &times; {array.shape[-1]:,}"
    if grid.size < math.prod(array.shape):
        size += f", sampled to {grid.shape[0]} &times; {grid.shape[1]}"
    if not math.isfinite(abs(grid).max()):
        size += "; pink is not finite"
    key = f'<span class="k" style="background:{picture.gradient}"></span>'
    return (
        f'<div class="c"><img src="{picture.url}" alt="heat map">'
        f'{_axis(picture.low, key, picture.high)}<div class="d">{size}</div></div>'
    )
