import errno
import itertools
import os
import pickle
import shutil

import numpy as np
import pytest

import tfckpt
from tests.helpers.faults import (
    BRIDGES,
    FLUSHES_FOLDERS,
    LAYOUTS,
    NEW,
    NEXT,
    OLD,
    REPLACES_MAPPED,
    before_each_step,
    contents,
    in_child,
    kills,
    needs_fork,
    prepare,
    save,
    steps_of,
    which,
)
from tests.helpers.support import flip

PAIRS = [
    *itertools.product(["v2", "v2x2", "v1"], repeat=2),
    *((layout, layout) for layout in ("npz", "safetensors")),
    ("v2", "npz"),
    ("npz", "v1"),
    ("v1", "safetensors"),
]
OVER_BRIDGES = [
    ("v2 bridge", "v2"),
    ("v2 bridge", "v2x2"),
    ("v2x2 bridge", "v2"),
    ("v2 bridge", "v1"),
]
SHARDED_V1 = {"format": "v1", "max_shard_size": 16}


@pytest.fixture
def folder(tmp_path):
    with before_each_step(lambda *step: None):  # for speed: it skips the flushes
        yield tmp_path / "run"


def state(folder):
    return which(tfckpt.load(folder / "m"))


def assert_next_save_clears_up(folder, layout):
    save(folder, NEXT, layout)
    assert (state(folder), set(os.listdir(folder))) == ("next", LAYOUTS[layout][1])


@needs_fork
@pytest.mark.parametrize(("old", "new"), PAIRS + OVER_BRIDGES)
def test_a_kill_at_any_step_leaves_the_old_or_the_new(folder, old, new):
    prepare(folder, old)
    seen = []
    for _ in kills(folder, lambda: save(folder, NEW, new)):
        seen.append(state(folder))
        assert_next_save_clears_up(folder, new)
    assert [name for name, _ in itertools.groupby(seen)] == ["old", "new"]


@needs_fork
@pytest.mark.parametrize("options", [{}, {"max_shard_size": 16}, SHARDED_V1], ids=str)
def test_a_killed_first_save_leaves_all_or_an_error(folder, options):
    folder.mkdir()
    seen = set()
    for _ in kills(folder, lambda: tfckpt.save(folder / "m", NEW, **options)):
        try:
            seen.add(state(folder))
        except tfckpt.CheckpointError:
            seen.add("error")
            assert_next_save_clears_up(folder, "v2x2")
    assert seen == {"error", "new"}


@needs_fork
@pytest.mark.parametrize("bridge", BRIDGES)
def test_the_bridge_names_one_shard_more_than_there_is(folder, bridge):
    count = len(LAYOUTS[bridge.split()[0]][1]) - 1
    prepare(folder, bridge)
    assert len(list(folder.glob(f"m.data-*-of-0000{count + 1}"))) == count
    assert tfckpt.verify(folder / "m").ok


@pytest.mark.parametrize(("old", "new"), PAIRS)
@pytest.mark.parametrize("fault", ["full disk", "interrupt"])
def test_a_failure_at_any_step_leaves_the_old_untouched_or_the_new(folder, old, new, fault):
    prepare(folder, old)
    total = len(steps_of(lambda: save(folder, NEW, new)))
    failures = 0
    for first in range(total):
        shutil.rmtree(folder)
        prepare(folder, old)
        before, numbers = contents(folder), itertools.count()

        def hook(verb, *names, first=first, numbers=numbers):
            number = next(numbers)
            if fault == "interrupt" and number == first:
                raise KeyboardInterrupt
            if fault == "full disk" and number >= first and verb != "remove":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        try:
            with before_each_step(hook):
                save(folder, NEW, new)
            assert state(folder) == "new"
        except (KeyboardInterrupt, tfckpt.CheckpointError) as error:
            failures += 1
            if fault == "full disk":
                assert error.errno == errno.ENOSPC
                assert str(folder) in str(error) and "Free some space" in str(error)
        if state(folder) == "old":
            assert before.items() <= contents(folder).items()
            assert contents(folder).keys() - before.keys() <= {"m"}  # hidden by the old index
        assert_next_save_clears_up(folder, new)
    assert failures >= 6


def test_an_interrupt_just_after_the_commit_does_not_undo_it(folder, monkeypatch):
    def replace(source, target, real=os.replace):
        real(source, target)
        if target.endswith(".index"):
            raise KeyboardInterrupt

    prepare(folder, "v2")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", replace)
        save(folder, NEW, "v2x2")
    assert state(folder) == "new"


@pytest.fixture
def failing_source(tmp_path):
    """Its first tensor is large enough to be written before the second turns out damaged."""
    path = tfckpt.save(tmp_path / "source", {"a": np.zeros(5 << 18, "f4"), "b": np.ones(4, "f4")})
    flip(f"{path}.data-00000-of-00001", -1)
    return tfckpt.open(path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_source_that_fails_midway_changes_nothing(folder, layout, failing_source):
    prepare(folder, layout)
    before, verbs = contents(folder), set()
    with (
        before_each_step(lambda verb, *names: verbs.add(verb)),
        pytest.raises(tfckpt.CorruptCheckpointError, match="'b'"),
    ):
        save(folder, failing_source, layout)
    assert "write" in verbs
    assert contents(folder) == before


@pytest.mark.parametrize("path", ["a/b/c/m", "a/b/", "a/../c/m"])
def test_a_failed_save_removes_the_folders_that_it_made(folder, failing_source, path):
    folder.mkdir()
    with pytest.raises(tfckpt.CorruptCheckpointError):
        tfckpt.save(f"{folder}/{path}", failing_source)
    assert os.listdir(folder) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [(SHARDED_V1, new) for new in ({}, {"format": "v1"}, {"format": "npz"}, SHARDED_V1)]
    + [(old, SHARDED_V1) for old in ({}, {"format": "v1"}, {"format": "npz"})],
    ids=str,
)
def test_sharded_v1_is_refused_before_any_data_is_written(folder, old, new):
    tfckpt.save(folder / "m", OLD, **old)
    before, verbs = contents(folder), set()
    with (
        before_each_step(lambda verb, *names: verbs.add(verb)),
        pytest.raises(tfckpt.CheckpointError, match=r"sharded V1.*another name"),
    ):
        tfckpt.save(folder / "m", NEW, **new)
    assert verbs <= {"mkdir"}
    assert contents(folder) == before


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_sharded_v1_is_refused_by_its_pattern_too(folder, format):
    pattern = tfckpt.save(folder / "m", OLD, **SHARDED_V1)
    with pytest.raises(tfckpt.CheckpointError, match="sharded V1"):
        tfckpt.save(pattern, NEW, format=format)


def test_a_shard_limit_that_v1_stays_under_is_no_reason_to_refuse(folder):
    prepare(folder, "v1")
    tfckpt.save(folder / "m", NEW, format="v1", max_shard_size="1GB")
    assert state(folder) == "new"


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("s-00001-of-00003", "v1"),
        ("m.index", "v1"),
        ("m.data-00000-of-00001", "npz"),
        ("checkpoint", "v1"),
        ("sub", "npz"),
    ],
)
def test_refuses_a_name_that_belongs_to_something_else(folder, name, format):
    tfckpt.Saver(OLD).save(folder / "m")
    tfckpt.save(folder / "s", OLD, **SHARDED_V1)
    (folder / "sub").mkdir()
    before = contents(folder)
    with pytest.raises(tfckpt.CheckpointError) as caught:
        tfckpt.save(folder / name, NEW, format=format)
    assert caught.value.file == str(folder / name)
    assert contents(folder) == before


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs mkfifo")
def test_does_not_replace_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "m")
    with pytest.raises(tfckpt.CheckpointError, match="pipe"):
        save(tmp_path, NEW, "npz")
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


@pytest.mark.parametrize("call", ["stat", "open"])
def test_a_disk_error_is_not_taken_for_an_absent_checkpoint(folder, monkeypatch, call):
    prepare(folder, "v2x2")
    before, real = contents(folder), getattr(os, call)

    def failing(path, *arguments, **options):
        if str(path).endswith("m.index"):
            raise OSError(errno.EIO, "Input/output error")
        return real(path, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(tfckpt.CheckpointError, match="output err"):
        patch.setattr(os, call, failing)
        save(folder, NEW, "v2")
    assert contents(folder) == before


@pytest.mark.parametrize("index", [b"", b"not an index" * 9])
def test_replaces_a_damaged_checkpoint(folder, index):
    prepare(folder, "v2x2")
    (folder / "m.index").write_bytes(index)
    assert_next_save_clears_up(folder, "v2")


@pytest.mark.parametrize(("old", "new"), PAIRS)
@pytest.mark.parametrize("links", [True, False])
def test_flushes_the_new_before_it_destroys_the_old(folder, monkeypatch, old, new, links):
    prepare(folder, old)
    if not links:
        monkeypatch.setattr("os.link", unsupported)
    flushed, pending = set(), set()  # files' contents; names that a power cut could undo
    for verb, *names in steps_of(lambda: save(folder, NEW, new)):
        name = names[-1]
        if verb == "fsync":
            pending.clear() if name == "." else flushed.add(name)
        elif verb == "link" and links and names[0] in flushed:
            flushed.add(name)
        elif verb == "write":
            flushed.discard(name)
        elif verb == "replace":
            assert names[0] in flushed
            assert not pending if name == "m.index" else "m.index" not in pending
            pending.add(name)
        elif verb == "remove":
            assert not pending
            pending |= {name} & {"m.index"}
        if not FLUSHES_FOLDERS:
            pending.clear()
    assert flushed and not pending


def unsupported(*arguments):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_save_that_replaces_nothing_does_not_wait_for_the_disk(folder, layout):
    verbs = {verb for verb, *_ in steps_of(lambda: save(folder, NEW, layout))}
    assert verbs == {"mkdir", "create", "write", "replace"}


@pytest.mark.parametrize(("old", "new"), PAIRS)
def test_saves_over_the_checkpoint_that_it_reads(folder, old, new):
    checkpoint = tfckpt.open(prepare(folder, old), mmap=REPLACES_MAPPED)
    held = checkpoint["a"]
    save(folder, checkpoint.rename({"a": "b", "b": "a"}), new)
    swapped = tfckpt.load(folder / "m")
    assert which({"a": swapped["b"], "b": swapped["a"], "c": swapped["c"]}) == "old"
    save(folder, NEW, new)
    del checkpoint
    assert held.tolist() == OLD["a"].tolist()


@pytest.mark.skipif(not REPLACES_MAPPED, reason="needs to replace a file that is mapped")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_mapped_arrays_keep_their_values(folder, layout):
    values = np.arange(1 << 16, dtype=np.float32)
    held = tfckpt.open(save(folder, {"w": values}, layout))["w"]
    save(folder, {"w": -values}, layout)
    save(folder, {"w": values[:1]}, layout)
    np.testing.assert_array_equal(held, values)


@pytest.mark.parametrize("new", ["v2", "v2x2", "v1"])
@pytest.mark.parametrize("verify", [True, False])
def test_a_shard_does_not_open_under_a_replaced_index(folder, new, verify):
    checkpoint = tfckpt.open(prepare(folder, "v2x2"), verify=verify, mmap=REPLACES_MAPPED)
    checkpoint["a"]
    save(folder, NEW, new)
    if REPLACES_MAPPED:  # otherwise the save has closed it
        assert checkpoint["b"].tolist() == OLD["b"].tolist()  # its shard is open already
    with pytest.raises(tfckpt.CheckpointError, match="replaced since it was opened"):
        checkpoint["c"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("verify", [True, False])
def test_notices_a_replacement_after_unpickling(folder, layout, verify):
    checkpoint = tfckpt.open(prepare(folder, layout), verify=verify)
    assert which(checkpoint) == "old"
    pickled = pickle.dumps(checkpoint)
    assert which(pickle.loads(pickled)) == "old"
    save(folder, NEW, layout)
    with pytest.raises(tfckpt.CheckpointError, match="replaced since it was opened"):
        pickle.loads(pickled)["a"]


@pytest.mark.parametrize(("old", "new"), PAIRS)
def test_leaves_neighbours_and_the_state_file_alone(folder, old, new):
    for name in "m-1", "m2", "mm", "m.data", "m.index.1", "m.best":
        tfckpt.save(folder / name, OLD)
    tfckpt.save(folder / "m-1-2", OLD, **SHARDED_V1)
    for name in (
        "checkpoint",
        "m2.meta",
        "m.index.bak",
        "m-00000-of-00001",
        "m.data-00000-of-00001.bak",
        "m.data-0-of-1",
        ".tfckpt-00000000-of-another-save",
    ):
        (folder / name).write_text('model_checkpoint_path: "m-1"\n')
    neighbours = contents(folder)
    prepare(folder, old)
    save(folder, NEW, new)
    assert {n: c for n, c in contents(folder).items() if n not in LAYOUTS[new][1]} == neighbours


@needs_fork
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("limit", [0, 70, 300_000])
def test_a_write_that_the_kernel_refuses_changes_nothing(folder, layout, limit):
    import resource

    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        with pytest.raises(OSError, match="cannot write it") as caught:
            save(folder, {"w": np.zeros(1 << 17)}, layout)
        assert isinstance(caught.value, tfckpt.CheckpointError)

    prepare(folder, layout)
    before = contents(folder)
    assert in_child(work) == 0
    assert contents(folder) == before


@pytest.mark.skipif(not REPLACES_MAPPED, reason="needs to replace a file that is open")
@pytest.mark.parametrize(("old", "new"), PAIRS)
def test_a_reader_that_opened_at_any_step_never_mixes_old_and_new(folder, old, new):
    prepare(folder, old)
    readers = []

    def open_one(*step):
        readers.append(tfckpt.open(folder / "m", verify=False))
        readers.append(tfckpt.open(folder / "m", verify=False))
        readers[-1]["a"]

    with before_each_step(open_one):
        save(folder, NEW, new)
    for reader in readers:
        try:
            assert which(reader) in ("old", "new")
        except tfckpt.CheckpointError as error:
            assert "replaced since it was opened" in str(error)
