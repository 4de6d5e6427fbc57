"""Turns the `bulk` modules off: `TFCKPT_TEST_IMPORTS=tests.helpers.no_bulk pytest`."""

import math

from tfckpt.lazy import array

array.BULK_THRESHOLD = math.inf
