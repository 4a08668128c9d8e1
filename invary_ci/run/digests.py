"""The digests by which a baseline knows a request, and a recording's replies."""

import hashlib
from collections.abc import Iterable

from invary_ci.calls.cassette import Interaction
from invary_ci.calls.recorder import headers_digest
from invary_ci.common.names import matched_url
from invary_ci.common.records import digest
from invary_ci.project.providers import Provider


def request_digest(provider: Provider, request: bytes) -> str:
    body = hashlib.sha256(request).hexdigest()
    return digest(matched_url(provider.url), headers_digest(provider), body)


def replies_digest(calls: Iterable[tuple[int, Interaction]]) -> str:
    """Each comes with the number of the sample that had it."""
    bodies = {(sample, each.slot.turn, each.body) for sample, each in calls}
    replies = sorted((sample, turn, hashlib.sha256(body).digest()) for sample, turn, body in bodies)
    return hashlib.sha256(b"".join(b"%d %d %s" % each for each in replies)).hexdigest()[:12]
