"""`tfckpt average`."""

import argparse

from tfckpt import storage
from tfckpt.api.average import distinct_inputs, mean_of
from tfckpt.api.history import last_of_series
from tfckpt.api.steps import open_step
from tfckpt.cli import writing
from tfckpt.cli.output import EXIT_OK, note
from tfckpt.errors import InvalidError
from tfckpt.util import text


def run(args: argparse.Namespace) -> int:
    where = writing.checked_destination(args)
    if args.last and len(args.paths) > 1:
        raise InvalidError("--last takes one folder. Leave it out to average the paths given.")
    if args.last:
        inputs = list(
            map(open_step, last_of_series(args.paths[0], args.last, args.storage_options))
        )
    elif len(args.paths) == 1:
        raise InvalidError("there is only one input. Name more, or pass --last N for a folder.")
    else:
        inputs = distinct_inputs(args.paths, args.storage_options)
    is_as_typed = not args.last and len(inputs) == len(args.paths)
    paths = args.paths if is_as_typed else [each.path for each in inputs]
    shown = [storage.without_credentials(path) for path in paths]
    if not is_as_typed:
        note(f"averaging {text.some(shown)}")
    writing.write_and_report(args, where, mean_of(inputs), inputs=shown)
    return EXIT_OK
