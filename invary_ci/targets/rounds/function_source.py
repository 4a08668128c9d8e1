"""The source of the user's test functions, read without running it."""

import ast
import copy
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from invary_ci.common.files import MAX_DOCUMENT_BYTES, skimmed
from invary_ci.common.records import digest

# By a function's name within its file, such as `TestShop::test_refund`.
Functions = dict[str, ast.FunctionDef | ast.AsyncFunctionDef]


def functions_at(path: Path) -> Functions:
    return functions_in(skimmed(path, MAX_DOCUMENT_BYTES))


def functions_in(source: bytes | str) -> Functions:
    """None are found in code for a newer Python than the one that runs Invary."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return dict(_functions(ast.parse(source), ""))
    return {}


def function_of(test: str) -> tuple[str, str]:
    """A test's file, and its name there without parameters."""
    file, _, name = test.partition("::")
    return file, name.partition("[")[0].partition("~")[0]


def code_digest(functions: Functions, test: str) -> str:
    """Its name, layout and comments do not count."""
    if nameless := copy.copy(functions.get(function_of(test)[1])):
        nameless.name = "test"
        with suppress(RecursionError, ValueError):
            return digest(ast.unparse(nameless), test.partition("::")[2].partition("[")[2])
    return ""


def _functions(
    scope: ast.AST, prefix: str
) -> Iterator[tuple[str, ast.FunctionDef | ast.AsyncFunctionDef]]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node, f"{prefix}{node.name}::")
        elif isinstance(node, ast.stmt):
            yield from _functions(node, prefix)
