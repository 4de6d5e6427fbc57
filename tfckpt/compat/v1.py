"""`tf.compat.v1`. The names of TensorFlow 1 and 2 don't clash, so `tf` has all these too."""

import contextlib
import sys
from typing import TYPE_CHECKING, NamedTuple

from tfckpt.compat import dtype, stand_in
from tfckpt.compat import errors as errors
from tfckpt.compat import gfile as gfile
from tfckpt.compat import io as io
from tfckpt.compat import logging as logging
from tfckpt.compat import pywrap_tensorflow as pywrap_tensorflow
from tfckpt.compat import train as train
from tfckpt.compat.dtype import DType as DType

__version__ = VERSION = "2.21.0"  # the TensorFlow whose reader this one is tested against
version = stand_in.module("version", VERSION=VERSION)
get_logger = logging.get_logger

bfloat16 = dtype.named("bfloat16")
bool = dtype.named("bool")
complex128 = dtype.named("complex128")
complex64 = dtype.named("complex64")
float16 = dtype.named("float16")
float32 = dtype.named("float32")
float64 = dtype.named("float64")
int16 = dtype.named("int16")
int32 = dtype.named("int32")
int64 = dtype.named("int64")
int8 = dtype.named("int8")
qint16 = dtype.named("qint16")
qint32 = dtype.named("qint32")
qint8 = dtype.named("qint8")
quint16 = dtype.named("quint16")
quint8 = dtype.named("quint8")
resource = dtype.named("resource")
string = dtype.named("string")
uint16 = dtype.named("uint16")
uint32 = dtype.named("uint32")
uint64 = dtype.named("uint64")
uint8 = dtype.named("uint8")
variant = dtype.named("variant")

# These calls set up TensorFlow's runtime. No value that is read depends on them.


class PhysicalDevice(NamedTuple):
    name: str
    device_type: str


def _list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """One CPU, as on a machine with no GPU."""
    return [PhysicalDevice("/physical_device:CPU:0", "CPU")] if device_type in (None, "CPU") else []


def device(device_name: object) -> contextlib.AbstractContextManager[None]:
    """A block that changes nothing: tensors are always read into main memory."""
    return contextlib.nullcontext()


def _ignored(*args: object, **kwargs: object) -> None:
    """Does nothing, as there is no runtime to set up."""


_devices = {"list_physical_devices": _list_physical_devices, "set_visible_devices": _ignored}
_experimental = stand_in.module("config.experimental", **_devices, set_memory_growth=_ignored)
config = stand_in.module("config", **_devices, experimental=_experimental)
disable_v2_behavior = enable_v2_behavior = _ignored
disable_eager_execution = enable_eager_execution = reset_default_graph = _ignored

if not TYPE_CHECKING:
    __getattr__ = stand_in.module_refuser("tf.compat.v1")
    compat = sys.modules[__package__]
