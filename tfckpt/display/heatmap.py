"""A heat map as a PNG, with no plotting library."""

import base64
import struct
import zlib
from typing import NamedTuple

import numpy as np

from tfckpt.lazy.dtypes import Array

NEGATIVE, POSITIVE, NOT_FINITE = (59, 130, 246), (234, 88, 12), (217, 70, 239)


class HeatMap(NamedTuple):
    pixels: Array  # red, green, blue and opacity
    low: float
    high: float
    gradient: str  # the colours from low to high, in CSS


def heat_map(values: Array) -> HeatMap:
    """A picture of a matrix. Zero, or the value nearest it, is transparent, to suit any theme."""
    finite = np.isfinite(values)
    known = values[finite] if finite.any() else np.zeros(1)
    magnitudes = np.abs(known)
    signs = bool(known.min() < 0), bool(known.max() > 0)
    floor = 0.0 if all(signs) or np.ptp(magnitudes) == 0 else float(magnitudes.min())
    # Full colour starts at the 99th percentile, or a few outliers would make all the rest pale.
    scale = float(np.quantile(magnitudes, 0.99, method="higher"))
    scale = scale if scale > floor else float(magnitudes.max()) or 1.0
    strength = np.clip(np.abs(np.where(finite, values, 0)), floor, scale) - floor

    pixels = np.empty((*values.shape, 4), np.uint8)
    pixels[..., :3] = np.where((values < 0)[..., None], NEGATIVE, POSITIVE)
    pixels[..., 3] = strength / (scale - floor) * 255
    pixels[~finite] = (*NOT_FINITE, 255)

    stops = [(-scale, f"rgb{NEGATIVE}")] if signs[0] else []
    stops.append((0 - floor if signs[0] else floor, "transparent"))
    stops += [(scale, f"rgb{POSITIVE}")] if signs[1] or not signs[0] else []
    gradient = f"linear-gradient(90deg,{','.join(colour for _, colour in stops)})"
    return HeatMap(pixels, stops[0][0], stops[-1][0], gradient)


def data_url(pixels: Array) -> str:
    return "data:image/png;base64," + base64.b64encode(_png(pixels)).decode()


def _png(pixels: Array) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, _ = pixels.shape
    header = b"IHDR" + struct.pack(">II5B", width, height, 8, 6, 0, 0, 0)
    rows = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(rows) + chunk(b"IEND")
