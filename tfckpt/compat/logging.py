"""`tf.logging`, which writes to Python's logger "tensorflow" as TensorFlow does."""

import functools
import logging
from typing import TYPE_CHECKING, Any

from tfckpt.compat import stand_in

DEBUG, INFO, WARN = logging.DEBUG, logging.INFO, logging.WARNING
ERROR, FATAL = logging.ERROR, logging.CRITICAL


@functools.cache
def get_logger() -> logging.Logger:
    """The logger. It prints to stderr unless the program has set up logging by the first call."""
    logger = logging.getLogger("tensorflow")
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
        logger.addHandler(handler)
    return logger


def log(level: int, msg: object, *args: object, **kwargs: Any) -> None:
    """Log `msg % args`."""
    get_logger().log(level, msg, *args, **{"stacklevel": 2, **kwargs})


def set_verbosity(v: int | str) -> None:
    """Log only what has at least this level."""
    get_logger().setLevel(v)


def get_verbosity() -> int:
    """The lowest level that is logged."""
    return get_logger().getEffectiveLevel()


debug = functools.partial(log, DEBUG)
info = functools.partial(log, INFO)
warn = warning = functools.partial(log, WARN)
error = functools.partial(log, ERROR)
fatal = functools.partial(log, FATAL)
vlog = log

if not TYPE_CHECKING:
    __getattr__ = stand_in.module_refuser("tf.logging")
