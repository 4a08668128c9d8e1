"""A repository's source files, and which of them reach a model. They are read, and never run."""

import os
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from invary_ci.common.files import folders_of, skimmed_text
from invary_ci.wire.values import Json, loads, mapping, string

_LARGEST_BYTES = 500_000
_BUILT = ("build", "dist", "vendor")  # no suite should start a copy
_NODE_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")
_TEST = re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test)\.py$")
_FOR_TESTS = re.compile(
    r"(?:^|/)(?:(?:\w+_)?tests?|specs?|e2e|__(?:mock|test)s__|conftest)(?:/|\.\w+$)"
    r"|\.(?:test|spec)\.\w+$"
)
_SDK = re.compile(
    r"(?:openai|anthropic|litellm|instructor|langgraph|langchain\w*|pydantic_ai|llama_index|dspy"
    r"|zhipuai|zai|ollama|groq|mistralai|cohere|vertexai|google\.gen(?:erative)?ai)(?:\.|$)"
    r"|agents\.Runner$"
)
_NODE_SDK = re.compile(
    r"(?:openai|ai|ollama|langchain|llamaindex|groq-sdk|@ai-sdk|@langchain|@anthropic-ai|@openai"
    r"|@mistralai|@google/gen(?:erative-)?ai|@aws-sdk/client-bedrock-runtime)(?:/|$)"
)
_PLAIN_HTTP = (
    *("/chat/completions", "/v1/messages", "/v1/responses", "generativelanguage.googleapis.com"),
    *("bedrock-runtime", ":11434"),
)
# Each begins with fixed text, which is searched for many times faster than a pattern is.
_FROM = re.compile(r"from(?<!\Sfrom) +(\.*)([\w.]*) +import +(\([^)]*|[\w, ]+)")
_IMPORT = re.compile(r"import(?<!\Simport) +([\w., ]+)")
_NODE_IMPORTS = [
    re.compile(rf"""{word}\s*\(?\s*["']([^"'\s]+)["']""") for word in ("from", "require", "import")
]
_VARIABLES = [
    re.compile(r"""environ(?:\[|\.get\()\s*["'](\w+)["']"""),
    re.compile(r"""getenv\(\s*["'](\w+)["']"""),
    re.compile(r"""process\.env(?:\??\.|\[["'])(\w+)"""),
]
_DEPENDENCIES = ("dependencies", "devDependencies")
_QUOTED_KEY = re.compile(r"""["']([A-Z][A-Z\d_]*_API_KEY)["']""")
_UNPACKED = re.compile(r"\{([^{}]{1,500})\}\s*=\s*process\.env\b")
_SETTINGS = re.compile(r"\(BaseSettings\):\n((?:[ \t].*\n|\n)+)")  # pydantic's
_LOCAL_URL = re.compile(r"://(?:localhost|127\.0\.0\.1):(\d{2,5})\b")


class Source(Struct, frozen=True):
    """It keeps no text, since a repository may have many thousand."""

    root: Path
    name: str  # from the root
    imports: tuple[str, ...]  # Python's, with the names of what is taken from a module
    calls_a_model: bool
    variables: tuple[str, ...]  # that it reads
    local_ports: tuple[str, ...]  # of the URLs on loopback that it spells out

    @property
    def text(self) -> str:
        return skimmed_text(self.root / self.name, _LARGEST_BYTES)

    @property
    def is_python(self) -> bool:
        return self.name.endswith(".py")

    @property
    def is_test(self) -> bool:
        """Of pytest's."""
        return bool(_TEST.search(self.name))

    @property
    def is_for_tests(self) -> bool:
        return self.is_test or bool(_FOR_TESTS.search(self.name))

    @property
    def import_names(self) -> list[str]:
        """Any folder above it may be on the import path, as src/ often is."""
        parts = self.name.removesuffix(".py").removesuffix("/__init__").split("/")
        return [".".join(parts[start:]) for start in range(len(parts)) if self.is_python]


def read_sources(root: Path) -> list[Source]:
    found = []
    for parent, files in folders_of(root, but=_BUILT):
        folder = Path(parent).relative_to(root).as_posix()
        for file in files:
            name = f"{folder}/{file}".removeprefix("./")
            if file.endswith((".py", *_NODE_SUFFIXES)) and name.isprintable():
                text = skimmed_text(os.path.join(parent, file), _LARGEST_BYTES)
                found.append(_source(root, name, text))
    return found


def manifest_in(folder: Path) -> Json:
    return mapping(loads(skimmed_text(folder / "package.json")))


def keys_of_node_sdks(root: Path) -> set[str]:
    """The variables that the project's model SDKs read by themselves, as their own code says."""
    listed = [name for key in _DEPENDENCIES for name in mapping(manifest_in(root).get(key))]
    found = set()
    for name in filter(_NODE_SDK.match, listed):
        for folder in (each / "node_modules" / name for each in (root, *root.parents)):
            main = string(manifest_in(folder).get("main")) or "dist/index.js"
            found.update(_QUOTED_KEY.findall(skimmed_text(folder / main, _LARGEST_BYTES)))
    return found


def reaching_a_model(sources: Sequence[Source]) -> list[Source]:
    """Those that call a model, or import one that does, or are tests below such a conftest.py."""
    importers = _by_name(sources, lambda source: source.imports)
    tests = [source for source in sources if source.is_test]

    def users(source: Source) -> Iterator[Source]:
        for name in source.import_names:
            yield from importers.pop(name, ())
        if posixpath.basename(source.name) == "conftest.py":
            folder = source.name.removesuffix("conftest.py")
            yield from (test for test in tests if test.name.startswith(folder))

    return _spread((source for source in sources if source.calls_a_model), users)


def with_imported(first: Iterable[Source], sources: Sequence[Source]) -> list[Source]:
    modules = _by_name(sources, lambda source: source.import_names)
    return _spread(first, lambda source: (s for n in source.imports for s in modules.pop(n, ())))


def _spread(first: Iterable[Source], to: Callable[[Source], Iterable[Source]]) -> list[Source]:
    found: dict[str, Source] = {}
    new = list(first)
    while new:
        found |= {source.name: source for source in new}
        new = list(
            {s.name: s for source in new for s in to(source) if s.name not in found}.values()
        )
    return list(found.values())


def _by_name(
    sources: Iterable[Source], names: Callable[[Source], Iterable[str]]
) -> dict[str, list[Source]]:
    index = defaultdict(list)
    for source in sources:
        for name in names(source):
            index[name].append(source)
    return index


def _source(root: Path, name: str, text: str) -> Source:
    if name.endswith(".py"):
        imports = set(_python_imports(name, text))
        has_sdk = any(map(_SDK.match, imports))
    else:
        written = (each for pattern in _NODE_IMPORTS for each in pattern.findall(text))
        imports, has_sdk = set(), any(map(_NODE_SDK.match, written))
    calls = has_sdk or any(each in text for each in _PLAIN_HTTP)
    variables, ports = tuple(_variables(text)), tuple(_LOCAL_URL.findall(text))
    return Source(root, name, tuple(map(sys.intern, imports)), calls, variables, ports)


def _python_imports(name: str, text: str) -> Iterator[str]:
    for dots, module, taken in _FROM.findall(text):
        above = name.split("/")[: -len(dots)] if dots else []
        base = ".".join(filter(None, [*above, module]))
        yield base
        yield from (f"{base}.{each}".lstrip(".") for each in _first_words(taken))
    for found in _IMPORT.finditer(text):
        if not text[text.rfind("\n", 0, found.start()) + 1 : found.start()].strip():
            yield from _first_words(found[1])


@lru_cache(maxsize=4096)  # the same imports stand in many files
def _first_words(listed: str) -> tuple[str, ...]:
    return tuple(re.findall(r"(?:^|[,(\n])\s*([\w.]+)", listed))


def _variables(text: str) -> Iterator[str]:
    for pattern in _VARIABLES if "env" in text else ():
        yield from pattern.findall(text)
    for listed in _UNPACKED.findall(text) if "= process.env" in text else ():
        yield from _first_words(listed)
    for body in _SETTINGS.findall(text):
        prefix = "".join(re.findall(r"""env_prefix["']?\s*[=:]\s*["'](\w+)""", body)[:1])
        yield from ((prefix + field).upper() for field in re.findall(r"(?m)^\s+(\w+):", body))
        yield from re.findall(r"""(?:alias|env)=["'](\w+)""", body)
