import errno
import os
import shutil
import subprocess
import sys
import types

import numpy as np
import pytest

import tfckpt
from tests.helpers.faults import (
    FLUSHES_FOLDERS,
    NEW,
    OLD,
    before_each_step,
    contents,
    kills,
    needs_fork,
    needs_symlinks,
    steps_of,
    which,
)
from tfckpt import CheckpointError, CheckpointWarning, Saver

pytestmark = pytest.mark.usefixtures("quick")


@pytest.fixture
def quick():
    with before_each_step(lambda *step: None):  # it skips the flushes
        yield


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(hours=0, time=lambda: 2e9 + 3600 * clock.hours)
    monkeypatch.setattr("tfckpt.api.saver.time", clock)
    return clock


def bundles(*prefixes):
    return {p + suffix for p in prefixes for suffix in (".index", ".data-00000-of-00001")}


def steps(folder):
    return [entry.step for entry in tfckpt.history(folder)]


def listed(folder, name="checkpoint"):
    latest, *every = (folder / name).read_text(encoding="utf-8").splitlines()
    paths = [line.removeprefix('all_model_checkpoint_paths: "')[:-1] for line in every]
    assert latest == f'model_checkpoint_path: "{paths[-1]}"'
    return paths


def run(folder, numbers, saver=None, **options):
    saver = saver or Saver(OLD, **options)
    for step in numbers:
        saver.save(folder / "m", step)
    return saver


@pytest.mark.parametrize(
    ("options", "step", "name", "files"),
    [
        ({}, None, "m", bundles("m")),
        ({}, 0, "m-0", bundles("m-0")),
        ({}, np.int32(1000), "m-1000", bundles("m-1000")),
        ({}, np.array(7), "m-7", bundles("m-7")),
        ({"pad_step_number": True}, 12, "m-00000012", bundles("m-00000012")),
        ({"format": "v1"}, 1, "m-1", {"m-1"}),
        (
            {"max_shard_size": 32},
            1,
            "m-1",
            {"m-1.index", "m-1.data-00000-of-00002", "m-1.data-00001-of-00002"},
        ),
        (
            {"format": "v1", "max_shard_size": 32},
            1,
            "m-1-?????-of-00002",
            {"m-1-00000-of-00002", "m-1-00001-of-00002"},
        ),
    ],
)
def test_names_its_files(tmp_path, options, step, name, files):
    saver = Saver(OLD, max_to_keep=1, **options)
    saver.save(tmp_path / "m", 99)
    assert saver.save(tmp_path / "m", step) == str(tmp_path / name)
    assert set(os.listdir(tmp_path)) == files | {"checkpoint"}
    assert (listed(tmp_path), saver.last_checkpoints) == ([name], [str(tmp_path / name)])
    assert which(tfckpt.load(tmp_path)) == "old"


def test_saves_the_values_of_the_moment_in_order_of_name(tmp_path):
    variables = {"b": np.zeros(2), "a": np.zeros(2)}
    saver = Saver(variables)
    variables["b"] += 1
    variables["c"] = np.array(2)
    saved = tfckpt.load(saver.save(tmp_path / "m"))
    assert [(n, v.tolist()) for n, v in saved.items()] == [("a", [0, 0]), ("b", [1, 1]), ("c", 2)]


@pytest.mark.parametrize(
    ("options", "saves", "on_disk", "in_state", "last"),
    [
        ({}, range(7), [2, 3, 4, 5, 6], [2, 3, 4, 5, 6], [2, 3, 4, 5, 6]),
        ({"max_to_keep": 1}, [1, 1], [1], [1], [1]),
        ({"max_to_keep": 2}, [1, 2, 1, 3], [1, 3], [1, 3], [1, 3]),
        ({"max_to_keep": 2}, [9, 5, 1], [1, 5], [5, 1], [5, 1]),
        ({"max_to_keep": 0}, [1, 2, 3], [1, 2, 3], [3], []),
        ({"max_to_keep": None}, [1, 2, 3], [1, 2, 3], [3], []),
        ({"max_to_keep": 1, "keep_checkpoint_every_n_hours": 0}, [0, 1, 2], [0, 1, 2], [2], [2]),
        (
            {"max_to_keep": 2, "keep_checkpoint_every_n_hours": 2.5},
            range(1, 11),
            [3, 6, 8, 9, 10],
            [9, 10],
            [9, 10],
        ),
        # The deadline moves by one interval at a time, so it lags after a pause.
        (
            {"max_to_keep": 1, "keep_checkpoint_every_n_hours": 4},
            [9, 10, 11, 12],
            [9, 10, 12],
            [12],
            [12],
        ),
    ],
)
def test_retention(tmp_path, clock, options, saves, on_disk, in_state, last):
    saver = Saver(OLD, **options)
    for clock.hours in saves:
        saver.save(tmp_path / "m", clock.hours)
    assert set(os.listdir(tmp_path)) == bundles(*(f"m-{n}" for n in on_disk)) | {"checkpoint"}
    assert listed(tmp_path) == [f"m-{n}" for n in in_state]
    assert saver.last_checkpoints == [str(tmp_path / f"m-{n}") for n in last]


@pytest.mark.parametrize(
    ("relative", "typed", "expected"),
    [
        (True, "{}/", ["../a/m-1", "m-2"]),
        (True, "", ["../a/m-1", "m-2"]),
        (False, "{}/", ["{}/a/m-1", "{}/b/m-2"]),
        (False, "", ["../a/m-1", "m-2"]),
    ],
)
def test_paths_in_the_state_file(tmp_path, monkeypatch, relative, typed, expected):
    monkeypatch.chdir(tmp_path)
    saver = Saver(OLD, save_relative_paths=relative, latest_filename="latest")
    typed = typed.format(tmp_path)
    assert [saver.save(f"{typed}a/m", 1), saver.save(f"{typed}b/m", 2)] == [
        f"{typed}a{os.sep}m-1",
        f"{typed}b{os.sep}m-2",
    ]
    found = [
        path.replace("\\\\", "/") if path[0] != "." else path
        for path in listed(tmp_path / "b", "latest")
    ]
    assert found == [path.format(tmp_path.as_posix()) for path in expected]
    assert set(os.listdir(tmp_path / "b")) == bundles("m-2") | {"latest"}


def test_deletes_in_the_folder_that_it_saved_to(tmp_path, monkeypatch):
    saver = Saver(OLD, max_to_keep=1)
    for name in "ab":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        saver.save("m", 1)
    saver.save(tmp_path / "a/../b/m", 1)  # the same one again
    assert (steps(tmp_path / "a"), steps(tmp_path / "b")) == ([], [1])


@needs_symlinks
def test_does_not_delete_through_a_link_that_has_moved(tmp_path):
    saver, link = Saver(OLD, max_to_keep=1), tmp_path / "current"
    for name in "ab":
        (tmp_path / name).mkdir()
        link.unlink(missing_ok=True)
        link.symlink_to(name)
        saver.save(link / "m", 1)
    assert steps(tmp_path / "b") == [1]


@pytest.mark.parametrize("recover", [False, True])
def test_deletes_nothing_of_others_whatever_the_state_file_says(tmp_path, recover):
    folder = tmp_path / "run"
    others = ["m", "m-best", "m-1-2", "mm-1", "other-1", "../elsewhere/m-1"]
    for name in others + ([] if recover else ["m-1"]):
        tfckpt.save(folder / name, NEW)
    (folder / "m-2").write_text("a note of the user's")
    (folder / "m-3.meta").write_text("a graph of the user's")
    before = contents(folder), contents(tmp_path / "elsewhere")
    paths = [*others, "m-1", "m-2", "*", tmp_path / "elsewhere/m-1"]
    lines = [f'all_model_checkpoint_paths: "{path}"\n' for path in paths]
    (folder / "checkpoint").write_text('model_checkpoint_path: "m"\n' + "".join(lines))

    saver = Saver(OLD, max_to_keep=1)
    if recover:
        saver.recover_last_checkpoints(folder / "m")
    assert saver.last_checkpoints == []
    run(folder, range(2, 12), saver)
    after = {n: c for n, c in contents(folder).items() if n not in bundles("m-11") | {"checkpoint"}}
    assert (after, contents(tmp_path / "elsewhere")) == before


@pytest.mark.parametrize(
    "options",
    [{}, {"pad_step_number": True}, {"format": "v1"}, {"format": "v1", "max_shard_size": 16}],
    ids=str,
)
def test_retention_goes_on_after_a_restart(tmp_path, options):
    first = run(tmp_path, [9, 10, 8], **options)
    metas = [f"m-{n:08}.meta" if "pad_step_number" in options else f"m-{n}.meta" for n in (9, 10)]
    for meta in metas:
        (tmp_path / meta).touch()
    saver = Saver(OLD, max_to_keep=3)
    for _ in range(2):
        saver.recover_last_checkpoints(tmp_path / "m")
    assert saver.last_checkpoints == first.last_checkpoints
    run(tmp_path, [11], saver)
    assert (steps(tmp_path), (tmp_path / metas[0]).exists()) == ([8, 10, 11], False)
    run(tmp_path, [12, 13], saver)
    assert set(os.listdir(tmp_path)) == bundles("m-11", "m-12", "m-13") | {"checkpoint", metas[1]}


def test_deletes_at_most_one_per_save(tmp_path):
    run(tmp_path, [1, 2, 3, 4])
    saver = Saver(OLD, max_to_keep=1)
    saver.recover_last_checkpoints(tmp_path / "m")
    assert steps(tmp_path) == [1, 2, 3, 4]
    run(tmp_path, [5], saver)
    assert steps(tmp_path) == [2, 3, 4, 5]


def test_recovery_passes_over_the_incomplete_and_the_absent(tmp_path):
    run(tmp_path, [1, 2, 3])
    (tmp_path / "m-2.data-00000-of-00001").write_bytes(b"short")
    (tmp_path / "m-3.index").unlink()
    saver = Saver(OLD)
    saver.recover_last_checkpoints(tmp_path / "not yet/m")
    saver.recover_last_checkpoints(tmp_path / "m")
    assert saver.last_checkpoints == [str(tmp_path / "m-1")]


def test_what_was_kept_for_good_survives_a_restart(tmp_path, clock):
    for saves in range(1, 8), range(8, 13):
        saver = Saver(OLD, max_to_keep=2, keep_checkpoint_every_n_hours=2.5)
        saver.recover_last_checkpoints(tmp_path / "m")
        for clock.hours in saves:
            saver.save(tmp_path / "m", clock.hours)
    assert steps(tmp_path) == [3, 10, 11, 12]


@pytest.mark.skipif(not FLUSHES_FOLDERS, reason="needs to flush a folder")
def test_deletes_only_once_the_checkpoint_and_the_state_file_are_on_disk(tmp_path):
    saver = run(tmp_path, [1], max_to_keep=1)
    done = steps_of(lambda: saver.save(tmp_path / "new/m", 2))
    renames = [step for step in done if step[0] == "replace"]
    assert all(done.index(("fsync", step[1])) < done.index(step) for step in renames)
    flush = ("fsync", ".")
    assert [
        (step[0], step[-1]) for step in done if step[0] in ("replace", "remove") or step == flush
    ] == [
        *[("replace", "m-2.data-00000-of-00001"), flush, flush],  # the new folder, and its parent
        *[("replace", "m-2.index"), flush, flush],
        *[("replace", "checkpoint"), flush],
        *[("remove", "m-1.index"), ("remove", "m-1.data-00000-of-00001")],
    ]


@needs_fork
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("options", [{}, {"format": "v1"}], ids=str)
def test_the_state_file_names_a_whole_checkpoint_after_any_kill(tmp_path, options, step):
    folder, variables, seen = tmp_path / "run", dict(OLD), []
    saver = Saver(variables, max_to_keep=1, **options)
    saver.save(folder / "m", 1)
    variables.update(NEW)
    for _ in kills(folder, lambda: saver.save(folder / "m", step)):
        [latest] = listed(folder)
        seen.append(which(tfckpt.load(folder / latest)))
        restarted = Saver(NEW, max_to_keep=1, **options)
        restarted.recover_last_checkpoints(folder / "m")
        restarted.save(folder / "m", 3)
        assert not list(folder.glob(".*"))
    assert seen == sorted(seen, reverse=True) and set(seen) == {"old", "new"}


@pytest.mark.parametrize("victim", ["m-2.index", "checkpoint"])
def test_a_failed_save_deletes_nothing(tmp_path, victim):
    def full(verb, *names):
        if names[-1] == victim:
            raise OSError(errno.ENOSPC, "No space left on device")

    saver = run(tmp_path, [1], max_to_keep=1)
    before = contents(tmp_path)
    with before_each_step(full), pytest.raises(CheckpointError, match="No space"):
        saver.save(tmp_path / "m", 2)
    assert before.items() <= contents(tmp_path).items()
    assert saver.last_checkpoints == [str(tmp_path / "m-1")]
    run(tmp_path, [2], saver)
    assert steps(tmp_path) == [2]


def test_a_failed_deletion_is_only_a_warning(tmp_path):
    def busy(verb, *names):
        if verb == "remove":
            raise OSError(errno.EBUSY, "Device or resource busy")

    saver = run(tmp_path, [1], max_to_keep=1)
    with before_each_step(busy), pytest.warns(CheckpointWarning, match=r"m-1\.index"):
        saver.save(tmp_path / "m", 2)
    assert (steps(tmp_path), listed(tmp_path)) == ([1, 2], ["m-2"])


def test_goes_on_when_the_user_has_deleted_the_folder(tmp_path):
    saver = run(tmp_path / "run", [1], max_to_keep=1)
    shutil.rmtree(tmp_path / "run")
    run(tmp_path / "run", [2], saver)
    assert steps(tmp_path / "run") == [2]


@pytest.mark.parametrize(
    "make", [os.mkdir, lambda path: tfckpt.save(path, NEW, format="v1")], ids=["folder", "model"]
)
def test_refuses_to_put_a_state_file_over(tmp_path, make):
    make(tmp_path / "checkpoint")
    with pytest.raises(CheckpointError, match="Rename it"):
        run(tmp_path, [1])
    assert os.listdir(tmp_path) == ["checkpoint"]


def test_no_variables(tmp_path):
    with pytest.raises(ValueError, match=r"no variables.*allow_empty"):
        Saver({})
    saver = Saver({}, allow_empty=True)
    assert saver.save(tmp_path / "m", 1) is None
    assert saver.restore(None).restored == saver.last_checkpoints == os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Saver([np.zeros(1)]), "mapping"),
        (lambda: Saver(OLD, format="npz"), "'v1' or 'v2'"),
        (lambda: Saver(OLD, max_to_keep=-1), "max_to_keep"),
        (lambda: Saver(OLD, max_to_keep="5"), "max_to_keep"),
        (lambda: Saver(OLD, keep_checkpoint_every_n_hours=np.nan), "every_n_hours"),
        (lambda: Saver(OLD, max_shard_size="big"), "max_shard_size"),
        (lambda: Saver(OLD, latest_filename="a/b"), "latest_filename"),
        (lambda: Saver(OLD).save("m", 1.5), "global_step"),
        (lambda: Saver(OLD).save("checkpoint"), "state file's name"),
        (lambda: Saver(OLD).restore(None), "None"),
        (lambda: Saver(OLD).recover_last_checkpoints(["m-1"]), "prefix"),
    ],
)
def test_wrong_arguments(tmp_path, monkeypatch, call, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CheckpointError, match=message):
        call()
    assert os.listdir() == []


def test_saves_from_an_exit_handler(tmp_path):
    source = tfckpt.save(tmp_path / "source", {"w": np.arange(3 << 19)})
    script = """if True:
        import atexit, sys, tfckpt
        atexit.register(lambda: tfckpt.Saver(source.tensors).save(sys.argv[2], threads=2))
        source = tfckpt.open(sys.argv[1])
        source.tensors["w"][0]
    """
    command = [sys.executable, "-c", script, source, tmp_path / "m"]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""
    np.testing.assert_array_equal(tfckpt.open(tmp_path / "m")["w"], np.arange(3 << 19))


def test_two_savers_share_a_folder(tmp_path):
    pending = [lambda: Saver(NEW).save(tmp_path / "best", 1)]

    def meanwhile(verb, *names):
        if names[-1] == "checkpoint" and pending:
            pending.pop()()

    with before_each_step(meanwhile):
        run(tmp_path, [1])
    assert set(os.listdir(tmp_path)) == bundles("best-1", "m-1") | {"checkpoint"}


@pytest.mark.parametrize(("keep", "left"), [(1, [2]), (2, [1, 2]), (None, [1, 2])])
def test_a_slow_save_does_not_displace_a_later_one(tmp_path, keep, left):
    started = []

    class Overtaken:
        def __array__(self, dtype=None, copy=None):
            started.append(None)
            if len(started) == 1:
                saver.save(tmp_path / "m", 2)
            return np.ones(2)

    saver = tfckpt.Saver({"w": Overtaken()}, max_to_keep=keep)
    saver.save(tmp_path / "m", 1)
    assert [entry.step for entry in tfckpt.history(tmp_path)] == left
    assert tfckpt.open(tmp_path).path == str(tmp_path / "m-2")
