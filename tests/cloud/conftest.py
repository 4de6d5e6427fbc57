"""The real back-end libraries, each against a server on loopback. Run with `nox -s cloud`."""

import os
import tempfile

import pytest

from tests.helpers.server import skip_waits

# The libraries read these when they are imported. None may find a real account or look for one.
_HOME = tempfile.TemporaryDirectory()
for name in list(os.environ):
    if name.startswith(("AZURE_", "GOOGLE_", "HF_", "FSSPEC_")) or name.lower().endswith("_proxy"):
        del os.environ[name]
os.environ.update(
    HF_HOME=_HOME.name,
    HF_ENDPOINT="http://127.0.0.1:9",
    HF_HUB_DISABLE_TELEMETRY="1",
    NO_GCE_CHECK="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
)


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    return skip_waits(monkeypatch)
