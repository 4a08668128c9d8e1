"""The little that Invary knows of a provider's APIs that are no chat, such as embeddings."""

import base64
import re
import struct
from collections.abc import Mapping
from typing import Any

from invary_ci.wire.values import Json, sequence, string

_EMBEDDED = re.compile(rb'"(?:prompt|total)_tokens"\s*:\s*(\d{1,12})')


def embedded_tokens(body: bytes) -> int:
    """Of a reply with embeddings, whose vectors are too long to be parsed for this."""
    found = _EMBEDDED.search(body, max(0, body.rfind(b'"usage"')))
    return int(found[1]) if found else 0


def other_reply(body: Mapping[str, Any], text: str) -> Json:
    """Constructed, with what clients look for in embeddings, counts, transcripts and lists."""
    given = body.get("input") or body.get("texts") or body.get("requests")
    inputs = len([each for each in sequence(given) if not isinstance(each, int)]) or 1
    wanted = body.get("dimensions") or body.get("outputDimensionality")
    size = wanted if isinstance(wanted, int) and 0 < wanted <= 10_000 else 1536
    vector = [size**-0.5] * size
    packed = base64.b64encode(struct.pack(f"<{size}f", *vector)).decode()
    sent = packed if body.get("encoding_format") == "base64" else vector
    listed = [{"object": "embedding", "index": at, "embedding": sent} for at in range(inputs)]
    is_googles = "content" in body or "requests" in body
    one = {"values": vector} if is_googles else vector
    return {
        "id": "constructed",
        "object": "list",
        "model": string(body.get("model")),
        "data": listed,
        "embedding": one,
        "embeddings": [one] * inputs,
        "results": [{"index": 0, "relevance_score": 1, "flagged": False}],
        "models": [],
        "text": text,
        "input_tokens": 1,
        "usage": {"prompt_tokens": 1, "total_tokens": 1},
    }
