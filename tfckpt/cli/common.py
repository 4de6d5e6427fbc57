"""Opening the inputs, and the options that the commands pass on to the library."""

import argparse
from typing import Any

import tfckpt
from tfckpt.checkpoint import Checkpoint


def open_input(args: argparse.Namespace, path: str | None = None) -> Checkpoint:
    """Open `path`, by default the command's only input.

    Files are not mapped: if a mapped file is truncated, the process dies of SIGBUS with no message.
    """
    return tfckpt.open(
        args.path if path is None else path,
        step=getattr(args, "step", None),
        mmap=False,
        storage_options=args.storage_options,
    )


def bulk_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("threads", "progress", "storage_options")}
