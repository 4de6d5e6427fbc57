"""A heat map as a PNG, with no plotting library."""

import base64
import struct
import zlib

import numpy as np

from tfckpt.dtypes import Array

NEGATIVE, POSITIVE, NOT_FINITE = (59, 130, 246), (234, 88, 12), (217, 70, 239)


def heat_map(values: Array) -> tuple[str, float]:
    """A data URL, and the magnitude of full colour. Zero is transparent, which suits any theme."""
    finite = np.isfinite(values)
    magnitude = np.abs(np.where(finite, values, 0))
    # A few outliers would wash all the rest out.
    scale = float(np.quantile(magnitude, 0.99, method="higher") or magnitude.max() or 1)
    pixels = np.empty((*values.shape, 4), np.uint8)
    pixels[..., :3] = np.where((values < 0)[..., None], NEGATIVE, POSITIVE)
    pixels[..., 3] = np.minimum(magnitude, scale) / scale * 255
    pixels[~finite] = (*NOT_FINITE, 255)
    return "data:image/png;base64," + base64.b64encode(_png(pixels)).decode(), scale


def _png(pixels: Array) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, _ = pixels.shape
    header = b"IHDR" + struct.pack(">II5B", width, height, 8, 6, 0, 0, 0)
    rows = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(rows) + chunk(b"IEND")
