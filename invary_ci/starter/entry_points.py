"""The best way into the code that calls a model, as far as its source shows."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from invary_ci.starter.application import INPUT, EntryPoint
from invary_ci.starter.sources import Source
from invary_ci.targets.rounds.function_source import functions_in

_MOST_PARSED, _MOST_NAMED = 300, 8
_MOCKS = re.compile(
    r"\b(?:mock|mocker|Mock|MagicMock|AsyncMock|respx|TestModel)\b|\bpatch\(|patch\.setattr"
)
_MODEL_CALL = re.compile(
    r"\.(?:completions|messages|responses)\.(?:create|parse|stream)$|\ba?completion$"
    r"|\.(?:generate_content|converse)(?:_stream)?$|\.invoke_model$"
    r"|\.a?(?:invoke|stream|chat|complete|query)$|(?<!subprocess)(?<!asyncio)\.run(?:_sync|_stream)?$"
)
_ASIDE = re.compile(r"(?:^|/)(?:examples?|docs?|scripts?|benchmarks?|notebooks?|evals?)/")
_STAND_INS: dict[str, Any] = {"str": INPUT, "": INPUT, "int": 1, "float": 1.0, "bool": False}

Function = ast.FunctionDef | ast.AsyncFunctionDef


def entry_point(
    root: Path, sources: Sequence[Source]
) -> tuple[EntryPoint, list[str], list[str]] | None:
    """With where it was found, and the command that would watch it. `sources` reach a model."""
    python = interpreter_in(root)
    # A test that mocks something most likely mocks the model.
    if tests := sorted(s.name for s in sources if s.is_test and not _MOCKS.search(s.text)):
        command = [python, "-m", "pytest"] if python else ["pytest"]
        command += tests if len(tests) <= _MOST_NAMED else []
        return EntryPoint({"interpreter": python}, {"pytest": tests}), tests, command
    own = [source for source in sources if not source.is_for_tests]
    own.sort(key=lambda source: bool(_ASIDE.search(source.name)))
    for source, function in _callers([each for each in own if each.is_python][:_MOST_PARSED]):
        if (given := _input_for(function)) is not None:
            module = source.name.removesuffix(".py")
            name = f"{module if module.isidentifier() else source.name}:{function.name}"
            return EntryPoint({"python": name, "interpreter": python}, input=given), [name], [name]
    for source in own:
        if re.search(r"stdin|readFileSync\(0", source.text):
            command = [(python or "python") if source.is_python else "node", source.name]
            return EntryPoint({"run": command}), [source.name], command
    return None


def input_for(sources: Sequence[Source], function: str) -> Any:
    """For one that is named as MODULE:FUNCTION or FILE.py:FUNCTION."""
    where, _, name = function.rpartition(":")
    named = (s for s in sources if where in (s.name, *s.import_names))
    inputs = (_input_for(f) for source in named for f in _functions(source) if f.name == name)
    return next(inputs, None) or INPUT


def interpreter_in(root: Path) -> str | None:
    found = (f"{name}/bin/python" for name in (".venv", "venv", "env"))
    return next((name for name in found if (root / name).exists()), None)


def _functions(source: Source) -> list[Function]:
    """Those at the top of the file."""
    return [each for each in functions_in(source.text).values() if not each.col_offset]


def _callers(sources: Sequence[Source]) -> list[tuple[Source, Function]]:
    """The public functions that lead to a model call, the outermost first."""
    found: list[tuple[Source, Function]] = []
    rest = [(source, function) for source in sources for function in _functions(source)]
    called = {f: {call.rpartition(".")[2] for call in _called(f)} for _, f in rest}
    new = [(source, function) for source, function in rest if _calls_a_model(function)]
    while new:
        found, names = [*new, *found], {function.name for _, function in new}
        taken = {function for _, function in new}
        rest = [pair for pair in rest if pair[1] not in taken]
        new = [(source, function) for source, function in rest if called[function] & names]
    inner = {name for _, function in found for name in called[function]}

    def rank(pair: tuple[Source, Function]) -> tuple[bool, ...]:
        # A decorator may have made it a route, a command or a tool, which is not called so.
        source, function = pair
        is_aside = bool(_ASIDE.search(source.name))
        return is_aside, bool(function.decorator_list), function.name in inner

    return sorted((pair for pair in found if not pair[1].name.startswith("_")), key=rank)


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
    if required == positional[:1] and given[required[0].arg] == INPUT:
        return INPUT
    return None if arguments.posonlyargs else given
