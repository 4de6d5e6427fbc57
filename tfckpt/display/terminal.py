"""Plain text views, as lines. Every cell is made printable here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfckpt import text
from tfckpt.display.tree import Scope

_MAX_PADDING = 100
_BAR_WIDTH = 40


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


def table(rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    """`align` has a < or a > for each column."""
    cells = [[text.printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _MAX_PADDING) for column in zip(*cells, strict=True)]
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip(align, widths, strict=False))
    return (line.format(*row).rstrip() for row in cells)


def outline(scope: Scope, indent: str = "") -> Iterator[tuple[str, Scope]]:
    """Each scope and tensor below, with its indented label."""
    for child in scope.children():
        yield indent + child.label, child
        yield from outline(child, indent + "  ")


def histogram(counts: list[int], edges: list[float], block: str) -> Iterator[str]:
    bars = (block * max(round(_BAR_WIDTH * n / max(counts)), n > 0) for n in counts)
    rows = [
        (f"{low:.4g}", "to", f"{high:.4g}", f"{count:,}", bar)
        for low, high, count, bar in zip(edges, edges[1:], counts, bars, strict=False)
    ]
    return table(rows, "><>><")
