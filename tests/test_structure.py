"""Rules of docs/architecture.md that import-linter cannot state."""

import ast
import graphlib

import grimp

from launch import ROOT


def test_no_files_import_each_other_in_a_circle():
    graph = grimp.build_graph("vmc", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) == len(imports)


def test_only_the_policy_fills_in_defaults():
    filling = {
        path.relative_to(ROOT / "vmc").parts[0]
        for path in (ROOT / "vmc").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "filled"
        # A table is filled by its keys. The kernels fill arrays.
        if not node.args
    }
    assert filling == {"policy"}
