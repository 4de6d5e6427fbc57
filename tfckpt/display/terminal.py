"""The views for a terminal, as lines of plain text."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

from tfckpt.display.tree import TensorScope
from tfckpt.util import text

_MAX_PADDING = 100  # so that one very long name does not widen every row
_BAR_WIDTH = 40

HistoryRow = tuple[int | None, int, float, bool, str]  # step, nbytes, modified, complete, path
HISTORY_COLUMNS = ("step", "size", "modified", "files", "path")


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


def distinct(values: Sequence[float]) -> list[str]:
    """Labels for the values, with three digits or as many as it takes to tell them apart."""
    if all(float(value).is_integer() and abs(value) < 1e6 for value in values):
        return [str(int(value)) for value in values]
    for digits in range(3, 18):
        labels = [f"{value:.{digits}g}" for value in values]
        if len(set(labels)) >= len(set(values)):
            break
    return labels


def parameters(by_role: Counter[str]) -> str:
    split = ", ".join(f"{role} {count:,}" for role, count in by_role.most_common())
    return text.count(by_role.total(), "parameter") + (f" ({split})" if split else "")


def table(rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    """Aligned lines, with control characters escaped. `align` has a < or a > for each column."""
    cells = [[text.printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _MAX_PADDING) for column in zip(*cells, strict=True)]
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip(align, widths, strict=False))
    return (line.format(*row).rstrip() for row in cells)


def outline(
    scope: TensorScope, depth: int | None = None, by_size: bool = False, level: int = 0
) -> Iterator[tuple[str, TensorScope]]:
    """The scopes and tensors in a scope, down to `depth` levels, each with its indented label."""
    children = scope.children()
    if by_size:
        children = sorted(children, key=lambda child: -child.nbytes)
    for child in children:
        yield "  " * level + child.label, child
        if depth is None or level + 1 < depth:
            yield from outline(child, depth, by_size, level + 1)


def history(entries: Sequence[HistoryRow]) -> list[tuple[str, ...]]:
    """The cells under `HISTORY_COLUMNS`. Times are local."""
    return [
        (
            "-" if step is None else str(step),
            text.size(nbytes),
            _date(modified),
            "complete" if complete else "INCOMPLETE",
            path,
        )
        for step, nbytes, modified, complete, path in entries
    ]


def _date(seconds: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
    except (OverflowError, OSError, ValueError):  # an archive can claim any time
        return "-"


def histogram(counts: list[int], edges: list[float]) -> Iterator[str]:
    bars = ("#" * max(round(_BAR_WIDTH * n / max(counts)), n > 0) for n in counts)
    labels = distinct(edges)
    rows = [
        (low, "to", high, f"{count:,}", bar)
        for low, high, count, bar in zip(labels, labels[1:], counts, bars, strict=False)
    ]
    return table(rows, "><>><")
