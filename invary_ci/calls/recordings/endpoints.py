"""Which of a recording's calls ask a model for a reply."""

import re
from typing import Any

from invary_ci.wire.values import mapping, sequence

# These take a whole conversation, and no model answers it.
_NO_REPLY = ("/count_tokens", "/input_tokens", "/tokenize", "/estimate-token-count", "/compact")
_OTHER_FORMAT = re.compile(
    r"(?::|%3A)(?:stream)?generateContent$|/converse(?:-stream)?$|/invoke-with-response-stream$",
    re.IGNORECASE,
)


def asks_for_reply(request: dict[str, Any], method: str = "", path: str = "") -> bool:
    if method not in ("", "POST") or path.endswith(_NO_REPLY):
        return False
    if path.endswith("/chat/completions") or is_other_format(path):
        return True
    names_model = "model" in request or "anthropic_version" in request
    if "messages" in request:
        has_roles = any("role" in mapping(each) for each in sequence(request["messages"]))
        return names_model or (has_roles and not path.endswith(("/threads", "/runs")))
    if path.endswith("/responses"):
        return names_model or "input" in request
    return {"input", "tools"} <= request.keys()


def is_other_format(path: str) -> bool:
    """Gemini's and Bedrock's own formats, which Invary does not read."""
    return bool(_OTHER_FORMAT.search(path))
