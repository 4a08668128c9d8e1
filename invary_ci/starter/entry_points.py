"""The best way into a repository's model calls: its tests, a function, or a script."""

import ast
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from invary_ci.starter.scanning import Source

_MOCKS = re.compile(
    r"\b(?:mock|mocker|Mock|MagicMock|AsyncMock|respx|vcr|TestModel)\b|\bpatch\(|patch\.setattr"
)
_MODEL_CALL = re.compile(
    r"\.(?:completions|messages|responses)\.(?:create|parse|stream)$|\ba?completion$"
    r"|\.a?(?:invoke|stream|chat|complete|query)$|(?<!subprocess)(?<!asyncio)\.run(?:_sync|_stream)?$"
)
_STAND_INS: dict[str, Any] = {"str": "Hello", "": "Hello", "int": 1, "float": 1.0, "bool": False}

Function = ast.FunctionDef | ast.AsyncFunctionDef


class EntryPoint(Struct, frozen=True):
    """It has `tests`, or else `app` and an `input`."""

    tests: tuple[str, ...] = ()
    app: dict[str, Any] = {}
    input: Any = None


def entry_point(sources: Sequence[Source]) -> EntryPoint | None:
    """A test that mocks something most likely mocks the model."""
    if tests := sorted(s.name for s in sources if s.is_test and not _MOCKS.search(s.text)):
        return EntryPoint(tests=tuple(tests))
    own = [s for s in sources if not s.is_test and not s.name.endswith("conftest.py")]
    for source, function in _callers(own):
        if (given := _input_for(function)) is not None:
            is_module = all(part.isidentifier() for part in source.module.split("."))
            where = source.module if is_module and "/" not in source.name else source.name
            return EntryPoint(app={"python": f"{where}:{function.name}"}, input=given)
    for source in own:
        if re.search(r"stdin|readFileSync\(0", source.text):
            program = "python" if source.is_python else "node"
            return EntryPoint(app={"run": [program, source.name]}, input="Hello")
    return None


def _callers(sources: Sequence[Source]) -> list[tuple[Source, Function]]:
    """The public functions that lead to a model call, the outermost first."""
    found: list[tuple[Source, Function]] = []
    rest = [(s, node) for s in sources for node in s.tree.body if isinstance(node, Function)]
    new = [(source, node) for source, node in rest if _calls_a_model(node)]
    while new:
        found, names = [*new, *found], {node.name for _, node in new}
        rest = [pair for pair in rest if pair not in new]
        new = [(s, f) for s, f in rest if any(c.rpartition(".")[2] in names for c in _called(f))]
    inner = {call.rpartition(".")[2] for _, function in found for call in _called(function)}
    public = (pair for pair in found if not pair[1].name.startswith("_"))
    # A decorator may have made it a route, a command or a tool, which is not called so.
    return sorted(public, key=lambda pair: (bool(pair[1].decorator_list), pair[1].name in inner))


def _calls_a_model(function: Function) -> bool:
    texts = (node.value for node in ast.walk(function) if isinstance(node, ast.Constant))
    is_plain_http = any(str(t).endswith(("/chat/completions", "/v1/messages")) for t in texts)
    return is_plain_http or any(map(_MODEL_CALL.search, _called(function)))


def _called(function: Function) -> list[str]:
    return [ast.unparse(node.func) for node in ast.walk(function) if isinstance(node, ast.Call)]


def _input_for(function: Function) -> Any:
    """None unless all that it requires can be made up."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    required = positional[: len(positional) - len(arguments.defaults)]
    by_keyword = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    required += [argument for argument, default in by_keyword if default is None]
    types = {a.arg: ast.unparse(a.annotation) if a.annotation else "" for a in required}
    if not required or any(name not in _STAND_INS for name in types.values()):
        return None
    given = {name: _STAND_INS[kind] for name, kind in types.items()}
    if required == positional[:1] and given[required[0].arg] == "Hello":
        return "Hello"
    return None if arguments.posonlyargs else given
