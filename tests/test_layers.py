"""No import circle, inside a package or between packages. `nox -s lint` checks the layers."""

import ast
import graphlib

import pytest

from tests.helpers.support import ROOT


def imports(package):
    """What each module imports, in functions and for annotations too."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in package.rglob("*.py")
    }
    graph = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in files else node.module for name in names}
    return graph


def test_there_is_no_circle():
    order = list(graphlib.TopologicalSorter(imports(ROOT / "tfckpt")).static_order())
    assert order.index("tfckpt.lazy.context") < order.index("tfckpt.checkpoint")


def test_a_circle_through_an_annotation_is_found(tmp_path):
    (package := tmp_path / "p").mkdir()
    (package / "a.py").write_text("from p import b")
    (package / "b.py").write_text("if TYPE_CHECKING:\n    from p.a import A")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports(package)).prepare()
