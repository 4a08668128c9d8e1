"""Which files of a repository call a model. They are only read, and never run."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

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
