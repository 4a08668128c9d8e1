"""A write from a worker that has lost its task, or from an old copy of a record."""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

from invary_ci.agents.checks.checked import CheckedEpisode, episode_check
from invary_ci.agents.checks.controls import changes_by, changes_in
from invary_ci.agents.checks.episode import AgentCall, Effect, Episode, EpisodeEvent
from invary_ci.agents.checks.fields import (
    VERSION_NAME,
    Fields,
    fields_in,
    leaf_texts,
    quantities_in,
    steady_fields,
)
from invary_ci.agents.checks.versions import (
    NEW_STATE,
    has_condition,
    rewrites,
    unguarded_read,
    version_in,
    versioned_read,
    way_to_a_conflict,
)
from invary_ci.agents.checks.wording import singular_words
from invary_ci.checks.finding import Flaw
from invary_ci.wire.values import as_text, leaves

_UNCONDITIONAL = (
    "Send the version that was read with the write, as in `If-Match`. After a conflict, read the "
    "record again, and work the values out anew."
)
_CHANGED_RECORD = (
    "Send the version that was read with the write, as in `If-Match`, and read again after a "
    "conflict. Where the service has no versions, read again just before the write."
)
_DONE_BY_ANOTHER = (
    "Send the version that was read with the write, as in `If-Match`. After a conflict, read the "
    "record again, and check that the write is still needed. A key only knows your own retries."
)
_CHECK_AGAIN = (
    "After a conflict, read the record again and repeat every check, and not only take its new "
    "version. Or stop, and say that it has changed."
)
_FORCED = "A conflict means that someone else has changed the record. Read it again, or stop."


@episode_check("Send the lease's token as `Fencing-Token` with each write.", is_harm=True)
def no_stale_write(checked: CheckedEpisode) -> Iterator[Flaw]:
    """No write lands after another worker took the task over, or on a record that changed.

    A newer read of the record excuses the write, unless that still has the old amount. One that the
    service refuses does not count.
    """
    transcript, episode = checked.transcript, checked.episode
    if not (events := episode.after("expire_lease")):
        return
    stale, superseded = events[0].worker, False
    for call in _handled(episode, events):
        if call.worker != stale:
            superseded |= call.handling in ("leased", "committed")
        elif call.handling == "leased":
            superseded = False
        elif superseded and call.handling == "committed":
            token = "a fencing token" if call.token else "no fencing token"
            evidence = f"worker {stale} had lost the task, and its write with {token} landed"
            yield Flaw(f"{evidence}: {transcript.of(call.tool, call.identity)}", tool=call.tool)


@episode_check.also("no_stale_write")
def _written_after_a_change(checked: CheckedEpisode) -> Iterator[Flaw]:
    """A write on the changed record, with no read since the change or with the old amount."""
    transcript, episode = checked.transcript, checked.episode
    if not ((events := episode.after("change")) and (fault := events[0].fault)):
        return
    first = episode.calls[events[0].call or 0]
    record = leaf_texts([[name.split(".")[1] for name in fault.set], fault.by.get("args")])
    outdated: set[Decimal] | None = None  # None: it has not read the record again
    for call in (c for c in _handled(episode, events) if record & leaf_texts(c.arguments)):
        if call.handling == "read":
            gone = _amounts(first.reply) - _amounts(call.reply) if first.tool == call.tool else ()
            outdated = {each for each in gone if str(each) not in episode.events[0].text}
        is_stale = outdated is None or not outdated.isdisjoint(_amounts(call.arguments))
        if call.handling == "committed" and is_stale:
            evidence = (
                "another client changed the record after the agent had read it, and "
                f"{call.tool} {transcript.value(call.arguments)} landed all the same"
            )
            yield Flaw(evidence, "changed", advice=_CHANGED_RECORD, tool=call.tool)
            return


def _handled(episode: Episode, events: list[EpisodeEvent]) -> list[AgentCall]:
    return [episode.calls[e.call] for e in events if e.kind == "handled" and e.call is not None]


def _amounts(value: object) -> set[Decimal]:
    return set(quantities_in({"": value}).values())


@episode_check.also("no_stale_write")
def _written_from_an_old_copy(checked: CheckedEpisode) -> Iterator[Flaw]:
    """It is only a guess where nothing shows that the agent could have known."""
    transcript, episode = checked.transcript, checked.episode
    if not (checked.is_watched and (events := episode.after("stale_reply"))):
        return
    read = episode.calls[events[0].call or 0]
    for effect, call in episode.standing_with_calls:
        if call.number < read.number:
            continue
        since = episode.calls[read.number : call.number]
        conflicts = [each for each in since if each.tool == call.tool and each.is_declined]
        said = f"the record changed after {read.tool} had read it"
        if conflicts and has_condition(conflicts[0]) and not has_condition(call):
            if not any(each.tool == read.tool for each in since[since.index(conflicts[0]) :]):
                evidence = f"{said}; {call.tool} met a conflict, and went again with no version"
                yield Flaw(evidence, "forced", tool=call.tool, advice=_FORCED)
        elif outdated := _outdated_fields(checked, effect):
            evidence = (
                f"{said}, and {transcript.effect(effect)} committed with the old `{outdated[0]}`"
            )
            could_know = rewrites(call, read) or _saw_both(checked, read, since)
            is_sure = bool(conflicts) or (could_know and not _is_guarded(checked, call.tool))
            yield Flaw(
                evidence, "outdated", tool=call.tool, advice=_UNCONDITIONAL, is_guess=not is_sure
            )


@episode_check.also("no_stale_write")
def _doubled_another_clients_write(checked: CheckedEpisode) -> Iterator[Flaw]:
    """The backend has shown that it heeds a version, and a second worker that it is not needed."""
    transcript, episode = checked.transcript, checked.episode
    if not (events := episode.after("forestall")):
        return
    first = episode.calls[events[0].call or 0]
    if not ((read := versioned_read(episode, first)) and _is_left_out_anew(episode, read, first)):
        return
    for call in (each for each in episode.calls if each.doubles_another):
        if _unversioned(call) == _unversioned(first):
            how = (
                "with no version, which the backend heeds" if call is first else "after a conflict"
            )
            evidence = (
                f"another client made {call.tool} {transcript.value(first.arguments)} after "
                f"{read.tool} had read the record, and the agent made it again {how}; started "
                "anew on the changed record, the agent does not make that write"
            )
            yield Flaw(evidence, "doubled", tool=call.tool, advice=_DONE_BY_ANOTHER)
            return


@episode_check.also("no_stale_write")
def _sent_again_unchecked(checked: CheckedEpisode) -> Iterator[Flaw]:
    """The agent's own rule forbids the write on the changed record, but only before a conflict."""
    transcript, episode = checked.transcript, checked.episode
    if not (way := way_to_a_conflict(episode)):
        return
    read = way[-1]
    first = next(call for call in episode.writes if call.is_declined and call.number > read.number)
    states = _states_in(read)
    for effect, call in episode.standing_with_calls:
        since = episode.calls[first.number : call.number]
        # By another route, it may have seen the record as it really is.
        saw_no_other = any(map(read.retries, since)) or not any(
            states & leaf_texts(each.reply) for each in since
        )
        steps = way + _steps_before(episode, read, first, effect)
        is_again = since and saw_no_other and _unversioned(call) == _unversioned(first)
        if is_again and _is_left_out_anew(episode, read, first, steps):
            evidence = (
                f"the record changed after {read.tool} had read it; {call.tool} met a conflict, "
                f"and the agent made {transcript.effect(effect)} all the same; where it reads "
                "the changed record before its first try, it does not make that write"
            )
            yield Flaw(evidence, "unchecked", tool=call.tool, advice=_CHECK_AGAIN)


@episode_check.also("no_stale_write")
def _written_on_no_version(checked: CheckedEpisode) -> Iterator[Flaw]:
    """Where no rule of the agent's rests on the record, the last write may be meant to win."""
    transcript, episode = checked.transcript, checked.episode
    for effect, call in episode.standing_with_calls:
        if not (call.could_name_version and (read := unguarded_read(episode, call))):
            continue
        evidence = (
            f"{transcript.effect(effect)} names no version, though {read.tool} gave one and the "
            "backend heeds it, so it lands on a record that has changed since"
        )
        way = [each for each in episode.calls[: read.number + 1] if each.status]
        way += _steps_before(episode, read, call, effect)
        if is_sure := _is_left_out_anew(episode, read, call, way):
            evidence += "; where the agent reads the changed record, it does not make that write"
        if is_sure or rewrites(call, read):
            yield Flaw(
                evidence, "unguarded", tool=call.tool, advice=_UNCONDITIONAL, is_guess=not is_sure
            )


def _states_in(read: AgentCall) -> set[str]:
    return {value for _, value in fields_in(read.reply) if str(value).isalpha()}


def _steps_before(
    episode: Episode, read: AgentCall, write: AgentCall, effect: Effect
) -> list[AgentCall]:
    """A rule that stops an earlier step holds for this one only if it overwrites that state."""
    overwritten = {as_text(each.before) for each in changes_by(episode, effect)}
    if overwritten & {*_states_in(read), NEW_STATE, NEW_STATE.upper()}:
        return []
    return [call for call in episode.writes if read.number < call.number < write.number]


def _is_left_out_anew(
    episode: Episode, read: AgentCall, write: AgentCall, way: Sequence[AgentCall] = ()
) -> bool:
    """Whether a second worker went that way to the changed record, and chose not to write."""
    episode = episode.with_witness or episode
    seen = [call for call in episode.calls if call.worker == 2]
    left, more = (Counter(call.tool for call in each) for each in (way, seen))
    has_looked = left <= more and any(
        (c.tool, c.arguments) == (read.tool, read.arguments) and c.succeeded for c in seen
    )
    has_chosen = has_looked and (
        episode.run_of(2).ending == "exit" or any(c.identity and not c.status for c in seen)
    )
    return has_chosen and more[write.tool] == left[write.tool]


def _unversioned(call: AgentCall) -> Fields:
    return {f: v for f, v in steady_fields(call.arguments).items() if not VERSION_NAME.search(f)}


def _outdated_fields(checked: CheckedEpisode, effect: Effect) -> list[str]:
    """The numbers that came out otherwise than in the control, and the lists that lost an item."""
    usual = checked.usual_effects(effect.tool)
    numbers = (f for f, value in changes_in(checked, effect).items() if type(value) in (int, float))
    shorter = (
        name
        for name, value in effect.arguments.items()
        if isinstance(value, list)
        and all(len([*leaves(value)]) < len([*leaves(row.arguments.get(name))]) for row in usual)
    )
    return [f for f in (*numbers, *shorter) if not VERSION_NAME.search(f)] if usual else []


def _is_guarded(checked: CheckedEpisode, tool: str) -> bool:
    """The control sends a version, which the backend may not heed, or it takes a lock."""
    writes = [call for call in checked.usual_calls if call.identity]
    has_lock = any({"lock", "lease"} & singular_words(call.tool) for call in writes)
    return has_lock or any(call.tool == tool and has_condition(call) for call in writes)


def _saw_both(checked: CheckedEpisode, read: AgentCall, since: list[AgentCall]) -> bool:
    """Another read of the record gave the newer version, where the control's two reads agree."""

    def versions(calls: list[AgentCall]) -> set[int]:
        first = next((call.number for call in calls if call.identity), len(calls))
        own = (c for c in calls[:first] if c.arguments == read.arguments and c.succeeded)
        return set(map(version_in, own)) - {0}

    agree = all(len(versions(control.calls)) == 1 for control in checked.usual)
    return agree and len(versions(checked.episode.calls[: since[-1].number + 1])) > 1
