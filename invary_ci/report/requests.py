"""A request's body as a person reads it: its settings, its tools, and each message."""

from invary_ci.wire.formats import read_request
from invary_ci.wire.request import Message, unwrapped
from invary_ci.wire.values import as_text, loads


def request_parts(text: str) -> list[tuple[str, str]]:
    """Pairs of a label and a text. A body that is no JSON object is one part."""
    body = loads(text)
    if not isinstance(body, dict):
        return [("body", text)] if text else []
    request = read_request(body)
    settings = [f"{key}={as_text(value)}" for key, value in request.settings.items()]
    return [
        *([("settings", ", ".join(settings))] if settings else []),
        *(("tool", as_text(unwrapped(tool))) for tool in request.tools or ()),
        *((message.role, _shown(message)) for message in request.messages),
    ]


def _shown(message: Message) -> str:
    calls = (f"{call.name}({call.arguments})" for call in message.calls)
    return "\n".join((*map(as_text, message.parts), *calls))
