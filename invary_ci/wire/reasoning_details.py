"""OpenRouter streams a block of reasoning in fragments, and its signature covers the whole."""

from typing import Any

from invary_ci.wire.values import joined, mapping, string

_TEXT_KEYS = {"reasoning.text": "text", "reasoning.summary": "summary"}


def merged(fragments: list[Any]) -> list[Any]:
    """Neighbours of one type and index are one block. An encrypted block comes whole."""
    runs: list[list[Any]] = []
    for fragment in fragments:
        if runs and _block(fragment) and _block(fragment) == _block(runs[-1][-1]):
            runs[-1].append(fragment)
        else:
            runs.append([fragment])
    return [run[0] if len(run) == 1 else _whole(run) for run in runs]


def _block(fragment: Any) -> tuple[str, int] | None:
    kind, index = string(mapping(fragment).get("type")), mapping(fragment).get("index")
    return (kind, index) if kind in _TEXT_KEYS and isinstance(index, int) else None


def _whole(run: list[dict[str, Any]]) -> dict[str, Any]:
    key = _TEXT_KEYS[run[0]["type"]]
    block = run[0] | {k: v for fragment in run for k, v in fragment.items() if v not in (None, "")}
    return block | {key: joined([string(fragment.get(key)) for fragment in run])}
