"""Imports stand on top and go one way. `make lint` holds the packages to their layers."""

import ast
import graphlib
import subprocess
import sys

import grimp
import pytest
from support.project import REPOSITORY

SOURCE = REPOSITORY / "invary_ci"
HEAVY = {
    *("httpx", "tornado", "trustme", "rich", "vcr", "mcp", "openpyxl", "multiprocessing"),
    *("hypothesis", "hypothesis_jsonschema", "concurrent", "click", "pytest", "dotenv"),
    *("botocore", "jsonschema", "cryptography"),
}


def test_no_module_imports_itself_however_indirectly():
    graph = grimp.build_graph("invary_ci", cache_dir=None)
    modules = graph.modules - {"invary_ci"}  # which names the API for type checkers alone
    imports = {name: graph.find_modules_directly_imported_by(name) for name in modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) >= modules


def test_only_what_loads_a_heavy_library_is_imported_inside_a_function():
    graph = grimp.build_graph("invary_ci", include_external_packages=True, cache_dir=None)
    late = set()
    for path in SOURCE.rglob("*.py"):
        tree = ast.parse(path.read_text("utf-8")) if "worker" not in path.parts else ast.parse("")
        functions = (
            n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)
        )
        for node in (node for function in functions for node in ast.walk(function)):
            if isinstance(node, ast.ImportFrom):
                late.add(node.module)
            elif isinstance(node, ast.Import):
                late.update(alias.name for alias in node.names)

    def is_heavy(name):
        own = name.startswith("invary_ci")
        loaded = (
            graph.find_upstream_modules(name, as_package=True) if own else {name.partition(".")[0]}
        )
        return bool(HEAVY & loaded)

    assert late and [name for name in late if not is_heavy(name)] == []


@pytest.mark.parametrize(
    "entry", ["api", "cli.check", "cli.init", "forges.step", "pytest_plugin.session"]
)
def test_every_way_in_knows_every_check(entry):
    """A check is declared by importing it, and one that is not would pass for a user's own."""
    code = (
        f"import invary_ci.{entry}\n"
        "from invary_ci.checks.check import CHECKS; known = set(CHECKS)\n"
        "import invary_ci.kinds.loader, invary_ci.run.loop; print(*CHECKS.keys() - known)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_the_pytest_plugin_loads_next_to_nothing_until_it_is_asked_for():
    """Every run of pytest loads it, in any project that has Invary installed."""
    code = "import sys, invary_ci.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    own = {name.removeprefix("invary_ci.") for name in loaded if name.startswith("invary_ci.")}
    assert own == {"pytest_plugin", "calls", "calls.modes"}


def test_jsonschema_is_loaded_only_for_a_schema():
    code = "import sys, invary_ci.cli.main, invary_ci.cli.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "jsonschema" not in loaded
