"""adlfs, against Azurite. Needs the program `azurite-blob`, in TFCKPT_AZURITE or on the PATH."""

import base64
import contextlib
import os
import shutil
import socket
import subprocess
import time
import uuid

import pytest
from azure.storage.blob import BlobServiceClient

import tfckpt
from tests.helpers.packing import files_of
from tests.helpers.remote_checks import EVERYTHING, TENSORS, Site

KEY, WRONG_KEY = (base64.b64encode(word).decode() for word in (b"dummy", b"wrong"))


@pytest.fixture(scope="module")
def connection_string(tmp_path_factory):
    program = os.environ.get("TFCKPT_AZURITE") or shutil.which("azurite-blob")
    assert program, "Install Azurite (npm: azurite), or set TFCKPT_AZURITE."
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = f"""--blobHost 127.0.0.1 --blobPort {port} --inMemoryPersistence --silent
    --skipApiVersionCheck --disableTelemetry"""
    environment = os.environ | {"AZURITE_ACCOUNTS": f"dummy:{KEY}"}
    home = tmp_path_factory.mktemp("azurite")
    process = subprocess.Popen([program, *flags.split()], cwd=home, env=environment)
    try:
        deadline = time.monotonic() + 120
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        yield (
            f"DefaultEndpointsProtocol=http;AccountName=dummy;AccountKey={KEY};"
            f"BlobEndpoint=http://127.0.0.1:{port}/dummy;"
        )
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def site(tmp_path, connection_string):
    name = uuid.uuid4().hex
    container = BlobServiceClient.from_connection_string(connection_string).create_container(name)
    uploaded = {}

    def upload():
        files = files_of(tmp_path)
        for gone in uploaded.keys() - files.keys():
            container.delete_blob(gone)
            del uploaded[gone]
        for file, data in files.items() - uploaded.items():
            container.upload_blob(file, data, overwrite=True)
            uploaded[file] = data

    return Site(tmp_path, f"az://{name}", {"connection_string": connection_string}, upload)


@pytest.mark.parametrize("check", EVERYTHING)
def test_azure(site, check):
    check(site)


def test_a_new_file_at_the_top_of_a_container_is_seen(site):
    for step in 1, 2:
        tfckpt.Saver({"step": TENSORS["t0"][step : step + 1]}).save(site.folder / "m", step)
        site.publish()
        for url in site.url, site.url + "/":
            assert tfckpt.load(url, **site.options)["step"] == step


def test_a_wrong_key(site, connection_string):
    site.save("run/m")
    options = {"connection_string": connection_string.replace(KEY, WRONG_KEY)}
    for call, name in (tfckpt.open, "run/m"), (tfckpt.open, "run/"), (tfckpt.history, "run"):
        with pytest.raises(PermissionError, match=r"HTTP 403.*credentials") as caught:
            call(f"{site.url}/{name}", storage_options=options)
        assert WRONG_KEY not in str(caught.value)
    with pytest.raises(PermissionError, match="HTTP 403"):
        tfckpt.save(f"{site.url}/new", TENSORS, storage_options=options)
