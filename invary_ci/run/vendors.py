"""What a report says of the providers and the APIs that a program called."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from invary_ci.calls.recorder import Exchange
from invary_ci.common.text import clip
from invary_ci.results.report import served_name
from invary_ci.run.job import Job
from invary_ci.wire import azure


def served_names(chats: Iterable[Exchange], field: str, job: Job) -> tuple[str, ...]:
    """Of each reply, its `model` or its `fingerprint`."""
    own, found = job.provider.name, set()
    for each in chats:
        if name := getattr(each.reply, field):
            found.add(served_name(each.provider.name if each.provider else own, own, clip(name)))
    return tuple(sorted(found))


def last_served(exchanges: Iterable[Exchange]) -> str | None:
    """The model of each provider's last reply, so that a swap at any of them shows."""
    last = {e.provider and e.provider.name: e.reply.model for e in exchanges if e.reply.model}
    return ", ".join(sorted(last.values())) or None


def unchecked_warnings(exchanges: Iterable[Exchange], job: Job) -> Iterator[str]:
    for each in exchanges:
        if (call := each.interaction) and call.target == "provider" and each.provider:
            yield (
                f"`{job.suite}` calls `{call.method} {_api_in(call.url)}` at "
                f"`{each.provider.name}`. That is recorded and replayed, and not checked."
            )


def _api_in(url: str) -> str:
    """Without the ids of files and the like, which would make a warning for each."""
    path = azure.DEPLOYMENT.sub("", urlsplit(url).path)
    return clip(re.sub(r"(?<=/)(?!v\d\w*/)[^/:]*[\d<A-Z][^/:]*", "…", path), 100)
