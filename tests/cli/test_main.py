"""What holds for every command, some of which shows only in a real process."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys

import numpy as np
import pytest

import tfckpt
from tests.helpers.runs import make, state
from tfckpt.cli.arguments import parse

COMMANDS = ["ls", "show", "verify", "convert", "diff", "average", "history", "freeze", "graph"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs signals and terminals")


def command(*arguments):
    return [sys.executable, "-m", "tfckpt", *map(str, arguments)]


def uses(path, name, output):
    return [
        ["ls", path, "--stats"],
        ["ls", path, "--tree"],
        ["show", path, name],
        ["verify", path, "--finite"],
        ["convert", path, output, "--force"],
        ["convert", path, output, "--dry-run"],
        ["diff", path, output],
        ["average", path, path, "-o", output, "--force"],
        ["history", os.path.dirname(path)],
    ]


@pytest.mark.parametrize("words", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_has_examples_that_parse(cli, words):
    status, out, _ = cli(*words, "--help")
    examples = [shlex.split(line)[1:] for line in out.split("examples:\n")[1].splitlines()]
    assert status == 0
    assert {parse(example).command for example in examples} == set(words or COMMANDS)


def test_version(cli):
    assert cli("--version") == (0, f"tfckpt {tfckpt.__version__}\n", "")


@pytest.mark.parametrize(
    "line", ["", "list x", "ls", "ls x --tre", "ls x --step a", "show x y --slice"]
)
def test_wrong_usage(cli, line):
    status, out, err = cli(*line.split())
    assert (status, out, err[:13]) == (2, "", "usage: tfckpt")


def test_a_misspelled_option_does_not_echo_its_secret(cli):
    status, _, err = cli("history", "x", "--storage-options", "key=hunter2")
    assert (status, "key=..." in err, "hunter2" in err) == (2, True, False)
    assert "write it as KEY=VALUE" in cli("verify", "x", "--storage-option", "anon").err


@pytest.mark.parametrize(
    ("option", "value", "said"),
    [
        ("--storage-options", '{"key": "hunter2"}', "client_kwargs=..."),
        ("--storage-option", '{"key": "hunter2",}', "client_kwargs is not valid JSON"),
    ],
)
def test_a_secret_in_json_is_not_echoed(cli, option, value, said):
    status, _, err = cli("history", "x", option, f"client_kwargs={value}")
    assert (status, said in err, "hunter2" in err) == (2, True, False)


def test_no_such_checkpoint(cli, tmp_path):
    for words in uses(tmp_path / "gone" / "m", "t", tmp_path / "w.npz"):
        status, out, err = cli(*words)
        assert (status, out, err.count("\n"), "no such folder" in err) == (2, "", 1, True)


def test_json_is_strict_and_alone_on_stdout(cli, model, tmp_path):
    stale = state(tmp_path / "run", "/gone/model-7")
    for words in uses(stale, "enc/bias", tmp_path / "w.npz"):
        assert json.loads(cli(*words, "--json").out, parse_constant=pytest.fail)


def test_warnings_and_steps(cli, tmp_path):
    make(tmp_path, "m-1", "m-2")
    status, out, err = cli("show", tmp_path / "m", "mark")
    assert (status, out.split()[-1], err.count("\n")) == (0, "b'm-2'", 1)
    assert err.startswith("tfckpt: warning: ")
    assert cli("show", tmp_path, "mark", "--step", 1).out.split()[-1] == "b'm-1'"


def test_names_cannot_drive_the_terminal(cli, tmp_path):
    name = "a\x1b[2J\r\n\x9b\u202e/b"
    path = tfckpt.save(tmp_path / "m", {name: np.float32([np.nan])})
    for words in [*uses(path, name, tmp_path / "copy"), ["show", path, "a"]]:
        _, out, err = cli(*words)
        assert (out + err).replace("\n", "").isprintable()
    assert r"a\x1b[2J\r\n" in cli("ls", path).out
    assert cli("ls", path, "--json").json["tensors"][0]["name"] == name


def test_a_console_that_is_not_utf8(tmp_path):
    path = tfckpt.save(tmp_path / "m", {"权重": np.arange(99)})
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(command("show", path, "权重"), env=environment, **PIPES)
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.stdout.startswith(rb"\u6743\u91cd: int64")
    assert b"####" in result.stdout


@posix_only
def test_without_output_streams(model):
    line = shlex.join(command("verify", model))
    assert subprocess.run(["sh", "-c", f"{line} >&- 2>&-"]).returncode == 0


def test_ls_imports_nothing_slow(objects):
    code = "import sys, tfckpt.cli; tfckpt.cli.main(sys.argv[1:]); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code, "ls", objects], text=True).split()
    assert {"dense/kernel", "numpy"} <= set(words)
    assert not {"ml_dtypes", "fsspec", "tqdm"} & set(words)


@posix_only
def test_a_progress_bar_only_on_a_terminal(model, tmp_path):
    ours, theirs = os.openpty()
    environment = os.environ | {"TQDM_NCOLS": "80", "TQDM_NROWS": "24"}
    with subprocess.Popen(
        command("verify", model), stdout=subprocess.PIPE, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError), open(ours, "rb", 0) as terminal:  # how Linux says EOF
            while chunk := terminal.read(1024):
                screen += chunk
        out = process.stdout.read()
    assert b"verifying" in screen
    piped = subprocess.run(command("verify", model), **PIPES)
    assert (piped.returncode, piped.stdout, piped.stderr) == (0, out, b"")


@posix_only
@pytest.mark.parametrize("words", [["ls"], ["ls", "--help"]], ids=str)
def test_a_closed_pipe(model, words):
    reader, writer = os.pipe()
    os.close(reader)
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    result = subprocess.run(
        command(*words, model), stdout=writer, stderr=subprocess.PIPE, env=environment
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


# The process signals itself at its first write to a staged file, so no timing is involved.
SIGNALLED = """
import os, signal, sys
from tfckpt.cli import main
from tfckpt.storage.staging import Output

def write(self, data, real=Output.write):
    Output.write = real
    real(self, data)
    os.kill(os.getpid(), int(sys.argv[1]))

Output.write = write
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
sys.exit(main(sys.argv[2:]))
"""


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("output", ["old.npz", "old", "new.npz"])
def test_an_interrupted_conversion_changes_nothing(model, tmp_path, name, output):
    number = getattr(signal, name)
    folder = tmp_path / "out"
    for name in "old.npz", "old":
        tfckpt.save(folder / name, {"kept": np.ones(3)})
    before = {file: file.read_bytes() for file in folder.iterdir()}
    words = [str(int(number)), "convert", model, folder / output, "--force"]
    result = subprocess.run([sys.executable, "-c", SIGNALLED, *words], **PIPES)
    assert (result.returncode, result.stdout, result.stderr) == (128 + number, b"", b"")
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


@posix_only
def test_a_signal_that_python_drops_still_sets_the_status(model, cli, monkeypatch):
    def run(args):
        with contextlib.suppress(SystemExit):  # as inside a `__del__`
            signal.raise_signal(signal.SIGTERM)
        return 0

    monkeypatch.setattr("tfckpt.cli.ls.run", run)
    assert cli("ls", model).status == 128 + signal.SIGTERM
