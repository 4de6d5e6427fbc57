"""A convolution's kernel, [height, width, input channels, filters], as a tile for each filter."""

import math
from typing import NamedTuple

import numpy as np

from tfckpt.display import heatmap
from tfckpt.lazy.array import LazyArray
from tfckpt.lazy.context import ReadContext, ReadOptions
from tfckpt.lazy.dtypes import Array
from tfckpt.lazy.indexing import gather
from tfckpt.measure import stats
from tfckpt.util import text

_MAX_SIDE, _MAX_FILTERS, _MAX_CHANNELS = 16, 128, 128
_ZOOM = 4  # pixels for each value, so that the line between two tiles is thinner than a value
_LINE = 128, 128, 128, 90


class Tiles(NamedTuple):
    url: str
    caption: str


def is_kernel(array: LazyArray) -> bool:
    is_4d = len(array.shape) == 4 and array.dtype.kind == "float"
    return is_4d and 1 < max(array.shape[:2]) <= _MAX_SIDE


def tiles(array: LazyArray, is_depthwise: bool, options: ReadOptions) -> Tiles:
    """A tile for each filter: in RGB for three input channels, or else its strongest channel."""
    height, width, channels, filters = array.shape
    sizes = height, width, min(channels, _MAX_CHANNELS), min(filters, _MAX_FILTERS)
    with ReadContext(options) as context:
        values = stats.real(gather(array, list(map(range, sizes)), context))
    if is_depthwise:  # each input channel has filters of its own
        values = values.reshape(height, width, 1, -1)[..., :_MAX_FILTERS]
        channels, filters = 1, channels * filters
    values = values.transpose(3, 0, 1, 2)

    caption = text.count(filters, "filter")
    if len(values) < filters:
        caption = f"the first {len(values)} of {caption}"
    if channels == 3:
        pixels, caption = _in_colour(values), f"{caption}, in colour"
    else:
        strongest = np.abs(values).max(axis=(1, 2)).argmax(axis=1)
        pixels = heatmap.heat_map(values[np.arange(len(values)), :, :, strongest]).pixels
        caption += ", each at its strongest input channel" if channels > 1 else ""
    if not np.isfinite(values).all():
        caption += "; pink is not finite"
    return Tiles(heatmap.data_url(_lay_out(pixels)), caption)


def _in_colour(values: Array) -> Array:
    """RGB pixels, with grey for zero. All filters share one scale, so a dead one looks flat."""
    finite = np.isfinite(values)
    known = np.where(finite, values, 0)
    scale = np.quantile(np.abs(known), 0.99, method="higher") or np.abs(known).max() or 1
    pixels = np.full((*values.shape[:-1], 4), 255, np.uint8)
    pixels[..., :3] = (np.clip(known, -scale, scale) / scale + 1) * 127.5
    pixels[~finite.all(axis=-1), :3] = heatmap.NOT_FINITE
    return pixels


def _lay_out(tiles: Array) -> Array:
    """The tiles in rows, with lines between them, in a picture about twice as wide as high."""
    tiles = tiles.repeat(_ZOOM, axis=1).repeat(_ZOOM, axis=2)
    count, height, width, _ = tiles.shape
    columns = max(math.ceil(math.sqrt(2 * count * height / width)), 4)
    rows = -(-count // columns)
    picture = np.zeros((rows * (height + 1) + 1, columns * (width + 1) + 1, 4), np.uint8)
    for number, tile in enumerate(tiles):
        top, left = number // columns * (height + 1), number % columns * (width + 1)
        framed = picture[top : top + height + 2, left : left + width + 2]
        framed[...] = _LINE
        framed[1:-1, 1:-1] = tile
    return picture
