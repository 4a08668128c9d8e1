"""Which files of a repository call a model, and the best way in. They are read, and never run."""

import ast
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import Struct

_MOST_FILES, _LARGEST_BYTES = 5000, 500_000
_NOT_THE_PROJECTS = {"node_modules", "site-packages", "build", "dist", "vendor", "__pycache__"}
_SDK = re.compile(
    r"(?:openai|anthropic|litellm|instructor|langgraph|langchain\w*|pydantic_ai|llama_index|dspy"
    r"|zhipuai|zai)(?:\.|$)|agents\.Runner$"
)
_NODE_SDK = re.compile(r"""["'](?:openai|@anthropic-ai/sdk|@ai-sdk/[\w-]+|@langchain/\w+)["']""")
_PLAIN_HTTP = re.compile(r"""/(?:chat/completions|v1/messages)["'`]""")


class Source(Struct, dict=True):
    name: str  # from the project's root
    text: str

    @property
    def is_python(self) -> bool:
        return self.name.endswith(".py")

    @property
    def is_test(self) -> bool:
        return bool(re.fullmatch(r"test_.*\.py|.*_test\.py", PurePosixPath(self.name).name))

    @cached_property
    def tree(self) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text if self.is_python else "")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.Module([], [])

    @cached_property
    def module(self) -> str:
        return self.name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")

    @cached_property
    def imports(self) -> set[str]:
        """Dotted names, with those of what is taken from a module."""
        found: set[str] = set()
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                above = self.name.split("/")[: -node.level] if node.level else []
                base = ".".join(filter(None, [*above, node.module]))
                found |= {base, *(f"{base}.{alias.name}".lstrip(".") for alias in node.names)}
        return found

    @property
    def calls_a_model(self) -> bool:
        if _PLAIN_HTTP.search(self.text):
            return True
        if not self.is_python:
            return bool(_NODE_SDK.search(self.text))
        return any(_SDK.match(name) for name in self.imports)

    @cached_property
    def import_names(self) -> set[str]:
        """Any folder above it may be on the import path, as src/ often is."""
        parts = self.module.split(".")
        return {".".join(parts[start:]) for start in range(len(parts))} if self.is_python else set()


def model_sources(root: Path) -> list[Source]:
    """Those that call a model, or import one that does, or are tests below such a conftest.py."""
    rest, found = list(_sources(root)), list[Source]()
    new = [source for source in rest if source.calls_a_model]
    while new:
        found += new
        names = {name for source in new for name in source.import_names}
        conftests = (s.name for s in new if PurePosixPath(s.name).name == "conftest.py")
        folders = tuple(name.removesuffix("conftest.py") for name in conftests)
        taken = {source.name for source in new}
        rest = [source for source in rest if source.name not in taken]
        new = [s for s in rest if s.imports & names or (s.is_test and s.name.startswith(folders))]
    return found


def _sources(root: Path) -> Iterator[Source]:
    count = 0
    for parent, folders, files in os.walk(root):
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in _NOT_THE_PROJECTS)
        for path in (Path(parent, name) for name in sorted(files)):
            if path.suffix not in (".py", ".js", ".mjs", ".cjs") or not path.is_file():
                continue
            if (count := count + 1) > _MOST_FILES:
                return
            try:
                name = path.relative_to(root).as_posix()
                if name.isprintable() and path.stat().st_size <= _LARGEST_BYTES:
                    yield Source(name, path.read_text("utf-8-sig", "replace"))
            except OSError:
                continue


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
