"""`watch: true`: the fixed requests that show which model answers, and sending them."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.client import Client, Limits
from invary_ci.calls.recorder import Exchange
from invary_ci.common.errors import Problem
from invary_ci.common.records import digest
from invary_ci.common.text import clip
from invary_ci.kinds.contract import ContractCase
from invary_ci.nights.format import ProbeReading, Round, Watched
from invary_ci.nights.history import History
from invary_ci.nights.swaps import LEARNING_NIGHTS, ReferenceRounds
from invary_ci.project.config import Project
from invary_ci.project.providers import Provider
from invary_ci.results.result import NO_USAGE, Usage
from invary_ci.run.baselines import request_digest
from invary_ci.run.concurrency import at_once
from invary_ci.run.job import Options, Resources
from invary_ci.run.loop import sample_once
from invary_ci.run.suite import Variant
from invary_ci.run.usage import spent_on
from invary_ci.targets.prompt import Conversation, Sender
from invary_ci.wire.common_keys import TOKEN_LIMITS
from invary_ci.wire.reply import Reply
from invary_ci.wire.request import Prompt

# None has a right answer, so the likeliest tokens are close, and a small change reorders them.
_QUESTIONS = (
    "Name any animal.",
    "Pick a number from 1 to 1000.",
    "Invent a name for a boat.",
    "Say one random word.",
    "Name any city.",
    "Begin a poem.",
    "Make up a surname.",
    "List three unrelated nouns.",
    "Begin a story, with no title.",
    "Invent a colour.",
    "Suggest a dish.",
    "Type six random letters.",
    "随便说一个词。",
    "Nenne irgendein Wort. 🙂",
)
_TOOL = {
    "type": "function",
    "function": {
        "name": "note",
        "description": "Keep a note.",
        "parameters": {"type": "object", "properties": {"text": {"type": "string"}}},
    },
}
_BRIEF = {"role": "system", "content": "Be brief."}
# The last two reach the parts of a chat template that a plain question does not.
PROBES = (
    *(Prompt([{"role": "user", "content": question}]) for question in _QUESTIONS),
    Prompt([_BRIEF, {"role": "user", "content": "Name any song."}]),
    Prompt([{"role": "user", "content": "Think of a hobby."}], tools=[_TOOL]),
)
_LEFT_OUT = dict.fromkeys(
    (*TOKEN_LIMITS, "tool_choice", "parallel_tool_calls", "response_format", "n")
)
_LOGPROBS = {"logprobs": True, "top_logprobs": 5}
_REPLY_TOKENS = 6
_LOWEST_LOGPROB = -20.0  # some providers write -9999 for a token that is out of the question
MOST_TOKENS = 4000  # no further round begins once a night has cost this


class WatchResult(Struct, frozen=True):
    watched: Watched | None
    warning: str | None = None
    usage: Usage = NO_USAGE  # what this run spent on it


def watch_providers(
    project: Project, options: Options, providers: Sequence[Provider], history: History, spent: int
) -> dict[str, WatchResult]:
    """A provider that was probed earlier in the night gives the same findings, at no cost."""

    async def every() -> list[WatchResult]:
        shared = Limits(options.max_calls)
        shared.sent = spent
        return await at_once(
            _watch(project, p, shared, options.night, history.watched.get(p.name, {}))
            for p in providers
        )

    return dict(zip((p.name for p in providers), asyncio.run(every()), strict=True))


async def _watch(
    project: Project,
    provider: Provider,
    limits: Limits,
    tonight: str,
    nights: Mapping[str, Watched],
) -> WatchResult:
    earlier = {night: each for night, each in nights.items() if night != tonight}
    if (kept := nights.get(tonight)) and kept.rounds:
        return WatchResult(
            kept, _warning(provider.name, ReferenceRounds(earlier, kept.probes), kept.rounds[0])
        )
    prober = _Prober(project, Client(provider, limits))
    try:
        return replace(await _probe(prober, earlier), usage=prober.usage)
    finally:
        await prober.client.aclose()


async def _probe(prober: "_Prober", earlier: Mapping[str, Watched]) -> WatchResult:
    name = prober.client.provider.name
    if not await prober.find_params():
        return WatchResult(None, prober.why_not())
    reference, rounds = ReferenceRounds(earlier, prober.digest), list[Round]()
    while reference.needs_more(rounds) and prober.tokens < MOST_TOKENS:
        if (taken := await prober.round()) is None:
            # A part of a night could put a swap among the rounds that it is measured by.
            return WatchResult(None, prober.why_not())
        rounds.append(taken)
    if not rounds or (not reference.is_learning and reference.needs_more(rounds)):
        cause = f"its probes cost more than {MOST_TOKENS:,} tokens before they could tell"
        return WatchResult(None, f"`{name}` could not be watched tonight: {cause}.")
    watched = Watched(prober.digest, tuple(rounds), prober.tokens, reference.swap(name, rounds))
    return WatchResult(watched, _warning(name, reference, rounds[0]))


def _warning(provider: str, reference: ReferenceRounds, now: Round) -> str | None:
    if reference.is_learning and any(reading != ProbeReading() for reading in now):
        return (
            f"The watch is learning how `{provider}` varies, on night {reference.nights + 1} of "
            f"{LEARNING_NIGHTS}, and cannot see a swap until that is done."
        )
    signals = reference.signals(now)
    if not signals:
        return (
            f"`{provider}` gives the watch nothing to go by: no steady count of prompt tokens, no "
            "log-probabilities and no steady answers. Remove `watch`, or switch reasoning off."
        )
    if signals == ["prompt_tokens"]:
        return (
            f"`{provider}` gives the watch no log-probabilities and no steady answers, so it can "
            "see another chat template or tokenizer, but not other weights."
        )
    return None


class _Prober:
    def __init__(self, project: Project, client: Client) -> None:
        self.client, self.usage = client, NO_USAGE
        self._resources = Resources(project, Options(mode="live"), {client.provider.name: client})
        self._params: dict[str, Any] = {}
        self._first: Exchange | None = None  # the reply that `find_params` has paid for
        self._problem: Problem | None = None

    @property
    def tokens(self) -> int:
        return self.usage.input_tokens + self.usage.output_tokens

    @property
    def digest(self) -> str:
        """Whether log-probabilities are asked for changes no answer."""
        provider, params = self.client.provider, self._params | dict.fromkeys(_LOGPROBS)
        return digest([request_digest(provider, provider.request(p, params)) for p in PROBES])

    async def find_params(self) -> bool:
        """The most telling that the endpoint takes."""
        for params in _params_to_try(self.client.provider):
            self._params = params
            received = await self._send(PROBES[0])
            if not (problem := received.reply.problem):
                self._first = received
                return True
            self._problem = problem
            if not _is_refusal(received):
                break
        return False

    async def round(self) -> Round | None:
        """One at a time, since a server's arithmetic may vary with what else is in its batch."""
        readings = []
        for probe in PROBES:
            received, self._first = self._first or await self._send(probe), None
            if received.reply.problem and not _is_refusal(received):
                self._problem = received.reply.problem
                return None
            readings.append(_reading(received))
        return tuple(readings)

    def why_not(self) -> str:
        cause = self._problem.cause if self._problem else "its `params` allow no token limit"
        quoted = clip(cause.replace("`", "'"), 200)
        said = f"`{self.client.provider.name}` could not be watched tonight: `{quoted}`"
        if self._problem and self._problem.kind == "budget":
            return f"{said}. Raise `--max-calls`: its probes take 16 to 48 calls, after the cases."
        return said

    async def _send(self, probe: Prompt) -> Exchange:
        given = Conversation(prompt=probe, params=self._params)
        case = ContractCase(name="probe", line=0, variants=(Variant.of("plain", given),))
        judgement = await sample_once(Sender(), case, self.client.provider, self._resources)
        (received,) = judgement.trace.exchanges
        spent = spent_on([received], self.client.provider, self._resources.project)
        # It is no reply to a case, and so short a one would make the mean latency look better.
        self.usage += replace(spent, live=received.live_calls)
        return received


def _params_to_try(provider: Provider) -> Iterator[dict[str, Any]]:
    """Each has a token limit, which is what holds a night's cost down."""
    wire, greedy = provider.format, {"temperature": 0}
    most = max(_REPLY_TOKENS, wire.least_token_limit)
    fullest = [greedy | _LOGPROBS] if "logprobs" in wire.options else []
    for limit in wire.token_limits:
        for more in (*fullest, greedy, {}):
            params = _LEFT_OUT | {limit: most} | more
            if provider.merged(params)[limit]:
                yield params


def _is_refusal(received: Exchange) -> bool:
    return received.status in (400, 422)


def _reading(received: Exchange) -> ProbeReading:
    reply = received.reply
    said = [(c.reasoning, c.text, [call.name for call in c.calls]) for c in reply.choices[:1]]
    answer = digest(said)[:6] if said and any(said[0]) else ""
    return ProbeReading(reply.input_tokens, answer, {} if reply.problem else _logprobs(reply))


def _logprobs(reply: Reply) -> dict[str, float]:
    found: dict[str, float] = {}
    for token, value in reply.first_logprobs[:5]:
        found.setdefault(digest(token)[:4], round(max(value, _LOWEST_LOGPROB), 3))
    return found
