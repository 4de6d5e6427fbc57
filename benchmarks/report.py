"""The results as tables and a chart."""

import os
import platform
import re
import statistics
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from benchmarks.jobs import BARE_LOOP, BARE_LOOP_GOAL, OURS, TF

DOCS = Path(__file__).parent.parent / "docs"


class Summary(NamedTuple):
    best: float
    spread: float  # how far the median lies above the best
    first_call: float
    rss: int
    size: int  # of what it wrote

    @classmethod
    def of(cls, runs: list[dict]) -> "Summary":
        """Of the side's fastest way."""
        by_way = {way: [t for run in runs for t in run["times"][way]] for way in runs[0]["times"]}
        way = min(by_way, key=lambda way: min(by_way[way]))
        firsts = [run for run in runs if run["first_way"] == way] or runs
        return cls(
            min(by_way[way]),
            statistics.median(by_way[way]) / min(by_way[way]) - 1,
            statistics.median(run["times"][run["first_way"]][0] for run in firsts),
            max(run["rss"] for run in firsts),
            runs[0]["size"],
        )


class Result(NamedTuple):
    name: str
    title: str
    target: float | None
    limit: str | None
    sides: dict[str, Summary]

    @property
    def ratio(self) -> float:
        return self.sides[TF].best / self.sides[OURS].best

    @property
    def over_limit(self) -> float:
        return self.sides[OURS].best / self.sides[self.limit].best

    @property
    def goal(self) -> str:
        if self.limit == BARE_LOOP:
            goal, is_met = f"{BARE_LOOP_GOAL} x {BARE_LOOP}", self.over_limit <= BARE_LOOP_GOAL
        elif self.target:
            goal, is_met = f"{self.target:g}", self.ratio >= self.target
        else:
            return ""
        return goal if is_met else f"{goal} (missed)"

    def memory(self, side: str) -> str:
        in_child = self.name == "start_up"  # the work is not in the process that we measure
        return "" if in_child else megabytes(self.sides[side].rss)


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def megabytes(nbytes: int) -> str:
    return f"{nbytes / 1e6:,.0f} MB"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def machine(*packages: str) -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of "
        f"{processor[1] if processor else platform.machine()}, with {memory:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in packages)
        + "."
    )


def overview(results: list[Result]) -> str:
    rows = []
    for result in results:
        ours, theirs = result.sides[OURS], result.sides[TF]
        limit = f"{result.over_limit:.2f} x {result.limit}" if result.limit else ""
        times = seconds(ours.best), seconds(theirs.best)
        rows.append([result.title, *times, f"**{result.ratio:.3g}**", limit, result.memory(OURS)])
    header = ["Job", "tfckpt", "TF", "Times TF's speed", "Time, as a multiple of its limit"]
    return markdown([*header, "Memory"], rows)


def details(results: list[Result]) -> str:
    spreads, others, notes = [], [], []
    for result in results:
        both = ours, theirs = result.sides[OURS], result.sides[TF]
        spreads.append(
            [
                result.title,
                result.goal,
                *(seconds(side.first_call) for side in both),
                *(f"+{side.spread:.0%}" for side in both),
                result.memory(TF),
            ]
        )
        others += [
            [result.title, name, seconds(side.best), f"{ours.best / side.best:.2f}"]
            for name, side in result.sides.items()
            if name not in (OURS, TF)
        ]
        if result.name == "deflated":
            notes.append(f"The deflated file has {ours.size / theirs.size:.3f} times NumPy's size.")
    more = ["Job", "Goal", "First call", "TF's", "Spread", "TF's", "TF's memory"]
    beside = ["Job", "Beside", "Its time", "tfckpt's time over it"]
    return "\n\n".join(
        [
            "### Goals, first calls and spreads",
            markdown(more, spreads),
            "### Beside other ways",
            markdown(beside, others),
            *notes,
        ]
    )


def chart(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import FormatStrFormatter

    figure = Figure(figsize=(8, 1 + 0.3 * len(results)), layout="constrained")
    axes = figure.subplots()
    titles, ratios = [r.title.replace("`", "") for r in results], [r.ratio for r in results]
    colours = ["#3b82f6" if ratio >= 1 else "#ea580c" for ratio in ratios]
    axes.barh(titles, [ratio - 1 for ratio in ratios], left=1, color=colours, height=0.65)
    for position, ratio in enumerate(ratios):
        axes.text(max(ratio, 1) * 1.06, position, f"{ratio:.3g}", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(*ratios, 1) / 1.5, max(*ratios, 1) * 2))
    axes.set(xlabel="times TensorFlow's speed", ylim=(len(results) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def publish(content: str) -> None:
    """Replace the marked section of the performance page."""
    page = DOCS / "performance.md"
    before, start, rest = page.read_text().partition("<!-- speed -->\n")
    page.write_text(f"{before}{start}{content}\n{rest[rest.index('<!-- end -->') :]}")
