import base64
import os
import pickle
import socket
import sys
import threading
import traceback
import uuid
from pathlib import Path
from urllib.parse import quote

import fsspec
import numpy as np
import pytest

import tfckpt
from tests.helpers.packing import pack
from tests.helpers.server import Server, skip_waits
from tests.helpers.support import corpus, digest, fingerprints, flip
from tfckpt import CheckpointError, CheckpointWarning, CorruptCheckpointError, storage
from tfckpt.errors import ReplacedError

TENSORS = {
    "a": np.arange(50_000, dtype=np.float32).reshape(500, 100),
    "b": np.arange(60_000, dtype=np.float32),
    "c": np.arange(70_000, dtype=np.float32),
    "step": np.int64(7),
}
OTHERS = {name: value + value.dtype.type(1) for name, value in TENSORS.items()}
FORMATS = {"v2": "m", "v1": "m", "npz": "m.npz", "safetensors": "m.safetensors"}
DATA = "m.data-00000-of-00001"
every_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    skip_waits(monkeypatch)


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture
def memory():
    root = f"memory://{uuid.uuid4().hex}"
    yield root
    if fsspec.filesystem("memory").exists(root):
        fsspec.filesystem("memory").rm(root, recursive=True)


def publish(server, format="v2", tensors=TENSORS):
    tfckpt.save(server.root / FORMATS[format], tensors, format=format)
    return f"{server.url}/{FORMATS[format]}"


def holds(path, tensors=TENSORS, **options):
    return fingerprints(tfckpt.load(path, **options)) == fingerprints(tensors)


def sent(log):
    return sum(request.sent for request in log)


# What is fetched


def test_listing_a_prefix_takes_two_requests_for_the_index(server):
    ckpt = tfckpt.open(publish(server))
    assert [record["name"] for record in ckpt.records()] == list(TENSORS)
    size = (server.root / "m.index").stat().st_size
    assert server.take() == [("HEAD", "/m.index", 0), ("GET", "/m.index", size)]
    assert "float32" in ckpt._repr_html_()  # like `ls`, it looks for a graph that tells the roles
    assert server.take() == [("HEAD", "/m.meta", 0), ("HEAD", "/graph.pbtxt", 0)]


@every_format
def test_listing_and_one_tensor_fetch_little_else(server, format):
    tensors = {name: np.full(300_000, ord(name), np.float32) for name in "abc"}
    ckpt = tfckpt.open(publish(server, format, tensors))
    assert sent(listing := server.take()) < 150_000
    assert len(listing) <= 20
    assert (ckpt["b"] == ord("b")).all()
    assert 1_200_000 <= sent(server.take()) <= 1_200_000 + (0 if format != "v1" else 1000)


def test_a_slice_of_a_checked_or_unchecked_tensor_fetches_its_rows(server):
    url = publish(server)
    checked = tfckpt.open(url).tensors["a"]
    checked[:1]
    for tensor in checked, tfckpt.open(url, verify=False).tensors["a"]:
        server.take()
        assert np.array_equal(tensor[10:20], TENSORS["a"][10:20])
        assert sent(server.take()) == 4000


@pytest.mark.parametrize("format", ["v2", "safetensors", "npz"])
@pytest.mark.parametrize("bulk", [tfckpt.load, tfckpt.verify])
def test_bulk_reads_merge_neighbours(server, format, bulk):
    tensors = {f"t{i:03}": np.full(1000, i) for i in range(100)}
    ckpt = tfckpt.open(publish(server, format, tensors))
    server.take()
    assert bulk(ckpt)
    assert [request.method for request in server.take()].count("GET") == 1


@pytest.mark.parametrize(("bulk", "count"), [(tfckpt.verify, 1), (tfckpt.load, 3)])
def test_bulk_reads_run_concurrently(server, bulk, count):
    tensors = {f"t{i}": np.full(12_000_000 // count, i, np.uint8) for i in range(count)}
    ckpt = tfckpt.open(publish(server, tensors=tensors))
    arrivals, met = [], threading.Event()

    def wait_for_company(request):
        if request.command == "GET":
            arrivals.append(request)
            if len(arrivals) > 1:
                met.set()
            return None if met.wait(5) else 403
        return None

    server.gate = wait_for_company
    assert bulk(ckpt)
    assert sent(server.take()) < 12_001_000


# What can be named


@pytest.fixture
def site(server):
    root = server.root
    for step, tensors in (1, OTHERS), (2, TENSORS):
        tfckpt.save(root / f"run/m-{step}", tensors)
    (root / "run/checkpoint").write_text('model_checkpoint_path: "m-2"\n')
    tfckpt.save(root / "saved/variables/variables", TENSORS)
    (root / "saved/saved_model.pb").write_bytes(b"\x08\x01")
    for name, format in ("old.ckpt", "v1"), ("m.npz", "npz"), ("m.safetensors", "safetensors"):
        tfckpt.save(root / name, TENSORS, format=format)
    assert tfckpt.save(root / "v1", TENSORS, format="v1", max_shard_size=450_000).endswith("00002")
    files = {f"run/{path.name}": path.read_bytes() for path in sorted((root / "run").iterdir())}
    for name, kind in ("all.zip", "zip"), ("all.tar", "tar"), ("all.tar.gz", "tar.gz"):
        pack(root / name, kind, files)
    pack(root / "download", "deflated zip", files)
    return server


NAMES = """run/m-2 run/m-2.index run/m-2.data-00000-of-00001 run/checkpoint run/ run saved saved/
saved/saved_model.pb old.ckpt v1-?????-of-00002 v1-00001-of-00002 all.zip all.tar all.tar.gz
all.zip/run/m-2 download m.npz m.safetensors"""

# What some hosts send, with status 200, for any file that they don't have.
PAGES = {
    "page": ("text/html; charset=utf-8", "<!DOCTYPE html><html>app</html>"),
    "page, calls all HTML": ("text/html", "\n<h1>PATH is not here</h1>" + "<p>Sorry" * 500),
    "page, no HEAD, folder pages": ("text/html", "<html>PATH</html>"),
    "text": ("text/plain", "No such file: PATH"),
    "JSON": ("application/json", '{"error": "not found"}'),
}


@pytest.mark.parametrize("habit", ["", "denies absent files", "folder pages", "signed", *PAGES])
def test_every_way_to_name_a_checkpoint_opens_and_reopens(site, habit):
    site.habits, site.page, query = set(habit.split(", ")), PAGES.get(habit), ""
    if habit == "signed":
        query = "?sig=a%2Fb%3D+c&from=https://x@y/z"
        site.gate = lambda request: None if request.path.endswith(query) else 403
    for name in NAMES.split():
        ckpt = tfckpt.open(f"{site.url}/{name}{query}")
        assert holds(ckpt), name
        assert holds(ckpt.path), name


@pytest.mark.parametrize("page", PAGES)
def test_a_page_in_place_of_an_absent_file_means_absent(site, page):
    site.habits, site.page = set(page.split(", ")), PAGES[page]
    for name in "absent", "absent.npz", "run/m-3", "run/m-3.index", "absent/":
        with pytest.raises(FileNotFoundError, match=r"web page.*Check the URL") as caught:
            tfckpt.open(f"{site.url}/{name}")
        assert not isinstance(caught.value, CorruptCheckpointError)
    (site.root / "run/m-2.data-00000-of-00001").unlink()
    with pytest.raises(CorruptCheckpointError, match="missing"):
        tfckpt.load(f"{site.url}/run/")


def test_a_page_that_is_really_there_is_named(server):
    server.habits = {"calls all HTML"}
    (server.root / "m.index").write_bytes(b"<!DOCTYPE html><html>The file m.index</html>")
    with pytest.raises(ValueError, match=r"m\.index.*saved web page"):
        tfckpt.open(f"{server.url}/m")


@pytest.mark.parametrize("name", ["all.zip", "all.tar"])
def test_a_tensor_in_a_stored_archive_fetches_its_range(site, name):
    ckpt = tfckpt.open(f"{site.url}/{name}")
    ckpt["a"]
    assert sent(site.take()) < 500_000 < (site.root / name).stat().st_size / 2
    assert np.array_equal(ckpt["b"], TENSORS["b"])
    assert sent(site.take()) == TENSORS["b"].nbytes


def test_a_step_is_found_through_the_state_file(site):
    assert holds(tfckpt.open(f"{site.url}/run/", step=1), OTHERS)


def test_a_state_file_never_leads_to_this_machine(server):
    local = tfckpt.save(server.root / "private/m", TENSORS)
    (server.root / "a/b/c").mkdir(parents=True)
    for named in local, f"file://{local}", "../../../private/m":
        (server.root / "a/b/c/checkpoint").write_text(f'model_checkpoint_path: "{named}"')
        with pytest.raises(FileNotFoundError, match="state file names"):
            tfckpt.open(f"{server.url}/a/b/c/")


@pytest.mark.parametrize(
    "name", ["a b", "模型", "100%", "a+b=c,d", "a#b", "me@home", "[x]", "a%20b"]
)
def test_odd_characters(server, memory, name):
    tfckpt.save(server.root / name / name, TENSORS)
    urls = [f"{server.url}/{quote(name)}/{quote(name)}"]
    urls += [] if "%2" in name else [f"{server.url}/{name}/{name}"]
    for url in *urls, tfckpt.save(f"{memory}/{name}/{name}", TENSORS):
        assert name in repr(ckpt := tfckpt.open(url))
        assert holds(ckpt.path)


@pytest.mark.parametrize("typed", ["refs%2Fpr/m", "a+b,c=d/m", "a%2Bb/m"])
def test_a_path_is_requested_as_it_was_typed(server, typed):
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        tfckpt.open(f"{server.url}/{typed}")
    assert server.log[0].target == f"/{typed}.index"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://token@host/m?sig=1", "https://host/m"),
        ("https://me:1a/b@host/m", "https://host/m"),
        ("https://me:a?b@host/m", "https://host/m"),
        ("https://host:80/me@home/m", "https://host:80/me@home/m"),
        ("https://[::1]:80/me@home/m", "https://[::1]:80/me@home/m"),
        ("HTTP://host/m-?????-of-00002?next=s3://x", "http://host/m-?????-of-00002"),
        ("s3://key:se/cret@bucket/m", "s3://bucket/m"),
        ("s3://bucket/why?/m", "s3://bucket/why?/m"),
        ("abfs://box@account/m?sig=1", "abfs://box@account/m"),
        ("https://me:p@ss@host/m", "https://host/m"),
        ("hf://datasets/org/repo@refs/pr/1", "hf://datasets/org/repo@refs/pr/1/"),
    ],
)
def test_what_is_shown_of_a_url(url, shown):
    assert storage.without_credentials(url) == shown


def test_a_file_url_is_a_local_path(tmp_path):
    assert holds(Path(tfckpt.save(tmp_path / "a b" / "m", TENSORS)).as_uri())


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("simplecache::memory://m", "chained"),
        ("zip://m::memory://a.zip", "chained"),
        (Path("s3://bucket/m").as_posix(), "lost a slash"),
        ("nosuchscheme://bucket/m", "nosuchscheme"),
    ],
)
def test_what_is_nearly_a_url_is_not_saved_locally(tmp_path, monkeypatch, path, problem):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CheckpointError, match=problem):
        tfckpt.save(path, TENSORS)
    assert not os.listdir()


def test_without_fsspec_the_error_says_what_to_install(monkeypatch, memory):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "fsspec", None)
        with pytest.raises(CheckpointError, match=r"extra `remote`.*fsspec\[http\]"):
            tfckpt.open(f"{memory}/m")


@corpus("valid")
def test_published_checkpoints_read_the_same_over_http(case):
    expected = {name: t["sha256"] for name, t in case["tensors"].items() if t["sha256"]}
    with Server(case["files"]) as server:
        arrays = tfckpt.load(f"{server.url}/{quote(case['open'])}", expected)
    assert {name: digest(array) for name, array in arrays.items()} == expected


# Servers that misbehave

HABITS = [
    "short ranges",
    "ignores Range",
    "no Content-Length",
    "no Content-Length, ignores Range",
    "no HEAD",
    "no HEAD, ignores Range",
    "no ETag",
    "compresses",
    "redirects",
    "calls all HTML",
]


@every_format
@pytest.mark.parametrize("habits", HABITS)
def test_odd_servers_give_the_right_values(server, format, habits):
    server.habits = set(habits.split(", "))
    ckpt = tfckpt.open(publish(server, format))
    assert np.array_equal(ckpt.tensors["a"][3:5], TENSORS["a"][3:5])
    assert holds(ckpt)


def test_a_server_without_ranges_is_downloaded_from_once_within_the_limit(server, monkeypatch):
    server.habits = {"ignores Range"}
    ckpt = tfckpt.open(url := publish(server, "safetensors"))
    server.take()
    assert holds(ckpt)
    assert sent(server.take()) == 0
    monkeypatch.setenv("TFCKPT_SPOOL_LIMIT", "1000")
    with pytest.raises(CheckpointError, match="TFCKPT_SPOOL_LIMIT"):
        tfckpt.open(url)


def test_another_range_is_never_taken_for_the_one_asked(server):
    ckpt = tfckpt.open(publish(server, "safetensors"))
    server.habits = {"wrong ranges"}
    with pytest.raises(OSError, match=r"m\.safetensors: tensor 'b'.*another range"):
        ckpt["b"]


@every_format
@pytest.mark.parametrize("habit", ["", "no Content-Length"])
def test_a_dropped_connection_is_retried(server, format, habit):
    url, server.drops, server.habits = publish(server, format), 2, {habit}
    ckpt = tfckpt.open(url)
    server.drops = 2
    assert holds(ckpt)
    assert server.drops == 0


@pytest.mark.parametrize(
    "habits", ["", "ignores Range", "ignores Range, no Content-Length for GET"]
)
def test_lasting_drops_are_no_damage_and_can_be_got_over(server, habits):
    ckpt = tfckpt.open(publish(server))
    server.habits, server.drops = set(habits.split(", ")), 1000
    with pytest.raises(OSError, match=rf"{DATA}: tensor 'b'.*ry again"):
        ckpt["b"]
    server.drops = 0
    assert holds(ckpt)


@pytest.mark.parametrize(
    ("status", "kind", "advice"),
    [(401, PermissionError, "credentials"), (403, PermissionError, "credentials")]
    + [(status, OSError, "try again") for status in (429, 500, 503)],
)
def test_a_refusal_is_told_from_absence_and_damage(server, cli, status, kind, advice):
    ckpt = tfckpt.open(url := publish(server))
    server.gate = lambda request: status
    for attempt in lambda: tfckpt.open(url), lambda: ckpt["a"]:
        with pytest.raises(kind, match=rf"{url}.*HTTP {status}.*{advice}") as caught:
            attempt()
        assert not isinstance(caught.value, FileNotFoundError | CorruptCheckpointError)
    assert cli("verify", url).status == 2


def test_a_passing_failure_is_retried(server):
    statuses = iter([503, 503, None, 500])
    server.gate = lambda request: next(statuses, None)
    assert holds(publish(server))


def test_a_server_that_has_gone():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # the port stays ours, and refuses connections
        with pytest.raises(OSError, match="Check the connection"):
            tfckpt.open(f"http://127.0.0.1:{deaf.getsockname()[1]}/m")


@pytest.mark.parametrize(
    ("harm", "problem"),
    [
        (os.remove, "missing"),
        (lambda path: os.truncate(path, 300_000), "truncated"),
        (lambda path: os.truncate(path, 0), "empty|truncated"),
        (lambda path: flip(path, 300_000), "checksum"),
    ],
)
def test_damage_on_the_server(server, harm, problem):
    url = publish(server)
    harm(server.root / DATA)
    with pytest.raises(CorruptCheckpointError, match=problem):
        tfckpt.open(url)["b"]


@every_format
@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("where", ["http", "memory"])
def test_replaced_while_open(server, memory, format, verify, where):
    def save(tensors):
        if where == "http":
            return publish(server, format, tensors)
        return tfckpt.save(f"{memory}/{FORMATS[format]}", tensors, format=format)

    ckpt = tfckpt.open(save(TENSORS), verify=verify)
    ckpt["a"]
    save(OTHERS)
    for tensor in ckpt.tensors["b"], pickle.loads(pickle.dumps(ckpt.tensors["b"])):
        with pytest.raises(ReplacedError, match="replaced"):
            np.asarray(tensor)


# Credentials

SECRET = "hunter2-secret"
BASIC = "Basic " + base64.b64encode(f"me:{SECRET}/x".encode()).decode()


@pytest.fixture(params=["login", "query", "headers", "params"])
def guarded(request, server):
    """A function from a name to its URL, and the options, for a server that wants a secret."""
    server.gate = lambda r: None if SECRET in r.path or r.headers["Authorization"] == BASIC else 401
    pattern, options = {
        "login": (server.url.replace("://", f"://me:{SECRET}/x@") + "/{}", None),
        "query": (server.url + "/{}?token=" + SECRET, None),
        "headers": (server.url + "/{}", {"headers": {"Authorization": BASIC}}),
        "params": (server.url + "/{}", {"params": {"token": SECRET}}),
    }[request.param]
    return pattern.format, options


def assert_no_secret(*texts):
    for text in texts:
        assert SECRET not in text
        assert BASIC[6:] not in text


def whole_story(error):
    """With the errors that it chains, even those that a traceback would hide."""
    story = "".join(traceback.format_exception(error)) + repr(error) + repr(vars(error))
    earlier = error.__cause__ or error.__context__
    return story + (whole_story(earlier) if earlier else "")


def test_credentials_are_in_no_repr_html_or_warning(site, guarded):
    url, options = guarded
    (site.root / "run/checkpoint").write_text('model_checkpoint_path: "/gone/m-2"')
    with pytest.warns(CheckpointWarning) as warnings:
        ckpt = tfckpt.open(url("run/"), storage_options=options)
    assert holds(ckpt.path, storage_options=options)
    packed = tfckpt.open(url("all.zip"), storage_options=options)
    shown = [ckpt, packed, ckpt.tensors["a"], tfckpt.verify(ckpt), tfckpt.diff(ckpt, packed)]
    assert_no_secret(*map(repr, shown), *(each._repr_html_() for each in shown))
    assert_no_secret(repr(ckpt.tensors), *(str(each.message) for each in warnings))


@pytest.mark.parametrize("fault", ["absent", "denied", "failing", "dropped", "loop", "garbage"])
def test_credentials_are_in_no_error(server, guarded, fault):
    url, options = guarded
    publish(server)

    def misbehave(request):
        if fault == "loop":
            request.reply(302, headers={"Location": request.path, "Connection": "close"})
        elif fault == "garbage":
            request.wfile.write(f"{request.path} {request.headers['Authorization']}\r\n".encode())
        return {"absent": 404, "denied": 403}.get(fault, 500)

    if fault == "dropped":
        server.drops = 1000
    else:
        server.gate = misbehave
    for call in tfckpt.load, tfckpt.history, lambda path, **o: tfckpt.save(path, TENSORS, **o):
        with pytest.raises(CheckpointError, match=r"127\.0\.0\.1") as caught:
            call(url("m"), storage_options=options)
        assert_no_secret(whole_story(caught.value))


@pytest.mark.parametrize("guarded", ["login", "query"], indirect=True)
def test_credentials_are_in_no_output_of_the_command(site, guarded, cli, tmp_path):
    url, _ = guarded
    one, two = url("run/m-1"), url("run/m-2")
    commands = [
        (0, "ls", one),
        (0, "show", one, "a"),
        (0, "verify", one),
        (1, "diff", one, two),
        (0, "convert", one, tmp_path / "out.npz", "--force"),
        (2, "convert", one, url("out")),
        (2, "history", url("run")),
        (2, "ls", url("absent")),
        (2, "ls", one, two),
        (2, one),
    ]
    for status, *command in commands:
        for flags in [], ["--json"]:
            result = cli(*command, *flags)
            assert result.status == status, result
            assert_no_secret(result.out, result.err)


# Writing


@every_format
def test_any_url_is_a_target_and_a_source(memory, format):
    for tensors in OTHERS, TENSORS:
        url = tfckpt.save(f"{memory}/deep/er/{FORMATS[format]}", tensors, format=format)
        assert holds(url, tensors)
    assert holds(f"{memory}/deep/er")
    assert len(fsspec.filesystem("memory").find(memory)) == (2 if format == "v2" else 1)
    assert holds(tfckpt.convert(url, f"{memory}/copy"))


def test_a_saver_keeps_a_series_at_a_url(memory):
    variables = {"w": np.zeros(3)}
    for steps in (1, 2, 3), (4,):
        saver = tfckpt.Saver(variables, max_to_keep=2)
        saver.recover_last_checkpoints(f"{memory}/m")
        for step in steps:
            variables["w"][:] = step
            saver.save(f"{memory}/m", step)
    assert [(e.step, e.complete) for e in tfckpt.history(memory)] == [(3, True), (4, True)]
    assert holds(memory, {"w": np.full(3, 4.0)})


def test_plain_http_is_no_target(server):
    with pytest.raises(CheckpointError, match="cannot write over plain HTTP"):
        tfckpt.save(f"{server.url}/m", TENSORS)


@every_format
def test_a_pickled_tensor_is_small_and_asks_nothing_until_read(server, format):
    ckpt = tfckpt.open(publish(server, format))
    ckpt["b"]
    server.take()
    pickled = pickle.dumps(ckpt.tensors["b"])
    assert len(pickled) < 3000
    tensor = pickle.loads(pickled)
    assert not server.take()
    assert np.array_equal(tensor, TENSORS["b"])
