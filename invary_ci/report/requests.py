"""A request's body as a person reads it: its settings, its tools, and each message."""

from typing import Any

from invary_ci.wire.values import as_text, dig, loads, mapping, sequence, string

_TEXTS = ("system", "instructions", "input", "messages", "tools")


def request_parts(request: str) -> list[tuple[str, str]]:
    """Pairs of a label and a text. A body that is no JSON object is one part."""
    body = loads(request)
    if not isinstance(body, dict):
        return [("body", request)] if request else []
    settings = [f"{key}={as_text(value)}" for key, value in body.items() if key not in _TEXTS]
    parts = [("settings", ", ".join(settings))] if settings else []
    parts += [("tool", as_text(dig(t, "function") or t)) for t in sequence(body.get("tools"))]
    for key in _TEXTS[:-1]:
        value = body.get(key)
        if key in ("input", "messages") and isinstance(value, list):
            parts += map(_message, value)
        elif value is not None:
            parts.append((key, _content(value)))
    return parts


def _message(message: Any) -> tuple[str, str]:
    fields = mapping(message)
    if not (role := string(fields.get("role"))):
        return string(fields.get("type")) or "message", as_text(message)
    texts = [_content(fields["content"])] if fields.get("content") else []
    for call in sequence(fields.get("tool_calls")):
        name, arguments = (as_text(dig(call, "function", key)) for key in ("name", "arguments"))
        texts.append(f"{name}({arguments})")
    return role, "\n".join(texts)


def _content(content: Any) -> str:
    if not isinstance(content, list):
        return as_text(content)
    return "\n".join(string(dig(part, "text")) or as_text(part) for part in content)
