"""The docs' examples run and give the output shown, and the docs cover the public surface."""

import dataclasses
import doctest
import inspect
import os
import re
import shlex
import shutil

import pytest

import tfckpt
import tfckpt.keras
import tfckpt.torch
from tests.helpers.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(pycon|console)\n(.*?)^```$", re.M | re.S)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
# These examples show a difference or damage, so they exit with 1. All others must exit with 0.
FIND_SOMETHING = {
    "diff examples/sample/model.ckpt-200 examples/sample --include classifier/kernel",
    "diff final.npz three-classes.ckpt",
    "verify diverged.ckpt --finite",
    "convert cut.ckpt rescued.npz --skip-damaged",
}


class Checker(doctest.OutputChecker):
    def check_output(self, want, got, flags):
        """Windows writes paths with backslashes, and `repr` doubles them."""
        spellings = got, re.sub(r"\\+", "/", got) if os.name == "nt" else got
        return any(super(Checker, self).check_output(want, each, flags) for each in spellings)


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
            doctest.DocTestRunner(Checker(), optionflags=LOOSELY).run(
                test, out=failures.append, clear_globs=False
            )
            assert not failures, "".join(failures)
            names = test.globs
            continue
        for command, shown in re.findall(r"^\$ tfckpt (.*)\n((?:(?!\$ ).*\n)*)", example, re.M):
            result = cli(*shlex.split(command))
            assert Checker().check_output(shown, result.out, LOOSELY), result
            assert result.status == (1 if command in FIND_SOMETHING else 0), (command, result)


def test_readme_converts_the_sample(checkout, cli):
    [command] = re.findall(r"install .*\. && \.venv/bin/tfckpt (.*)", read(PAGES[0]), re.M)
    assert cli(*shlex.split(command)).status == 0


def test_ci_runs_the_readme_test_command():
    [command] = re.findall(r"^python3 .*nox -s tests$", read(PAGES[0]), re.M)
    assert command in read(ROOT / ".ci" / "run").splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def public_names():
    """Every public function, class and method, by its heading in the API page."""
    found = {name: getattr(tfckpt, name) for name in tfckpt.__all__}
    for name, value in list(found.items()):
        members = own_members(value) if inspect.isclass(value) else {}
        found |= {f"{name}.{key}": m for key, m in members.items() if inspect.isfunction(m)}
    for module in tfckpt.keras, tfckpt.torch:
        prefix = module.__name__.removeprefix("tfckpt.")
        found |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    return found


def own_members(cls):
    return {k: v for k, v in vars(cls).items() if not k.startswith("_") and k != "get"}  # Mapping's


def api_entries():
    page = read(ROOT / "docs" / "api.md")
    return dict(re.findall(r"^### `([\w.]+)`\n(.*?)(?=^##|\Z)", page, re.M | re.S))


def plain_signature(value):
    """As the page writes it: with double quotes, and without `self` and annotations."""
    parameters = inspect.signature(value).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(plain)).replace("'", '"')


PUBLIC = public_names()
CLASSES = [name for name, value in PUBLIC.items() if inspect.isclass(value)]
# Users get the other classes from a function, and never call them.
CALLED = [name for name in PUBLIC if name not in CLASSES or name == "Saver"]


def test_api_page_has_one_entry_for_each_public_name():
    assert sorted(api_entries()) == sorted(PUBLIC)


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names_have_a_docstring_and_an_example(name):
    assert PUBLIC[name].__doc__
    # The examples that need a framework are on its own page, which its nox session runs.
    pages = {"keras.load_weights": "](keras.md", "torch.load": "](porting.md"}
    pages["keras.load_model"] = "](keras.md"
    assert pages.get(name, "```pycon\n>>> ") in api_entries()[name]


@pytest.mark.parametrize("name", CALLED)
def test_signatures_shown_are_the_real_ones(name):
    [shown] = re.findall(r"^```text\n(.*?)^```$", api_entries()[name], re.M | re.S)
    called = f"tfckpt.{name}".replace("tfckpt.Checkpoint.", "ckpt.")
    called = called.replace("tfckpt.Saver.", "saver.").replace("tfckpt.Diff.", "diff.")
    assert " ".join(shown.split()) == called + plain_signature(PUBLIC[name])


@pytest.mark.parametrize("name", CLASSES)
def test_attributes_are_documented(name):
    cls, entry = PUBLIC[name], api_entries()[name]
    attributes = {key: m for key, m in own_members(cls).items() if not inspect.isfunction(m)}
    assert [key for key, member in attributes.items() if not member.__doc__] == []
    fields = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    fields = [name for name in fields if not name.startswith("_")]
    assert [key for key in [*attributes, *fields] if f"`{key}`" not in entry] == []
