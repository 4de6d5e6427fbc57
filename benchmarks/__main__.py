"""Run the benchmark: `python -m benchmarks [--small] [ROW ...]`."""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import jobs, measuring, report
from benchmarks.inputs import Inputs
from benchmarks.rows import HEADLINES, ROWS


def run_row(name, inputs, launchers, rounds, seconds) -> report.Result:
    row = launchers[jobs.TF](measuring.describe, inputs, name)
    runs = {side: [] for side in row["sides"]}
    for turn in range(rounds):
        for side in reversed(runs) if turn % 2 else runs:
            launch = launchers.get(side, launchers[jobs.OURS])
            runs[side].append(launch(measuring.measure, inputs, name, side, turn, seconds))
    prints = {side: each[0]["prints"] for side, each in runs.items()}
    if len(set().union(*prints.values())) != 1 or not (prints[jobs.OURS] and prints[jobs.TF]):
        sys.exit(f"{name}: the sides did not get the same values: {prints}")
    summaries = {side: report.Summary.of(each) for side, each in runs.items()}
    return report.Result(name, row["title"], row["target"], row["limit"], summaries)


def main() -> None:
    parser = argparse.ArgumentParser("benchmarks")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of: {' '.join(ROWS)}")
    parser.add_argument("--small", action="store_true", help="tiny inputs, to test the benchmark")
    parser.add_argument("--rounds", type=int, default=2, help="processes per side and row")
    parser.add_argument("--seconds", type=float, default=2, help="for repeats in each process")
    parser.add_argument("--inputs", type=Path, help="keep the inputs (27 GB) here for another run")
    parser.add_argument("--publish", action="store_true", help="update the table in the docs")
    args = parser.parse_args()
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

    with contextlib.ExitStack() as stack:
        folder = args.inputs or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        ours = ["tfckpt.cli.convert", "tfckpt.cli.ls", "safetensors.numpy"]
        ours += ["tfckpt.edit.transpose", "tfckpt.edit.values", "tfckpt.graphs.freeze_graph"]
        ours += [f"tfckpt.api.{name}" for name in ("average", "diff", "load")]
        theirs = ["benchmarks.tensorflow_side"]
        launchers = {
            side: stack.enter_context(contextlib.closing(measuring.Launcher(modules)))
            for side, modules in [(jobs.OURS, ours), (jobs.TF, theirs)]
        }
        effort = (1, 0) if args.small else (args.rounds, args.seconds)
        results = []
        for name in args.rows or ROWS:
            results.append(run_row(name, Inputs(folder, args.small), launchers, *effort))
            times = {side: report.seconds(s.best) for side, s in results[-1].sides.items()}
            print(f"{name}: {results[-1].ratio:.3g}", times, file=sys.stderr, flush=True)

    headlines = [result for result in results if result.name in HEADLINES]
    others = [result for result in results if result.name not in HEADLINES]
    machine = report.machine("tensorflow-cpu", "numpy", "protobuf", "crc32c", "isal", "safetensors")
    published = f"{report.overview(headlines)}\n\n{machine}"
    print(published, "### Other jobs", report.overview(others), report.details(results), sep="\n\n")
    charts = report.DOCS if args.publish else Path("build")
    charts.mkdir(exist_ok=True)
    report.chart(headlines or others, charts / "speed.png")
    print(f"\nThe chart is {charts / 'speed.png'}")
    if args.publish:
        report.publish(published)


if __name__ == "__main__":
    main()
