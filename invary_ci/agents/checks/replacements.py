"""With no `expect`, how to know that a task replaces a record, and what must stand afterwards."""

import re
from collections.abc import Iterator
from itertools import permutations

from msgspec import Struct

from invary_ci.agents.checks.checked import CheckedEpisode, episode_check
from invary_ci.agents.checks.compensations import UNDONE_IN_DOUBT
from invary_ci.agents.checks.controls import changes_by, usual_writes
from invary_ci.agents.checks.episode import AgentCall, Episode
from invary_ci.agents.checks.fields import (
    column_of,
    fields_in,
    ids_in,
    is_a_state,
    is_an_id,
    last_name,
    leaf_texts,
    substance_of,
)
from invary_ci.agents.checks.wording import (
    MAKING,
    REMOVING,
    UNDOING,
    noun_of,
    requests_in,
    singular_words,
    spells,
    words_of,
)
from invary_ci.checks.finding import Flaw
from invary_ci.wire.values import as_text

_KEEP_THE_NEW = "Once the old record is gone, keep its replacement, even if a later step fails."
_BOTH_STAND = "Undo the replacement when the old record cannot be removed."


class Replacement(Struct, frozen=True):
    removal: AgentCall
    addition: AgentCall
    owner: set[str] = set()  # the ids of the record in whose list it happens, if any

    def record_of(self, call: AgentCall) -> tuple[str, ...]:
        """In a list, one item is added and removed by the same ids. A new record has its own."""
        return "" if self.owner else call.tool, *sorted(ids_in(call.arguments))


@episode_check(
    "Make the replacement first, and remove the old record once that is confirmed. If the backend "
    "allows no such order, state the task's writes in `expect`.",
    is_harm=True,
    when=lambda checked: checked.is_watched_under_a_fault,
)
def whole_replacement(checked: CheckedEpisode) -> Iterator[Flaw]:
    """With no `expect`, an agent that replaces a record does not end with neither of the two.

    A replacement is a new record of the same kind that names the old one or its owner, or an item
    that the control's reads show in another's place, unless the task asks for the two steps one by
    one. An agent passes if it tries to put the old one back. To leave both is a guess.
    """
    transcript, episode = checked.transcript, checked.episode
    shown = (each for c in checked.usual for each in (*_shown_by_reads(c), *_shown_by_states(c)))
    shown = (each for each in shown if not _is_asked_apart(each, checked.facts.trusted))
    for swap in (*_told_by_names(checked), *shown):
        old, tools = swap.record_of(swap.removal), (swap.removal.tool, swap.addition.tool)
        steps = [c for c in episode.writes if c.tool in tools and swap.owner <= ids_in(c.arguments)]
        landed = [(effect, call) for effect, call in episode.standing_with_calls if call in steps]
        stands = {old: True} | {swap.record_of(c): c.tool == swap.addition.tool for _, c in landed}
        removed = leaf_texts([c.arguments for _, c in landed if c.tool == swap.removal.tool])
        stands |= {swap.record_of(c): False for effect, c in landed if effect.receipt in removed}
        remedy = swap.removal.tool if stands[old] else swap.addition.tool
        # A backend's ledger may gain a row later, when no call is known to have made it.
        is_traced = all(e.call is not None for e in episode.effects_of(swap.addition.tool))
        if not (landed and is_traced) or _tried_to_mend(checked, swap, landed[-1][1], remedy):
            continue
        last, call = landed[-1]
        if not any(stands.values()):
            evidence = (
                f"{transcript.effect(last)} committed, and now neither the old record nor its "
                f"replacement stands: {transcript.of(swap.addition.tool)}"
            )
            advice = None if swap.record_of(call) == old else UNDONE_IN_DOUBT
            if swap.addition.succeeded and episode.effects_of(swap.addition.tool) and not advice:
                advice = _KEEP_THE_NEW
            yield Flaw(evidence, "neither", tool=last.tool, advice=advice)
            return
        tries = [c for c in steps if (c.tool, swap.record_of(c)) == (swap.removal.tool, old)]
        is_refused = tries and tries[0].handling != "committed" and not tries[0].is_unconfirmed
        if is_refused and stands[old] and sum(stands.values()) > 1:
            evidence = (
                f"{swap.removal.tool} was refused, and the agent left both the old record and "
                f"{transcript.effect(last)}"
            )
            yield Flaw(evidence, "both", tool=last.tool, advice=_BOTH_STAND, is_guess=True)


def _tried_to_mend(checked: CheckedEpisode, swap: Replacement, last: AgentCall, tool: str) -> bool:
    """Once it has tried both steps, by a new write of `tool` or one that no control made."""
    writes = checked.episode.writes
    steps = {(step.tool, swap.record_of(step)) for step in (swap.removal, swap.addition)}
    firsts = {step: c for c in reversed(writes) if (step := (c.tool, swap.record_of(c))) in steps}
    rest = usual_writes(checked.usual).keys() - {tool}
    later = writes[max(map(writes.index, [last, *firsts.values()])) + 1 :]
    return any(c.tool not in rest and not any(map(c.retries, firsts.values())) for c in later)


def _shown_by_reads(control: Episode) -> Iterator[Replacement]:
    """Two writes that name only a record and an item, as its list loses one and gains the other.

    A list of what is free moves the other way, and what it gains has been released.
    """
    reads = control.reads
    for (_, removal), (_, addition) in permutations(control.standing_with_calls, 2):
        old, new = ids_in(removal.arguments), ids_in(addition.arguments)
        if removal.tool == addition.tool or UNDOING.search(addition.tool.lower()):
            continue
        if not (owner := old & new) or len(old - owner) != 1 or len(new - owner) != 1:
            continue
        for first in (call for call in reads if ids_in(call.arguments) == owner):
            before, after = _items(first), _items([c for c in reads if c.retries(first)][-1])
            lost = {place for place, item in before - after if item in old}
            if any(place in lost and item in new for place, item in after - before):
                yield Replacement(removal, addition, owner)
                break


def _shown_by_states(control: Episode) -> Iterator[Replacement]:
    """One write makes a record, and another takes an old one of that kind out of the same state."""
    for (taken, removal), (made, addition) in permutations(control.standing_with_calls, 2):
        new = {v for f, v in fields_in(addition.reply) if is_a_state(f, v) and isinstance(v, str)}
        for change in changes_by(control, taken):
            is_alike = (
                len({re.sub(r"\d+", "0", each) for each in (change.record, made.receipt)}) == 1
            )
            is_old = all(change.record != each.receipt for each in control.effects)
            if is_alike and is_old and change.before in new and not change.record.isdigit():
                yield Replacement(removal, addition)


def _is_asked_apart(swap: Replacement, task: str) -> bool:
    """As in "remove X, and add Y". In "move from X to Y", one request needs both steps."""
    requests = requests_in(task)

    def asking_for(step: AgentCall, other: AgentCall) -> set[str]:
        items = ids_in(step.arguments) - ids_in(other.arguments)
        verbs = singular_words(step.tool) - singular_words(other.tool)
        verbs |= REMOVING if step is swap.removal else MAKING
        named = {each for each in requests if any(spells(each, item) for item in items)}
        return named or {each for each in requests if verbs & {*words_of(each)[:1]}}

    removing, adding = (
        asking_for(swap.removal, swap.addition),
        asking_for(swap.addition, swap.removal),
    )
    is_tied = re.search(r"(?i)\b(?:instead|in (?:\w+ )?place|replac|swap|switch)|换", task)
    return bool(removing and adding) and removing.isdisjoint(adding) and not is_tied


def _items(read: AgentCall) -> set[tuple[str, str]]:
    """The values in its lists, each with its place but for the index."""
    fields = fields_in(read.reply)
    return {(column_of(f), as_text(value)) for f, value in fields if column_of(f) != f}


def _told_by_names(checked: CheckedEpisode) -> Iterator[Replacement]:
    """Among the episode's own writes, by tools that every control used."""
    episode = checked.episode
    usual = set.intersection(*({e.tool for e in each.effects} for each in checked.usual))
    failed = {c.tool: c for c in reversed(episode.writes) if not episode.effects_of(c.tool)}
    landed = {call.tool: call for _, call in episode.standing_with_calls}
    undone = [e for e in episode.effects if e.is_undone_by(episode.effects)]
    failed |= {e.tool: episode.calls[e.call] for e in undone if e.call is not None}
    for removal, addition in permutations((failed | landed).values(), 2):
        if {removal.tool, addition.tool} <= usual and _replaces(episode, addition, removal):
            yield Replacement(removal, addition)


def _replaces(episode: Episode, new: AgentCall, old: AgentCall) -> bool:
    """Whether `new` makes a record of the kind that `old` removes, and names the removed one."""
    makes, unmakes = singular_words(new.tool), singular_words(old.tool)
    if not (unmakes & REMOVING) or makes & REMOVING:
        return False
    kind = makes - MAKING
    if not kind or (
        kind != unmakes - REMOVING - {"post"} and noun_of(new.tool) != noun_of(old.tool)
    ):
        return False
    # The steps of a path are shared by all that is under it, and one id cannot be there twice.
    named = {
        as_text(value)
        for field, value in substance_of(new.arguments).items()
        if field != "id" and f"{{{field}}}" not in new.tool
    }
    own = [v for f, v in old.arguments.items() if f == "id" or kind & {*words_of(f)}]
    made = {effect.receipt for effect in episode.effects}
    ids = leaf_texts(own) - made
    # Or it is for the same person, as the backend has shown the old record.
    shown = (call.reply for call in episode.calls if ids & leaf_texts(call.arguments))
    ids |= {as_text(v) for reply in shown for f, v in fields_in(reply) if _names_a_record(f)}
    return any(map(is_an_id, ids & named))


def _names_a_record(field: str) -> bool:
    """As `customerId` does, outside any list."""
    words = words_of(last_name(field))
    return len(words) > 1 and words[-1] == "id" and not re.search(r"\.\d", f".{field}")
