"""The views for a notebook. They use no script, so they also show in a saved notebook."""

import html
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tfckpt.display import heatmap, kernels, sampling, terminal, tree
from tfckpt.display.tree import TensorScope
from tfckpt.errors import CheckpointError, with_tensor_name
from tfckpt.lazy import boxes
from tfckpt.lazy.array import LazyArray, LazyArrays
from tfckpt.lazy.context import ReadOptions
from tfckpt.lazy.dtypes import STRING
from tfckpt.lazy.load import load_array
from tfckpt.lazy.stream import Job
from tfckpt.measure import stats
from tfckpt.util import text
from tfckpt.util.progress import Progress

_MAX_ROWS, _MAX_CHILDREN = 800, 100  # of a whole tree, and of one scope
_OPEN_ROWS = 20  # a tree starts unfolded as far as fits in this many rows
_MAX_TABLE_ROWS, _MAX_STRINGS, _BINS = 200, 10, 48
_VALUE = ".ATTRIBUTES/VARIABLE_VALUE"  # ends nearly every TF2 key, and would fill the column
_LEGEND = f'<div class="d">&hellip; stands for {_VALUE}</div>'
_DIFF_COLUMNS = '<span class="n">{}</span><span class="z">{}</span>'
_DIFF_FIGURES = '<span class="q">{}</span>' * 4


def escape(value: object, limit: int = 300) -> str:
    # A dollar sign gets a span of its own, or a notebook would typeset what lies between two.
    escaped = html.escape(text.printable(text.shorten(str(value), limit)))
    return escaped.replace("$", "<span>$</span>")


def frame(title: str, facts: str, body: str) -> str:
    """A view with its style and heading. The title is text, and the other two are HTML."""
    head = f'<div class="h"><b>{escape(title)}</b> &nbsp;<span class="d">{facts}</span></div>'
    return f'<div class="tfckpt tex2jax_ignore mathjax_ignore">{_STYLE}{head}{body}</div>'


def table_rows(rows: Sequence[Sequence[object]], name_column: int = -1) -> str:
    def cell(column: int, value: object) -> str:
        return f"<td{' class=n' if column == name_column else ''}>{escape(value, 600)}</td>"

    return "".join(f"<tr>{''.join(cell(*each) for each in enumerate(row))}</tr>" for row in rows)


def table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table under a title. A column named "tensor" or "path" is set in a fixed-width font."""
    head = "".join(f"<th>{column}</th>" for column in columns)
    name_column = next((at for at, name in enumerate(columns) if name in ("tensor", "path")), -1)
    shown = table_rows(rows[:_MAX_TABLE_ROWS], name_column)
    body = f"<table><thead><tr>{head}</tr></thead><tbody>{shown}</tbody></table>" if rows else ""
    if len(rows) > _MAX_TABLE_ROWS:
        body += f'<div class="d">and {len(rows) - _MAX_TABLE_ROWS:,} more</div>'
    return frame(title, "", body)


def history(entries: Sequence[terminal.HistoryRow]) -> str:
    """A folder's checkpoints, oldest first. Of a long history, it shows the newest."""
    title = text.count(len(entries), "checkpoint")
    if len(entries) > _MAX_TABLE_ROWS:
        title = f"the last {_MAX_TABLE_ROWS} of {title}"
    return table(title, terminal.HISTORY_COLUMNS, terminal.history(entries[-_MAX_TABLE_ROWS:]))


def diff(title: str, remark: str, records: Sequence[Mapping[str, Any]]) -> str:
    """A table of `Diff.records()`. All but the first rows are folded away."""

    def row(record: Mapping[str, Any]) -> str:
        name = escape(_without_value(record["name"]), 160)
        if record["variable_name"]:
            name = f'{escape(record["variable_name"], 160)} <span class="d">{name}</span>'
        cells = _DIFF_COLUMNS.format(name, record["kind"])
        if record["relative_norm"] is None:
            return f'<div class="r">{cells}<span class="e">{escape(record["detail"])}</span></div>'
        figures = (f"{record[key]:.3g}" for key in ("max_abs", "max_rel", "relative_norm"))
        cells += _DIFF_FIGURES.format(f"{record['differing']:,}", *figures)
        return f'<div class="r">{cells}</div>'

    if not records:
        return frame(title, "", "")
    head = _DIFF_COLUMNS.format("tensor", "change")
    if any(record["relative_norm"] is not None for record in records):
        head += _DIFF_FIGURES.format("differing", "max abs", "max rel", "|a-b|/|b|")
    rows = [row(record) for record in records[:_MAX_TABLE_ROWS]]
    if len(records) > len(rows):
        rows.append(f'<div class="d">and {len(records) - len(rows):,} more: see records()</div>')
    body = f'<div class="r d y">{head}</div>{"".join(rows[:_OPEN_ROWS])}'
    if folded := "".join(rows[_OPEN_ROWS:]):
        more = f'<span class="n d">{len(records) - _OPEN_ROWS:,} more</span>'
        body += f'<details class="m"><summary class="r">{more}</summary>{folded}</details>'
    if any(record["name"].endswith(_VALUE) for record in records):
        body += _LEGEND
    if remark:
        shortened = remark.replace(_VALUE, "\N{HORIZONTAL ELLIPSIS}")
        body = f'<div class="h">{escape(shortened, 10_000)}</div>{body}'
    return frame(title, "", body)


def _without_value(key: str) -> str:
    return key.removesuffix(_VALUE) + "\N{HORIZONTAL ELLIPSIS}" if key.endswith(_VALUE) else key


def _share(nbytes: int, total: int) -> str:
    share = nbytes / (total or 1)
    return (
        f'<span class="z">{text.size(nbytes)}</span>'
        f'<span class="b"><i style="width:{share:.1%}"></i></span>'
        f'<span class="p d">{share:.1%}</span>'
    )


def checkpoint(
    arrays: LazyArrays,
    label: str,
    format: str,
    variable_names: Mapping[str, str],
    nbytes: Counter[str],
    parameters: Counter[str],
) -> str:
    """A tree of scopes that fold, and below it the bytes and the parameters of each role."""
    top = tree.root(arrays)
    total = top.nbytes
    # Go level by level, so that the upper levels get the rows and a level unfolds as a whole.
    shown: dict[int, list[TensorScope]] = {}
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

    def row(tag: str, scope: TensorScope) -> str:
        shape = list(scope.array.shape) if scope.array else text.count(len(scope.members), "tensor")
        dtype = scope.array.dtype.name if scope.array else ""
        label, variable = scope.label, ""
        if variable_names:
            label, name = _without_value(label), tree.variable_name(scope, variable_names)
            variable = f'<span class="v">{escape(name, 160)}</span>'
        return (
            f'<{tag} class="r"><span class="n">{escape(label, 160)}</span>{variable}'
            f'<span class="s d">{shape}</span><span class="t d">{escape(dtype)}</span>'
            f"{_share(scope.nbytes, total)}</{tag}>"
        )

    def inside(scope: TensorScope) -> str:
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
    body = inside(top)
    if variable_names:
        body = f'<div class="o">{body}</div>{_LEGEND}'
    roles = "".join(
        f'<div class="r"><span class="n">{role}</span>{_share(size, total)}</div>'
        for role, size in nbytes.most_common()
    )
    body += f'<div class="w">{roles}<div class="d">{terminal.parameters(parameters)}</div></div>'
    return frame(label, " &middot; ".join((format, *totals)), body)


def tensor(name: str, own_name: str | None, array: LazyArray, options: ReadOptions) -> str:
    """A tensor's statistics, histogram and picture, or the reason why it can't be read."""
    facts = f"{escape(array.dtype.name)} {list(array.shape)} &middot; {text.size(array.nbytes)}"
    if own_name:
        facts = f"{escape(own_name)} &middot; {facts}"
    try:
        return frame(name, facts, _contents(name, array, options))
    except CheckpointError as error:
        return frame(name, facts, f"<div>{escape(with_tensor_name(name, error), 1000)}</div>")


def _contents(name: str, array: LazyArray, options: ReadOptions) -> str:
    count = math.prod(array.shape)
    if not count:
        return '<div class="d">empty</div>'
    if count == 1 or not stats.has_stats(array):
        first = next(boxes.chunks(array.shape, _MAX_STRINGS))
        values = load_array(name, array, first or None, options).reshape(-1)
        shown = [text.shorten(repr(v[:200]) if array.dtype is STRING else str(v)) for v in values]
        more = f'<div class="d">and {count - len(shown):,} more</div>' if count > len(shown) else ""
        return "".join(f'<div class="n">{escape(value)}</div>' for value in shown) + more

    # This pass also checks the checksum, so the sample below reads only what it needs.
    [(_, found)] = stats.measure_each({name: array}, Job(options, Progress(False)))
    if isinstance(found, CheckpointError):
        raise found
    sample = sampling.sample(array, options)
    figures = [(k, terminal.number(v)) for k, v in found.record().items()]
    panels = [f"<table>{table_rows(figures)}</table>"]
    if histogram := sample.histogram(_BINS):
        panels.append(_histogram(*histogram))
    if kernels.is_kernel(array):
        panels.append(_filters(kernels.tiles(array, "depthwise" in name, options)))
    elif len(array.shape) >= 2:
        panels.append(_heat_map(array, sample, options))
    notes = ["complex values count by their magnitude"] if array.dtype.kind == "complex" else []
    if not sample.is_all:
        notes.append(f"sampled: the histogram covers {len(sample.values):,} of {count:,} values")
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


def _filters(tiles: kernels.Tiles) -> str:
    return (
        f'<div class="c"><img src="{tiles.url}" alt="filters" style="height:auto">'
        f'<div class="d">{tiles.caption}</div></div>'
    )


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
        f'<div class="c"><img src="{heatmap.data_url(picture.pixels)}" alt="heat map">'
        f'{_axis(picture.low, key, picture.high)}<div class="d">{size}</div></div>'
    )


# The colours are the page's own text colour, or translucent, so that they suit any theme. The class
# names are one letter each, as every row of a view is saved in the notebook's file.
#
#     all views   h heading, d dimmed, n name
#     the tree    r row, v variable name, s shape, t dtype, z size, b bar, p percentage,
#                 o object-based, where the variable names take the bar's place, w the roles
#     a diff      y column headings, q figure, e explanation in the figures' place, m more rows
#     a tensor    f panels, c chart, g histogram, x axis, k colour key
_STYLE = """<style>
.tfckpt{font:13px/1.6 system-ui,sans-serif;max-width:62em}
.tfckpt b,.tfckpt .n,.tfckpt .v{font-family:ui-monospace,Menlo,Consolas,monospace}
.tfckpt b,.tfckpt .n,.tfckpt .v{white-space:pre-wrap}
.tfckpt .n,.tfckpt .v,.tfckpt .t{overflow-wrap:anywhere}
.tfckpt .d{opacity:.75}
.tfckpt .h{border-bottom:1px solid #8886;margin-bottom:4px;overflow-wrap:anywhere}
.tfckpt .r{display:flex;gap:1em;align-items:center}
.tfckpt .r:hover{background:#8882}
.tfckpt summary{cursor:pointer;list-style:none}
.tfckpt summary::-webkit-details-marker{display:none}
.tfckpt .r .n{flex:1;min-width:8em;padding-left:1.2em}
.tfckpt .r .n:before{content:"";float:left;width:1.2em;margin-left:-1.2em}
.tfckpt summary.r .n:before{content:"\\25B8"}
.tfckpt details[open]>summary.r .n:before{content:"\\25BE"}
.tfckpt details>:not(summary){margin-left:1.2em}
.tfckpt .v{width:15.5em}.tfckpt .o .b{display:none}.tfckpt .o .s{width:7.5em}
.tfckpt .s{width:10em}.tfckpt .t{width:6.5em}
.tfckpt .z,.tfckpt .p{width:4.5em;text-align:right;white-space:nowrap}
.tfckpt .b{width:6em;height:.6em;background:#8883}
.tfckpt .b i,.tfckpt .g i{display:block;background:#3b82f6}
.tfckpt .b i{height:100%}
.tfckpt .w{border-top:1px solid #8886;margin-top:4px}
.tfckpt .w .n,.tfckpt .y .n{font-family:inherit}
.tfckpt details.m>div{margin-left:0}
.tfckpt .q{min-width:5.5em;text-align:right;white-space:nowrap}
.tfckpt .e{width:25em;overflow-wrap:anywhere}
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
