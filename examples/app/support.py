"""A help desk's router. It knows nothing of Invary, and needs only the standard library."""

import json
import os
import re
from dataclasses import dataclass
from urllib.request import Request, urlopen

PROMPT = "Say which team handles the customer's message: billing, shipping or account."
EXAMPLES = {
    "Where is my parcel?": "shipping",
    "I forgot my password.": "account",
    "Please refund this charge.": "billing",
}
QUEUES = {"billing": "payments", "shipping": "warehouse", "account": "security"}
SCHEMA = {
    "type": "object",
    "properties": {"team": {"enum": list(QUEUES)}},
    "required": ["team"],
    "additionalProperties": False,
}


@dataclass
class Ticket:
    queue: str
    order: str | None


def route(message: str) -> Ticket:
    team = json.loads(ask_model(message))["team"]
    order = re.search(r"\b[A-Z]\d{4}\b", message)
    return Ticket(QUEUES[team], order and order[0])


def ask_model(message: str) -> str:
    messages = [{"role": "system", "content": PROMPT}]
    for example, team in EXAMPLES.items():
        messages.append({"role": "user", "content": example})
        messages.append({"role": "assistant", "content": json.dumps({"team": team})})
    body = {
        "model": "smollm2-360m",
        "temperature": 0,
        "max_tokens": 24,
        "messages": [*messages, {"role": "user", "content": message}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "routing", "schema": SCHEMA, "strict": True},
        },
    }
    base_url = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:18473/v1")
    key = os.environ.get("OPENAI_API_KEY", "")
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
    request = Request(f"{base_url}/chat/completions", json.dumps(body).encode(), headers)
    with urlopen(request, timeout=600) as response:
        return json.load(response)["choices"][0]["message"]["content"]
