"""Calls that set up TensorFlow's runtime. No value that is read depends on them."""

import contextlib
from typing import NamedTuple

from tfckpt.compat import stand_in

VERSION = "2.21.0"  # the TensorFlow whose reader this one is tested against


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """One CPU, as on a machine with no GPU."""
    return [PhysicalDevice("/physical_device:CPU:0", "CPU")] if device_type in (None, "CPU") else []


def device(device_name: object) -> contextlib.AbstractContextManager[None]:
    """A block that changes nothing: tensors are always read into main memory."""
    return contextlib.nullcontext()


def ignored(*args: object, **kwargs: object) -> None:
    """Does nothing, as there is no runtime to set up."""


_devices = {"list_physical_devices": list_physical_devices, "set_visible_devices": ignored}
experimental = stand_in.module("config.experimental", **_devices, set_memory_growth=ignored)
config = stand_in.module("config", **_devices, experimental=experimental)
version = stand_in.module("version", VERSION=VERSION)
