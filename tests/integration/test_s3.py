"""Against SeaweedFS, through s3fs. Needs the program `weed`, in TFCKPT_WEED or on the PATH."""

import contextlib
import http.client
import json
import os
import pickle
import shutil
import socket
import subprocess
import time
import traceback
import uuid

import numpy as np
import pytest
import s3fs

import tfckpt
from tests.helpers.packing import files_of, pack
from tests.helpers.server import Handler, Server
from tests.helpers.support import fingerprints
from tfckpt import CheckpointWarning
from tfckpt.errors import ReplacedError

KEY, SECRET = "dummy-key", "dummy-secret"
TENSORS = {name: np.full(100_000, ord(name), np.float32) for name in "abc"}
OTHERS = {name: value + 1 for name, value in TENSORS.items()}
FORMATS = {"v2": "m", "v1": "m", "npz": "m.npz", "safetensors": "m.safetensors"}
every_format = pytest.mark.parametrize("format", FORMATS)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def options_for(url, key=KEY, secret=SECRET):
    return {"endpoint_url": url, "key": key, "secret": secret}


@pytest.fixture(scope="module")
def no_real_account():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG":
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        yield


@pytest.fixture(scope="module")
def weed(tmp_path_factory, no_real_account):
    """The port of an S3 server that has the bucket `bucket`. Its first write takes 15 s."""
    program = os.environ.get("TFCKPT_WEED") or shutil.which("weed")
    assert program, "Install SeaweedFS (conda-forge: seaweedfs), or set TFCKPT_WEED."
    home = tmp_path_factory.mktemp("weed")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ("master", "volume", "filer", "s3")
    names = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = """server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none
    -dir=. -master.volumeSizeLimitMB=256 -volume.max=32 -volume.minFreeSpace=0 -filer
    -filer.localSocket=filer.sock -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock
    """
    command = [program, "-logtostderr", *flags.split(), *(f"-{n}={p}" for n, p in ports.items())]
    with open(home / "log", "wb") as log:
        environment = {"HOME": str(home), "TMPDIR": str(home)}
        process = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)
    try:
        port, deadline = ports["s3.port"], time.monotonic() + 120
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            assert process.poll() is None and time.monotonic() < deadline, (
                home / "log"
            ).read_text()
            time.sleep(0.1)
        s3fs.S3FileSystem(**options_for(f"http://127.0.0.1:{port}")).mkdir("bucket")
        yield port
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(home)
        for number in ports.values():  # it puts these there whatever it is told
            for service in services:
                with contextlib.suppress(OSError):
                    os.remove(f"/tmp/seaweedfs-{service}-grpc-{number}.sock")


class Relay(Handler):
    """Passes requests on to SeaweedFS, so that they can be counted and refused."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if status := self.server.gate(self):
            return self.reply(status)
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.weed)) as weed:
            weed.request(self.command, self.path, body, headers)
            response = weed.getresponse()
            data = response.read()
        if self.command == "HEAD":
            data = bytes(int(response.headers.get("Content-Length", 0)))
        own = ("content-length", "transfer-encoding", "date", "server")
        headers = {name: value for name, value in response.getheaders() if name.lower() not in own}
        return self.reply(response.status, data, headers)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET


@pytest.fixture(scope="module")
def relay(weed):
    with Server(None, Relay) as relay:
        relay.weed = weed
        yield relay


class Store:
    """A fresh folder of the bucket."""

    def __init__(self, relay):
        self.relay, self.url = relay, f"s3://bucket/{uuid.uuid4().hex}"
        self.options = {"storage_options": options_for(relay.url)}
        direct = options_for(f"http://127.0.0.1:{relay.weed}")
        self.direct = {"storage_options": direct}
        self.system = s3fs.S3FileSystem(**direct, use_listings_cache=False)

    def save(self, name, tensors=TENSORS, **options):
        return tfckpt.save(f"{self.url}/{name}", tensors, **options, **self.options)

    def open(self, name, **options):
        return tfckpt.open(f"{self.url}/{name}", **options, **self.options)

    def names(self):
        return sorted(path.split("/", 2)[2] for path in self.system.find(self.url))

    def requests(self, *methods):
        """Those since the last call, each as its method, its file's name and the bytes sent."""
        log = [r for r in self.relay.take() if not methods or r.method in methods]
        return [(r.method, r.target.rpartition("/")[2], r.sent) for r in log]


@pytest.fixture
def store(relay):
    yield Store(relay)
    relay.gate, relay.drops = lambda request: None, 0


def holds(ckpt, tensors=TENSORS):
    return fingerprints(tfckpt.load(ckpt)) == fingerprints(tensors)


@every_format
def test_source_and_target(store, tmp_path, format):
    name = FORMATS[format]
    for tensors in OTHERS, TENSORS:
        assert store.save(name, tensors, format=format) == f"{store.url}/{name}"
        assert holds(store.open(name), tensors)
    tfckpt.save(tmp_path / name, TENSORS, format=format)
    uploaded = {each: store.system.cat_file(f"{store.url}/{each}") for each in store.names()}
    assert uploaded == files_of(tmp_path)
    assert holds(store.open(""))
    tfckpt.convert(store.url, f"{store.url}/copy/m", **store.options)
    assert np.array_equal(pickle.loads(pickle.dumps(store.open("copy").tensors["b"])), TENSORS["b"])


def test_folders_patterns_archives_and_odd_names(store, tmp_path):
    store.save("export/1/variables/variables")
    store.system.pipe(f"{store.url}/export/1/saved_model.pb", b"\x08\x01")
    pattern = store.save("old/m", format="v1", max_shard_size=500_000).rpartition("/")[2]
    store.save(odd := "a b+c%20[模型]#/m*")
    tfckpt.save(tmp_path / "run/m", TENSORS)
    archive = pack(tmp_path / "m.zip", "deflated zip", files_of(tmp_path))
    store.system.put_file(str(archive), f"{store.url}/m.zip")
    for name in "export", "export/1/", "old", "old/m", f"old/{pattern}", odd, "m.zip":
        ckpt = store.open(name)
        assert holds(ckpt) and holds(tfckpt.open(ckpt.path, **store.options)), name


def test_listing_fetches_the_index_and_a_tensor_its_range(store):
    store.save("m")
    size, data = store.system.size(f"{store.url}/m.index"), "m.data-00000-of-00001"
    store.requests()
    ckpt = store.open("m")
    assert len(ckpt.records()) == 3
    look = ("HEAD", "m.index", 0)
    assert store.requests() == [look, ("GET", "m.index", size), look]
    assert np.array_equal(ckpt["b"], TENSORS["b"])
    assert store.requests("GET") == [("GET", data, 400_000)]
    assert holds(ckpt)
    assert store.requests() == [("GET", data, 1_200_000), ("HEAD", data, 0)]


def test_a_file_large_enough_to_go_in_parts(store):
    tensors = {"big": np.arange(28_000_000, dtype=np.int32)}
    url = tfckpt.save(f"{store.url}/m", tensors, **store.direct)
    assert "-" in store.system.info(f"{url}.data-00000-of-00001")["ETag"]
    assert np.array_equal(tfckpt.load(url, **store.direct)["big"], tensors["big"])


def test_a_saver_and_its_history(store):
    variables = {"w": np.zeros(3)}
    for steps in (1, 2, 3), (4,):
        saver = tfckpt.Saver(variables, max_to_keep=2, **store.options)
        saver.recover_last_checkpoints(f"{store.url}/m")
        for step in steps:
            variables["w"][:] = step
            saver.save(f"{store.url}/m", step)
    kept = [f"m-{step}.{end}" for step in (3, 4) for end in ("data-00000-of-00001", "index")]
    assert store.names() == ["checkpoint", *kept]
    saver.restore(store.open("", step=3))
    assert variables["w"].tolist() == [3, 3, 3]

    store.system.rm_file(f"{store.url}/{kept[2]}")
    entries = tfckpt.history(store.url, repair=True, **store.options)
    assert [(entry.step, entry.complete) for entry in entries] == [(3, True), (4, False)]
    assert all(abs(entry.modified - time.time()) < 600 for entry in entries)
    assert holds(store.open(""), variables)


def test_the_index_is_written_last(store):
    store.requests()
    store.save("m", max_shard_size=500_000)
    written = [name for _, name, _ in store.requests("PUT", "POST", "DELETE")]
    assert written == [*(f"m.data-0000{i}-of-00003" for i in range(3)), "m.index"]


@pytest.mark.parametrize(("layout", "changes"), [({}, 5), ({"max_shard_size": 900_000}, 4)])
def test_a_replacement_that_stops_anywhere_leaves_the_old_or_the_new(store, layout, changes):
    for allowed in range(changes + 1):
        store.relay.gate = lambda request: None
        store.save("m")
        turns = iter([None] * allowed)
        store.relay.gate = lambda r, t=turns: next(t, 403) if r.command in "PUT DELETE" else None
        committed = allowed >= (3 if layout else 2)
        outcome = pytest.warns(CheckpointWarning) if committed else pytest.raises(PermissionError)
        with outcome if allowed < changes else contextlib.nullcontext():
            store.save("m", OTHERS, **layout)
        assert holds(store.open("m"), OTHERS if committed else TENSORS), allowed
    assert len(store.names()) == (3 if layout else 2)


@every_format
@pytest.mark.parametrize("new", [OTHERS, {"a": np.zeros(1)}], ids=["same size", "smaller"])
def test_replaced_while_open(store, format, new):
    store.save(name := FORMATS[format], format=format)
    unread, read = store.open(name), store.open(name, verify=False)
    read["a"]
    tfckpt.save(f"{store.url}/{name}", new, format=format, **store.direct)
    for ckpt in unread, read:
        with pytest.raises(ReplacedError, match="replaced"):
            ckpt["b"]
    assert holds(store.open(name), new)


def test_a_dropped_connection_is_retried(store):
    store.save("m.safetensors")
    ckpt = store.open("m.safetensors")
    store.relay.drops = 1
    assert holds(ckpt) and store.relay.drops == 0


@pytest.mark.parametrize("wrong", [{"key": "wrong-key"}, {"secret": "wrong-secret"}])
def test_wrong_keys(store, wrong):
    url, options = store.save("m"), options_for(store.relay.url, **wrong)
    calls = [(tfckpt.open, url), (tfckpt.open, f"{store.url}/"), (tfckpt.history, store.url)]
    for call, *arguments in [*calls, (tfckpt.save, url, OTHERS)]:
        with pytest.raises(PermissionError, match=r"s3://bucket.*denied.*credentials") as caught:
            call(*arguments, storage_options=options)
        story = "".join(traceback.format_exception(caught.value))
        assert options["key"] not in story and options["secret"] not in story
    assert holds(store.open("m"))


def test_what_is_not_there(store):
    store.save("m")
    with pytest.raises(FileNotFoundError, match="The folder holds: m"):
        store.open("n")
    with pytest.raises(FileNotFoundError, match="s3://no-such-bucket"):
        tfckpt.open("s3://no-such-bucket/m", **store.options)
    store.system.rm_file(f"{store.url}/m.data-00000-of-00001")
    assert "missing" in tfckpt.verify(store.open("m")).problems[0].message


def test_a_presigned_url_opens_one_file(store):
    signer = s3fs.S3FileSystem(
        **options_for(store.relay.url), config_kwargs={"signature_version": "s3v4"}
    )
    ckpt = tfckpt.open(signer.url(store.save("a b+c.safetensors")))
    assert holds(ckpt) and holds(ckpt.path)
    assert "Signature" not in repr(ckpt)
