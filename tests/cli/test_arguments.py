"""Flags and shell completion."""

import re
import shutil
import subprocess

import pytest

import tfckpt
from tests.helpers.support import ROOT
from tfckpt.cli import grammar
from tfckpt.cli.arguments import parse


def test_short_version(cli):
    assert cli("-V") == (0, f"tfckpt {tfckpt.__version__}\n", "")


@pytest.mark.parametrize("command", ["convert", "freeze"])
@pytest.mark.parametrize("line", ["a b", "a -o b", "-o b a", "a --output=b", "a -f b"])
def test_the_output_is_an_argument_or_a_flag(command, line):
    args = parse([command, *line.split()])
    assert (args.path, args.output) == ("a", "b")


@pytest.mark.parametrize("line", ["convert a", "convert a b -o c"])
def test_the_output_is_given_once(cli, line):
    status, _, err = cli(*line.split())
    assert (status, "give the output once" in err) == (2, True)


@pytest.mark.parametrize("line", ["covnert a b", "ls a --tre", "convert a b --strip"])
def test_a_mistyped_word_is_named(cli, line):
    status, out, err = cli(*line.split())
    assert (status, out) == (2, "") and max(line.split(), key=len) in err


@pytest.mark.parametrize("shell", ["bash", "zsh", "tcsh"])
def test_a_completion_script_has_every_command(cli, shell):
    status, out, err = cli("--print-completion", shell)
    assert (status, err) == (0, "")
    assert all(word in out for word in [*grammar.COMMANDS, "strip-optimizer"])


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("con", "convert"), ("convert --stri", "--strip-optimizer"), ("ls mo", "model.index")],
)
def test_bash_completes(cli, tmp_path, typed, offered):
    bash = shutil.which("bash")
    if not bash or subprocess.run([bash, "-c", "type mapfile"], capture_output=True).returncode:
        pytest.skip("needs bash 4")
    (tmp_path / "model.index").touch()
    script = cli("--print-completion", "bash").out + (
        f"\nCOMP_WORDS=(tfckpt {typed}); COMP_CWORD={len(typed.split())}\n"
        '_shtab_tfckpt; echo "${COMPREPLY[@]}"\n'
    )
    done = subprocess.run([bash], input=script.encode(), cwd=tmp_path, capture_output=True)
    assert done.stdout.decode().split() == [offered]


@pytest.mark.parametrize("command", grammar.COMMANDS)
def test_every_flag_is_in_the_manual(command):
    manual = "".join((ROOT / "docs" / f"{p}.md").read_text("utf-8") for p in ("command", "graphs"))
    arguments = [each for section in grammar.sections(command).values() for each in section]
    flags = {name for each in arguments for name in each.names if name.startswith("-")}
    assert flags <= set(re.findall(r"--?[a-z][a-z-]*", manual))
