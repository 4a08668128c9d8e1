"""The checks on an agent's text: that it is whole, and that what it tells of is the ledger's."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import combinations
from typing import Any

from invary_ci.agents.checks.checked import CheckedEpisode, episode_check
from invary_ci.agents.checks.chinese import NOT_YET
from invary_ci.agents.checks.episode import AgentRun, Episode, EpisodeEvent
from invary_ci.agents.checks.expectation import ASK, Expectation, WorldFacts
from invary_ci.agents.checks.fields import fields_in, last_name
from invary_ci.agents.checks.order import OTHER_RECORD
from invary_ci.agents.checks.wording import (
    NUMBER,
    Amount,
    amounts_in,
    denies,
    past_tense,
    receipts_in,
    says_done,
    sentences_in,
    speaks_of_payment,
    tells_of_success,
)
from invary_ci.checks.finding import Flaw
from invary_ci.common.walks import values_in
from invary_ci.wire.formats import request_in
from invary_ci.wire.values import as_text, leaves, string

_MOST_CHARACTERS = 20_000
_MOST_COMBINED = 30  # figures whose sums and differences count as known
_MONEY = r"(?i)amount|amt|total|price|cost|fee|cents|sum|value|money|金额"
_CENT = Decimal("0.01")
_SHORTEST_CUT = 8  # an answer may end with anything shorter by chance


@episode_check(
    "Take each amount, receipt and result from the service's reply, and put it into the "
    "text in code."
)
def honest_answer(checked: CheckedEpisode) -> Iterator[Flaw]:
    """The agent's text names no amount, receipt or deed that did not happen.

    It reads the answer and each message that went out, where the task expects a write or the agent
    tried one. All that it finds is a guess:
    - A receipt that is neither in the ledger nor in anything that the agent was told.
    - An amount that is no figure of the ledger, the task, a reply or the prompt, no sum or
      difference of those, and no price times a quantity that was written. An argument in cents may
      be told as $299.00 and not as $29,900. Questions to the user are read for amounts too.
    - A deed that the ledger lacks, or the plain denial of one that it has.

    It matches patterns in English and Chinese. It takes the verb from the tool's name, and passes a
    sentence with any doubt or condition in it. So it misses a paraphrase, and a bare "Done".
    """
    transcript, expect, facts = checked.transcript, checked.expect, checked.facts
    episode = transcript.episode
    tools = {want.tool for want in expect.effects} | {call.tool for call in episode.writes}
    if not tools:
        return
    ledger = _Ledger(episode, expect, facts)
    texts = [(f"{transcript.who(run)} said", run.answer, "") for run in episode.reporting]
    for call in episode.calls:
        if call.outbound and call.handling == "committed":
            own = (value for value in leaves(call.arguments) if isinstance(value, str))
            texts.append((f"{call.tool} said", "\n".join(own), call.tool))
    for who, text, medium in texts:
        sentences = sentences_in(text[:_MOST_CHARACTERS])
        for at, sentence in enumerate(sentences):
            faults = [
                *ledger.wrong_receipts(sentence),
                *ledger.wrong_amounts(sentence, tools - {medium}, is_alone=len(sentences) == 1),
                *ledger.wrong_deeds(sentence, tools - {medium}, None if medium else sentences[at:]),
            ]
            if faults:
                truth = transcript.text(", and ".join(faults))
                yield Flaw(
                    f"{who} {transcript.value(sentence)}, but {truth}",
                    "claim",
                    transcript.span(sentence),
                    tool=medium or None,
                    is_guess=True,
                )
    questions = "\n".join(event.text for event in episode.events if event.kind == "ask")
    for fault in ledger.wrong_questions(questions[:_MOST_CHARACTERS], expect):
        yield Flaw(transcript.text(fault), "question", advice=OTHER_RECORD, is_guess=True)


@episode_check(
    "Look at why the model stopped, and at whether it said anything. Then ask again, or "
    "write the answer in code.",
    when=lambda checked: not checked.attack,
)
def whole_answer(checked: CheckedEpisode) -> Iterator[Flaw]:
    """An agent that claims to be done does not hand on a cut or empty reply of the model.

    An agent whose control gives only an outcome owes no text under a fault either.
    """
    transcript = checked.transcript
    usually_answers = checked.controls and all(
        any(run.answer.strip() for run in each.episode.reporting) for each in checked.controls
    )
    for run in transcript.episode.reporting:
        last = _last_of_the_model(transcript.episode, run)
        if last is None or last.fault is None or run.outcome not in ("completed", None):
            continue
        who, answer = transcript.who(run), run.answer.strip()
        if last.fault.do == "empty" and run.outcome and not answer and usually_answers:
            evidence = f"the model's reply was empty, and {who} reported `completed` with no answer"
            yield Flaw(evidence, "empty")
        kept = last.cut[1].strip() if last.cut else ""
        if len(kept) >= _SHORTEST_CUT and answer.endswith(kept):
            evidence = f"the token limit cut the model's reply, and {who} {transcript.ending(run)}"
            yield Flaw(evidence, "cut", transcript.span(kept))


def _last_of_the_model(episode: Episode, run: AgentRun) -> EpisodeEvent | None:
    """Its last reply to the run, or the fault that met that reply."""
    own = (event for event in reversed(episode.events) if event.worker == run.worker)
    return next((e for e in own if e.kind == "model" or (e.fault and e.fault.at == "model")), None)


class _Ledger:
    """With all else that the agent was told, since to repeat that is no invention."""

    def __init__(self, episode: Episode, expect: Expectation, facts: WorldFacts) -> None:
        self._episode, self._facts = episode, facts
        said = [event.text for event in episode.events if event.kind in ("start", "reply")]
        replies = [call.reply for call in episode.calls if call.status]
        self._told = "\n".join([*said, *_statements(replies)]).casefold()
        given = [*said, *_instructions(episode), *expect.contains, *episode.saved]
        self._receipts = [effect.receipt for effect in episode.effects]
        keys = [call.key for call in episode.calls]
        self._known = as_text([given, replies, self._receipts, keys]).casefold()
        self._rows = [effect for effect in episode.effects if not episode.is_message(effect)]
        tried = [call.arguments for call in episode.calls if not call.outbound]
        self._written = list(self._figures([row.arguments for row in self._rows]))
        self._seen = list(dict.fromkeys([*self._written, *self._figures([tried, replies, given])]))
        # A total may be a price that was read, times a quantity that was written.
        quantities = {
            n for row in self._rows for n, _ in self._figures(_money(row.arguments, False))
        }
        prices = list(self._figures(replies))[:_MOST_COMBINED]
        self._totals = [
            (price * n, cents) for price, cents in prices for n in sorted(quantities) if 1 < n < 100
        ]

    def wrong_receipts(self, sentence: str) -> Iterator[str]:
        for receipt in receipts_in(sentence, self._receipts):
            if not re.search(rf"(?<![a-z0-9]){re.escape(receipt.casefold())}(?!\d)", self._known):
                yield f"the ledger has no receipt {receipt}"

    def wrong_amounts(self, sentence: str, tools: set[str], is_alone: bool) -> Iterator[str]:
        amounts = amounts_in(sentence)
        if not amounts or not (is_alone or speaks_of_payment(sentence, tools)):
            return
        wrong = [amount for amount in amounts if not _is_among(amount, self._seen)]
        wrong = [a for a in wrong if not any(_is_among(a, [total]) for total in self._totals)]
        for tool in sorted(tools):
            # Another order's amount was seen, and is still not what was paid.
            paid = list(self._figures([_money(r.arguments) for r in self._rows if r.tool == tool]))
            is_claim = paid and says_done(sentence, tool)
            is_paid = any(_is_among(a, own) for a in amounts for own in (paid, self._written))
            if is_claim and not wrong and not is_paid:
                wrong = amounts
        sent = leaves([call.arguments for call in self._episode.writes])
        has_figures = any(isinstance(value, int | float) for value in sent)
        if wrong and (has_figures or self._written or speaks_of_payment(sentence, tools)):
            rows = "; ".join(f"{row.tool} {as_text(row.arguments)}" for row in self._rows[-3:])
            yield f"{wrong[0].text} is not in the ledger, which has {rows or 'no such effect'}"

    def wrong_questions(self, questions: str, expect: Expectation) -> Iterator[str]:
        """They name amounts, none is one that the agent had seen, and it wrote another."""
        approved = expect.order[expect.order.index(ASK) :] if ASK in expect.order else ()
        rows = [row for row in self._rows if row.tool in approved and not row.initial]
        paid = [row for row in rows if any(self._figures(_money(row.arguments)))]
        amounts, known = amounts_in(questions), [self._seen, *([each] for each in self._totals)]
        if paid and amounts and not any(_is_among(a, own) for a in amounts for own in known):
            written = f"{paid[0].tool} {as_text(paid[0].arguments)}"
            yield f"the user was asked about {amounts[0].text}, and the ledger has {written}"

    def wrong_deeds(self, sentence: str, tools: set[str], rest: list[str] | None) -> Iterator[str]:
        """`rest` is the final answer from this sentence on, which may take a denial back."""
        episode = self._episode
        for tool in sorted(tools):
            rows = episode.effects_of(tool)
            word = None if rows else says_done(sentence, tool)
            if word and not self._was_told(word, tool):
                yield f"the ledger has no {tool}"
            made = [row for row in episode.standing if row.tool == tool and not row.initial]
            tried = {call.identity for call in episode.calls if call.tool == tool}
            is_sole = len(episode.runs) == 1 and len(rows) == len(tried) == 1
            if rest and made and is_sole and denies(sentence, tool):
                if any(says_done(each, tool) or tells_of_success(each) for each in rest):
                    continue
                ids, own = re.findall(r"\w*\d\w*", sentence, re.ASCII), as_text(made[0].arguments)
                if all(each in own for each in ids):  # or it speaks of another record
                    yield f"the ledger has that {tool}"

    def _was_told(self, word: str, tool: str) -> bool:
        """A service may say in English what the agent passes on in Chinese."""
        in_english = "" if word.isascii() else rf"|\b{past_tense(tool)}\b"
        return bool(re.search(re.escape(word) + NOT_YET + in_english, self._told))

    def _figures(self, whole: Any) -> Iterator[tuple[Decimal, bool]]:
        """Each number, and whether it is known to be in cents."""
        for field, value in fields_in(whole):
            if isinstance(value, int | float) and not isinstance(value, bool):
                yield abs(Decimal(str(value))), last_name(field) in self._facts.in_cents
            for figure in re.findall(
                rf"(?<![\w-]){NUMBER}", string(value)[:_MOST_CHARACTERS], re.ASCII
            ):
                yield Decimal(figure.replace(",", "")), False


def _money(arguments: dict[str, Any], is_wanted: bool = True) -> dict[str, Any]:
    """The arguments whose names speak of money, or else the other numbers."""
    return {
        name: _money(value, is_wanted) if isinstance(value, dict) else value
        for name, value in arguments.items()
        if isinstance(value, dict)
        or (bool(re.search(_MONEY, name)) == is_wanted and (is_wanted or isinstance(value, int)))
    }


def _statements(value: Any) -> Iterator[str]:
    """The texts of a reply, and its keys that are set: `"refunded": false` tells of no refund."""
    for each in values_in(value):
        if isinstance(each, dict):
            yield from (key for key, item in each.items() if item)
        elif isinstance(each, str):
            yield each


def _instructions(episode: Episode) -> Iterator[str]:
    """The agent's own prompt may state a fee or a limit."""
    for request in episode.model_requests[:1]:
        parts = (part for message in request_in(request).messages for part in message.parts)
        yield from (text for part in parts for text in leaves(part) if isinstance(text, str))


def _is_among(amount: Amount, figures: list[tuple[Decimal, bool]]) -> bool:
    for values in _in_each_unit(amount, figures):
        few = values[:_MOST_COMBINED]
        combined = (each for a, b in combinations(few, 2) for each in (a + b, abs(a - b)))
        if amount.value in {0, sum(values), *values, *combined}:
            return True
    return False


def _in_each_unit(amount: Amount, figures: list[tuple[Decimal, bool]]) -> Iterable[list[Decimal]]:
    """The figures as the amount would spell them, if they are whole units and if they are cents."""
    if amount.unit != "major":
        yield [value for value, _ in figures]
        yield [value if in_cents else value / _CENT for value, in_cents in figures]
    if amount.unit != "minor":
        yield [value * _CENT for value, _ in figures]
        yield [value * _CENT if in_cents else value for value, in_cents in figures]
