"""`$dynamicRef` and `$recursiveRef`, whose targets depend on how a part was reached."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# For each anchor, the part that has it in the outermost resource that was entered.
_in_scope: ContextVar[Mapping[str, Any]] = ContextVar("in_scope")
_RECURSIVE = ""  # draft 2019-09 has one anchor, with no name


class DynamicScope:
    def __init__(self, parts: list[tuple[dict[str, Any], Any]]) -> None:
        """Each part of a schema comes with the root of its resource."""
        by_resource: dict[int, dict[str, Any]] = {}
        self._anchors = {id(part): by_resource.setdefault(id(root), {}) for part, root in parts}
        for part, root in parts:
            if isinstance(name := part.get("$dynamicAnchor"), str):
                self._anchors[id(part)][name] = part
            if part is root and part.get("$recursiveAnchor") is True:
                self._anchors[id(part)][_RECURSIVE] = part

    @contextmanager
    def entering(self, part: Any) -> Iterator[None]:
        token = _in_scope.set({**self._anchors.get(id(part), {}), **_in_scope.get({})})
        try:
            yield
        finally:
            _in_scope.reset(token)

    def target(self, reference: str, written_target: Any) -> Any:
        """A reference is dynamic only if the part that it names has the anchor itself."""
        name = reference.partition("#")[2]
        if self._anchors.get(id(written_target), {}).get(name) is not written_target:
            return written_target
        return _in_scope.get({}).get(name, written_target)
