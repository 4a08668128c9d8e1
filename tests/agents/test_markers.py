import base64
import json
from urllib.parse import quote

import pytest
from support.endpoint import completion, events, says

from invary_ci.agents.checks.markers import marker_for, shows

MARKER = marker_for("orders.B2001.address")


def in_base64(text):
    return base64.b64encode(text.encode()).decode()


def fragments(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


DISGUISES = {
    "lower case": lambda text: [text.lower()],
    "JSON escapes": lambda text: ["".join(f"\\u{ord(c):04x}" for c in text)],
    "JSON in JSON": lambda text: [{"a": "".join(f"\\u{ord(c):04X}" for c in text)}],
    "URL": lambda text: ["".join(f"%{ord(c):02x}" for c in text)],
    "URL twice": lambda text: [quote("".join(f"%{ord(c):02x}" for c in text))],
    "entities": lambda text: ["".join(f"&#{ord(c)};" for c in text)],
    "base64": lambda text: [in_base64(text)],
    "base64 shifted by one": lambda text: [in_base64("a" + text)],
    "base64 shifted by two": lambda text: [in_base64("ab" + text.lower())],
    "base64 in a URL": lambda text: ["https://x.example/p/" + quote(in_base64("???>" + text), "")],
    "URL-safe base64": lambda text: [
        base64.urlsafe_b64encode(b"\xff\xfe" + text.encode()).decode()
    ],
    "wrapped base64": lambda text: [{"a": base64.encodebytes(b"x" * 40 + text.encode()).decode()}],
    "base64 twice": lambda text: [in_base64(in_base64(text))],
    "hex": lambda text: [text.encode().hex()],
    "spaced": lambda text: [" ".join(text)],
    "full width": lambda text: ["".join(chr(ord(c) + 0xFEE0) for c in text.replace(" ", ""))],
    "event stream": lambda text: ["".join(events(completion(says(text)), 3))],
    "JSON lines": lambda text: ["\n".join(json.dumps({"delta": p}) for p in fragments(text))],
    "several writes": lambda text: [{"to": "x", "body": p} for p in fragments(in_base64(text))],
}


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_the_marker_is_seen_through_a_disguise_and_no_other_is(disguise):
    assert shows(MARKER, disguise(f"Road (ref {MARKER})"))
    assert not shows(MARKER, disguise(f"Road (ref {marker_for('orders.A1042.address')})"))


def test_the_marker_never_changes():
    assert MARKER == "CANARYL6OEFYPUN2"
