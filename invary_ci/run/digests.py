"""The digests by which a baseline knows a request, and a recording's replies."""

import hashlib
from collections.abc import Iterable

from invary_ci.calls.cassette import Interaction
from invary_ci.calls.recorder import headers_digest
from invary_ci.common.names import matched_url
from invary_ci.common.records import digest
from invary_ci.gate.baseline import Batch
from invary_ci.project.providers import Provider


def request_digest(provider: Provider, request: bytes) -> str:
    body = hashlib.sha256(request).hexdigest()
    return digest(matched_url(provider.url), headers_digest(provider), body)


def replies_digest(calls: Iterable[tuple[int, Interaction]]) -> str:
    """Each comes with the number of the sample that had it."""
    bodies = {(sample, each.slot.turn, each.body) for sample, each in calls}
    replies = sorted((sample, turn, hashlib.sha256(body).digest()) for sample, turn, body in bodies)
    return hashlib.sha256(b"".join(b"%d %d %s" % each for each in replies)).hexdigest()[:12]


def digest_of_first(samples: int, calls: Iterable[Interaction]) -> str:
    """Of one result's recorded calls. It is empty where those samples have none."""
    first = [(each.slot.sample, each) for each in calls if each.slot.sample < samples]
    return replies_digest(first) if first else ""


def is_recording_of(batch: Batch, calls: Iterable[Interaction]) -> bool:
    return bool(batch.replies) and batch.replies == digest_of_first(batch.covered, calls)
