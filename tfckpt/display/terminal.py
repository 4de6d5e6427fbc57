"""Plain text views, as lines. Every cell is made printable here."""

from collections.abc import Iterator, Sequence

from tfckpt.display.tree import Scope
from tfckpt.util import text

_MAX_PADDING = 100
_BAR_WIDTH = 40


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


def distinct(values: Sequence[float]) -> list[str]:
    """Each with three digits, or as many more as tell them apart."""
    if all(float(value).is_integer() and abs(value) < 1e6 for value in values):
        return [str(int(value)) for value in values]
    for digits in range(3, 18):
        labels = [f"{value:.{digits}g}" for value in values]
        if len(set(labels)) >= len(set(values)):
            break
    return labels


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


def histogram(counts: list[int], edges: list[float]) -> Iterator[str]:
    bars = ("#" * max(round(_BAR_WIDTH * n / max(counts)), n > 0) for n in counts)
    labels = distinct(edges)
    rows = [
        (low, "to", high, f"{count:,}", bar)
        for low, high, count, bar in zip(labels, labels[1:], counts, bars, strict=False)
    ]
    return table(rows, "><>><")
