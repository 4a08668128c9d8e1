"""Knowing again what a baseline was accepted with: its replies, and its request."""

import hashlib
from collections.abc import Iterable, Sequence

from invary_ci.base.records import digest
from invary_ci.base.urls import matched_url
from invary_ci.calls.cassette import FormerRequest
from invary_ci.calls.recorder import headers_digest
from invary_ci.gate.baseline import Entry
from invary_ci.run.calls import Calls, reply_digest
from invary_ci.run.job import Job
from invary_ci.suite.providers import Provider


def request_digest(provider: Provider, request: bytes) -> str:
    body = hashlib.sha256(request).hexdigest()
    return digest(matched_url(provider.url), headers_digest(provider), body)


def replies_digest(job: Job, names: Sequence[str], taken: Iterable[Calls]) -> str:
    """Recorded replies count whether or not they were asked for, since an agent may stop early."""
    whole = hashlib.sha256()
    for calls in taken:
        recorded = (each for name in names for each in job.recorder.calls_of(name, calls.number))
        for turn, body in sorted({*calls.digests, *map(reply_digest, recorded)}):
            whole.update(b"%d %d %s" % (calls.number, turn, body))
    return whole.hexdigest()[:12]


def recognised(job: Job, entry: Entry, names: Sequence[str], taken: Sequence[Calls]) -> int:
    """How many of the first samples have the very replies that the entry was made from."""
    count = entry.recorded.taken or entry.recorded.samples
    first = taken[:count]
    is_known = len(first) == count and entry.recorded.replies == replies_digest(job, names, first)
    return count if is_known else 0


def former_request(job: Job, entry: Entry, request: bytes) -> FormerRequest | None:
    """The request that the entry was accepted with, if that was another and is still at hand.

    It is never sent to another endpoint, or with other headers, than it was accepted with.
    """
    provider = job.provider
    if entry.request == request_digest(provider, request):
        return None
    kept = job.earlier.former_requests.get(entry.variant)
    own = (each for each in job.earlier.interactions if each.slot.variant == entry.variant)
    bodies = [kept.body.encode(errors="replace")] if kept else []
    for body in dict.fromkeys([*bodies, *(each.request for each in own if not each.slot.turn)]):
        if request_digest(provider, body) == entry.request:
            return FormerRequest(entry.request, body.decode(errors="replace"))
    return None
