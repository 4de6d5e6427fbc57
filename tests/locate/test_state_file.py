import codecs
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.faults import needs_symlinks
from tests.helpers.packing import files_of, pack
from tests.helpers.runs import every_kind, fails, make, opens, put, state
from tfckpt.locate import state_file

FIELD = "model_checkpoint_path"
TEXT = f'{FIELD}: "é-1"\nall_{FIELD}s: "é-1"\nall_{FIELD}s: "é-2"\n'


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace("é", r"\303\251"),
        TEXT.replace("é", r"\xc3\xa9"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " "),
        TEXT.replace('"', "'"),
        TEXT.replace('"', ""),
        TEXT.replace(": ", "\t=\t"),
        TEXT.replace(": ", ":\xa0"),
        TEXT.replace('"é', '"./é'),
        TEXT.replace('-1"', '-1.index"'),
        TEXT.replace('-1"', '-1.data-00000-of-00002"'),
        f"{FIELD}: \u201cé-1\u201d",
        f'{FIELD}: "é-1',
        f'# {FIELD}: "é-2"\n\n  {FIELD}: "é-1"  # not "é-2"\n#{FIELD}: "é-2"',
        f'{FIELD}: "é-2"\n{TEXT}',
        f'epoch: 3\nextra {{ best: "é-2" }}\n{TEXT}all_model_checkpoint_timestamps: soon\n',
        "\n\n\n" + TEXT,
        "\n" * 5000 + TEXT,
        codecs.BOM_UTF8 + TEXT.encode(),
        *(TEXT.encode(codec) for codec in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
    ],
    ids=lambda content: ascii(content)[:50],
)
def test_as_written_and_edited(tmp_path, content):
    make(tmp_path, "é-1", "é-2")
    assert opens(put(tmp_path, "checkpoint", content)) == opens(tmp_path) == ("é-1", 0)


@every_kind
@pytest.mark.parametrize(
    "folder",
    [
        "/home/someone/run/",
        "gs://bucket/run/",
        "run/",
        "../run/",
        r"C:\\Users\\\346\235\216\\",
        "C:\\Users\\new\\",
        "D:/runs\\",
        r".\\logs\\",
        r"\\\\server\\share\\",
    ],
)
def test_stale_folders(tmp_path, kind, folder):
    make(tmp_path, "net-1", "net-2", kind=kind)  # after a bare backslash, an n is no line feed
    state(tmp_path, folder + ("net-1-?????-of-00002" if kind == "v1-sharded" else "net-1"))
    assert opens(tmp_path) == ("net-1", 1)


@pytest.mark.parametrize(
    ("latest", "expected"),
    [
        ("sub/b", ("sub/b", 0)),
        ("/old/run/sub/b", ("sub/b", 1)),
        ("b*", ("best", 0)),
        ("m-*", ("m-2", 1)),
        (".", ("empty", 0)),
        ("./", ("empty", 0)),
        ("/old/run/", ("empty", 1)),
        ("C:\\run\\", ("empty", 1)),
    ],
)
def test_subfolders_globs_and_the_empty_prefix(tmp_path, latest, expected):
    make(tmp_path, "m-1", "m-2", "best", "sub/b")
    make(tmp_path, "", mark="empty")
    state(tmp_path, latest)
    assert opens(tmp_path) == expected


@pytest.mark.parametrize("content", ["", "hello", f'{FIELD}: ""', f'{FIELD}: "\\000"', bytes(50)])
def test_an_unreadable_one_is_overruled(tmp_path, content):
    make(tmp_path, "m-1", "m-2")
    assert opens(put(tmp_path, "checkpoint", content)) == opens(tmp_path) == ("m-2", 1)


@pytest.mark.parametrize("name", ["checkpoint.txt", "checkpoint (1)", "best_checkpoint"])
def test_under_another_name(tmp_path, name):
    make(tmp_path, "m-1", "m-2")
    state(tmp_path, "m-1").rename(tmp_path / name)
    state(tmp_path, "m-2")
    assert opens(tmp_path / name) == ("m-1", 0)


@every_kind
@pytest.mark.parametrize("absolute", [True, False])
def test_a_copy_never_reads_the_original(tmp_path, kind, absolute):
    run, copy = tmp_path / "run", tmp_path / "copy"
    make(run, "m-1", "m-2", kind=kind, mark="original")
    state(run, (run.as_posix() if absolute else "../run") + "/m-2")
    assert opens(run) == ("original", 0)

    shutil.copytree(run, copy)
    make(copy, "m-1", kind=kind)
    latest = make(copy, "m-2", kind=kind)
    assert opens(copy) == ("m-2", 1)
    for file in latest:
        file.unlink()
    assert opens(copy) == ("m-1", 1)


def test_a_copy_without_its_index_does_not_read_the_original(tmp_path):
    make(tmp_path / "run", "m")
    make(tmp_path / "copy", "m")[-1].unlink()
    state(tmp_path / "copy", (tmp_path / "run/m").as_posix())
    fails(tmp_path / "copy", "copy.m.index: this index is missing")


def test_may_point_elsewhere_but_not_out_of_an_archive(tmp_path):
    make(tmp_path, "base/bert")
    for latest in (tmp_path / "base/bert").as_posix(), "../base/bert":
        state(tmp_path / "tuning", latest)
        assert opens(tmp_path / "tuning") == ("base/bert", 0)
        archive = shutil.make_archive(str(tmp_path / "packed"), "zip", tmp_path / "tuning")
        fails(archive, "which is not there")


@needs_symlinks
def test_a_link_to_the_folder_is_no_move(tmp_path):
    make(tmp_path / "run", "m")
    state(tmp_path / "run", tmp_path / "run/m")
    (tmp_path / "link").symlink_to("run")
    assert opens(tmp_path / "link") == ("m", 0)


@given(st.binary(min_size=1))
def test_any_name_survives_quoting(raw):
    name = raw.decode("utf-8", "surrogateescape")
    assert state_file.parse(f"{FIELD}: {state_file._quote(name)}\n".encode()).latest == name


def test_a_state_file_in_a_zip_is_checked(tmp_path):
    make(tmp_path / "run", "m-1", "m-3")
    state(tmp_path / "run", "m-3")
    archive = pack(tmp_path / "run.zip", "zip", files_of(tmp_path / "run"))
    archive.write_bytes(archive.read_bytes().replace(b'"m-3"', b'"m-1"'))
    fails(archive, "fails its checksum")


def test_a_name_beyond_ascii_in_an_ascii_locale(tmp_path):
    make(tmp_path, "é-1", "é-2")
    state(tmp_path, "é-1")
    code = "import sys, tfckpt; print(tfckpt.open(sys.argv[1]).path[-1])"
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], env=env).strip() == b"1"
