"""The rules of docs/architecture.md that `lint-imports` cannot state."""

import ast
import importlib
import re
from pathlib import Path

import pytest

import pyg_ctxdiff
from tests import guide

PACKAGE = Path(pyg_ctxdiff.__file__).parent
NAMED_TUPLE = {"_asdict", "_fields", "_replace"}  # Public, in spite of their spelling.
SOURCES = {
    path.relative_to(PACKAGE).with_suffix("").parts: path.read_text(encoding="utf-8")
    for path in PACKAGE.rglob("*.py")
}


def nodes(source, kind):
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, kind)]


def private_attributes(source):
    return {node.attr for node in nodes(source, ast.Attribute) if re.match("_[^_]", node.attr)}


def defined(source):
    stores = (node for node in nodes(source, ast.Attribute) if isinstance(node.ctx, ast.Store))
    names = (node.id for node in nodes(source, ast.Name))
    return {*(n.attr for n in stores), *names, *(n.name for n in nodes(source, ast.FunctionDef))}


def assert_public_imports(source, own=None):
    for node in nodes(source, ast.ImportFrom):
        root, package, *inner = [*node.module.split("."), ""]
        if root == "pyg_ctxdiff" and package not in (own, "exceptions") and package[:1] != "_":
            assert not any(inner)
            exported = importlib.import_module(node.module).__all__
            assert {alias.name for alias in node.names} <= set(exported)


def test_only_graph_and_ops_read_a_graphs_private_fields():
    readers = {
        path[0]
        for path, source in SOURCES.items()
        if private_attributes(source) & {"_csr", "_simple", "_derived"}
    }
    assert readers == {"graph", "ops"}


@pytest.mark.parametrize("package", ["estimator", "inspection", "distributed"])
def test_the_outer_packages_use_public_names(package):
    """Beside those, they share only the argument checks and other plumbing at the top level."""
    sources = [source for path, source in SOURCES.items() if path[0] == package]
    own = set().union(*map(defined, sources), NAMED_TUPLE)
    for source in sources:
        assert_public_imports(source, package)
        assert private_attributes(source) <= own


def test_other_libraries_private_names_are_in_one_module():
    others = [source for path, source in SOURCES.items() if path != ("_foreign",)]
    own = set().union(*map(defined, others), NAMED_TUPLE)
    assert set().union(*map(private_attributes, others)) <= own
    assert not any(re.search(r"ctypes|_nrt|numba\.core|_slice_dict", source) for source in others)


def test_the_guides_layer_is_short_and_public():
    assert len(guide.LAYER.splitlines()) < 25
    assert not private_attributes(guide.LAYER)
    assert_public_imports(guide.LAYER)
