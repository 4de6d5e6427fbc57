"""The docs' examples run and give the output shown, and the docs cover the public surface."""

import doctest
import inspect
import re
import shlex
import shutil

import pytest

import tfckpt
from tests.helpers.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(pycon|console)\n(.*?)^```$", re.M | re.S)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(read(p))], ids=lambda p: p.name
)
def test_examples(page, checkout, cli):
    names = {}
    for kind, example in EXAMPLE.findall(read(page)):
        if kind == "pycon":
            test = doctest.DocTestParser().get_doctest(example, names, page.name, None, None)
            failures = []
            doctest.DocTestRunner(optionflags=LOOSELY).run(
                test, out=failures.append, clear_globs=False
            )
            assert not failures, "".join(failures)
            names = test.globs
            continue
        for command, shown in re.findall(r"^\$ tfckpt (.*)\n((?:(?!\$ ).*\n)*)", example, re.M):
            result = cli(*shlex.split(command))
            printed = result.out.replace("\\", "/")
            assert doctest.OutputChecker().check_output(shown, printed, LOOSELY), result


def test_readme_converts_the_sample(checkout, cli):
    [command] = re.findall(r"^pip install \. && tfckpt (.*)", read(PAGES[0]), re.M)
    assert cli(*shlex.split(command)).status == 0


def test_ci_runs_the_readme_test_command():
    [command] = re.findall(r"^.*nox -s tests$", read(PAGES[0]), re.M)
    assert command in read(ROOT / ".ci" / "run").splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", tfckpt.__all__)
def test_public_names_are_documented(name):
    value, reference = getattr(tfckpt, name), read(ROOT / "docs" / "api.md")
    members = vars(value) if inspect.isclass(value) else {}
    public = {key: member for key, member in members.items() if not key.startswith("_")}
    public.pop("get", None)  # Mapping's
    for key, member in (public | {name: value}).items():
        assert member.__doc__, key
        assert re.search(rf"[`.]{key}\b", reference), key


@pytest.mark.parametrize(
    "command", ["ls", "show", "verify", "convert", "diff", "average", "history"]
)
def test_flags_are_documented(command, cli):
    flags = set(re.findall(r"--[a-z-]+", cli(command, "--help").out)) - {"--output"}
    assert {flag for flag in flags if flag not in read(ROOT / "docs" / "command.md")} == set()
