"""A serializer for vcrpy, which gives it the whole requests and exact replies of our cassettes."""

import json
from base64 import b64decode
from typing import Any

from invary_ci.calls.cassette_file import unpack_requests
from invary_ci.common.errors import InvaryError


def deserialize(text: str) -> Any:
    data = json.loads(text.lstrip("\ufeff"))
    unpack_requests(data, "the cassette")
    for response in (call["response"] for call in data["interactions"]):
        if exact := response.get("invary", {}).get("base64"):
            response["body"]["string"] = b64decode(exact)
    return data


def serialize(data: Any) -> str:
    raise InvaryError("only Invary records its cassettes", 'Give vcrpy `record_mode="none"`.')
