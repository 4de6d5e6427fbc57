"""`python -m tfckpt.compat script.py ARGS`: run a script with the stand-in for `tensorflow`."""

import argparse
import importlib.util
import os
import runpy
import sys

from tfckpt.compat import stand_in


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tfckpt.compat",
        usage="%(prog)s [-m] SCRIPT [ARGS ...]",
        description="Run a script that reads checkpoints, with tfckpt in place of TensorFlow.",
    )
    parser.add_argument("-m", action="store_true", help="SCRIPT is a module, as with python -m")
    parser.add_argument("script", metavar="SCRIPT", help="a Python file, and then its arguments")
    # argparse sees only our own words: it would act on the script's `--help`, and drop its `--`.
    count = 2 if sys.argv[1:2] == ["-m"] else 1
    args = parser.parse_args(sys.argv[1 : count + 1])
    sys.argv[:] = sys.argv[count:]

    stand_in.install()  # for good: the script's threads and exit handlers may outlive it
    if args.m:
        if importlib.util.find_spec(args.script.partition(".")[0]) is None:
            parser.error(f"there is no module {args.script!r}. Check its name, or install it.")
        runpy.run_module(args.script, run_name="__main__", alter_sys=True)
        return
    if not os.path.exists(args.script):
        parser.error(f"there is no file {args.script!r}. Check the path.")
    # Python put the working directory first for us. A script expects its own folder there.
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = os.path.dirname(os.path.realpath(args.script))
    runpy.run_path(args.script, run_name="__main__")


if __name__ == "__main__":
    main()
