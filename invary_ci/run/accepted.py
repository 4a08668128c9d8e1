"""Knowing again what a baseline was accepted with: its replies, and its request."""

import hashlib
from collections.abc import Iterable, Sequence

from invary_ci.base.records import digest
from invary_ci.calls.cassette import FormerRequest, matched_url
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
    if len(first) < count:
        return 0
    if entry.recorded.replies:
        return count if entry.recorded.replies == replies_digest(job, names, first) else 0
    # Format 1 knew only first turns, so a later turn must not have been recorded since.
    if any(calls.stored_origin is None or calls.stored_origin.run for calls in first):
        return 0
    return count if entry.first_replies == _joined(calls.digests[0][1] for calls in first) else 0


def former_request(job: Job, entry: Entry, request: bytes) -> FormerRequest | None:
    """The request that the entry was accepted with, if that was another and is still at hand.

    It is never sent to another endpoint, or with other headers, than it was accepted with.
    """
    provider = job.provider
    if entry.request == request_digest(provider, request):
        return None
    earlier, known_as = job.earlier, entry.request or entry.first_replies
    first_calls = earlier.first_calls(entry.variant, None)
    kept = earlier.cassette.former_requests.get(entry.variant)
    bodies = [kept.body.encode(errors="replace")] if kept and kept.accepted_as == known_as else []
    if entry.request:
        bodies += dict.fromkeys(each.request for each in first_calls)
        bodies = [body for body in bodies if request_digest(provider, body) == entry.request]
    elif first_calls and matched_url(first_calls[0].url) != matched_url(provider.url):
        return None
    elif known_as == _joined(reply_digest(each)[1] for each in first_calls[: entry.samples]):
        bodies.append(first_calls[0].request)
    if not bodies or bodies[0] == request:
        return None
    return FormerRequest(known_as, bodies[0].decode(errors="replace"))


def _joined(digests: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(digests)).hexdigest()[:12]
