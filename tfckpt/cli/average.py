"""`tfckpt average`."""

import argparse

from tfckpt import storage
from tfckpt.api.average import distinct_inputs, mean_of
from tfckpt.api.history import last_of_series
from tfckpt.cli import writing
from tfckpt.cli.output import EXIT_OK, note
from tfckpt.errors import InvalidError
from tfckpt.util import text


def run(args: argparse.Namespace) -> int:
    where, paths = writing.checked_destination(args), args.paths
    if args.last and len(paths) > 1:
        raise InvalidError("--last takes one folder. Leave it out to average the paths given.")
    if args.last:
        paths = last_of_series(paths[0], args.last, args.storage_options)
    elif len(paths) == 1:
        raise InvalidError("there is only one input. Name more, or pass --last N for a folder.")
    inputs = distinct_inputs(paths, args.storage_options)
    if len(inputs) < len(paths):
        paths = [each.label for each in inputs]
    shown = [storage.without_credentials(path) for path in paths]
    if paths is not args.paths:
        note(f"averaging {text.some(shown)}")
    writing.write_and_report(args, where, mean_of(inputs), inputs=shown)
    return EXIT_OK
