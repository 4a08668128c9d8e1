"""What the calls of a sample used: which models and APIs, how many tokens, and at what cost."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from msgspec.structs import replace

from invary_ci.calls.recorder import Exchange
from invary_ci.common.text import clip
from invary_ci.project.config import Project
from invary_ci.project.providers import Provider
from invary_ci.results.report import served_name
from invary_ci.results.result import NO_USAGE, Usage
from invary_ci.run.job import Job
from invary_ci.wire import azure
from invary_ci.wire.formats import request_in
from invary_ci.wire.other_apis import embedded_tokens
from invary_ci.wire.reply import Reply


def spent_on(exchanges: Iterable[Exchange], provider: Provider, project: Project) -> Usage:
    """Only its tokens and its cost. `provider` is the one under test."""
    given = made = read = written = reasoning = unpriced = 0
    costs = []
    for each in exchanges:
        reply = each.reply
        output = reply.billed_output_tokens
        if not ((reply.input_tokens or output) and each.is_chat):
            continue
        given, made = given + reply.input_tokens, made + output
        read, written = read + reply.cache_read_tokens, written + reply.cache_write_tokens
        reasoning += reply.billed_reasoning_tokens
        if (cost := _cost(each, provider, project)) is None:
            unpriced += 1
        else:
            costs.append(cost)
    return replace(
        NO_USAGE,
        input_tokens=given,
        output_tokens=made,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=reasoning,
        cost=round(sum(costs), 10) if costs else None,
        unpriced=unpriced,
    )


def spent_on_embeddings(exchanges: Iterable[Exchange]) -> Usage:
    """A provider's `prices` are those of its own model, and any other has its list price."""
    spent = NO_USAGE
    for each in exchanges:
        call, provider = each.interaction, each.provider
        if call and provider and call.url.partition("?")[0].endswith("/embeddings"):
            model, tokens = request_in(call.request).model, embedded_tokens(call.body)
            provider = provider if model == provider.model else replace(provider, prices=None)
            rates = provider.rates([model], call.recorded_at[:10]) if tokens else None
            cost = rates.cost(Reply(input_tokens=tokens)) if rates else None
            spent += replace(NO_USAGE, input_tokens=tokens, cost=cost)
    return spent


def _cost(exchange: Exchange, provider: Provider, project: Project) -> float | None:
    """At the prices of the day of its recording, so that every replay agrees."""
    call, reply = exchange.interaction, exchange.reply
    assert call is not None
    if exchange.provider:
        provider = exchange.provider
    elif call.provider:
        provider = project.providers.get(call.provider) or Provider(call.provider, call.url, "")
    asked = exchange.request.model if exchange.request else ""
    models = reply.model or "", asked or provider.model
    rates = provider.rates(models, call.recorded_at[:10], reply.input_tokens)
    return rates.cost(reply) if rates else None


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
