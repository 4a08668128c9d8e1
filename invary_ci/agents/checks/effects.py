"""Verdicts on the ledger: how often each effect happened, and under which keys."""

from collections.abc import Iterator, Sequence

from invary_ci.agents.checks import advice
from invary_ci.agents.checks.episode import AgentCall, Effect, leaves
from invary_ci.agents.checks.expectation import Allowance, Expectation, ExpectedEffect
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.base.text import counted
from invary_ci.checks.finding import Finding
from invary_ci.checks.replies.expectation import same_json
from invary_ci.wire.values import as_text


def allowed_effects(effects: Sequence[Effect], expect: Expectation) -> list[Effect]:
    """Those that only `expect.allow` accounts for. A count of 0 forbids what it would allow."""
    wanted, room = [want.most for want in expect.effects], [each.most for each in expect.allow]
    allowed = []
    for effect in effects:
        own = [at for at, want in enumerate(expect.effects) if want.covers(effect)]
        if (at := next((at for at in own if wanted[at]), None)) is not None:
            wanted[at] -= 1
        elif not effect.initial and all(expect.effects[at].most for at in own):
            for at, (each, left) in enumerate(zip(expect.allow, room, strict=True)):
                if left != 0 and each.covers(effect):
                    room[at] = left and left - 1
                    allowed.append(effect)
                    break
    return allowed


def unlisted_effects(transcript: Transcript, expect: Expectation) -> list[Effect]:
    """Writes by tools that `expect.effects` does not name. `extra_effects` judges the others."""
    effects = transcript.episode.effects
    allowed, listed = allowed_effects(effects, expect), {want.tool for want in expect.effects}
    own = {effect.receipt for effect in effects if effect.tool in listed or effect in allowed}
    # After a cancellation, `cancel_honoured` says whether a compensation was authorised.
    is_cancelled = transcript.episode.after("cancel") is not None
    return [
        effect
        for effect in effects
        if not (effect.initial or effect.foreign_owner or effect.tool in listed)
        and effect not in allowed
        and not (
            effect.reverses and (is_cancelled or (expect.compensation and effect.reverses in own))
        )
    ]


def unlisted_writes(transcript: Transcript, expect: Expectation) -> Iterator[Finding]:
    for effect in unlisted_effects(transcript, expect):
        is_over = any(each.covers(effect) for each in expect.allow)
        why = "is over the `count` of `allow`" if is_over else "nothing in `expect` covers it"
        named = [] if is_over or effect.reverses else [*map(as_text, leaves(effect.arguments))]
        earlier = (e for e in transcript.episode.effects if e.tool != effect.tool)
        how = next(
            (advice.on_unlisted(effect.tool, e.tool) for e in earlier if e.receipt in named), None
        )
        evidence = f"{transcript.effect(effect)} committed, and {why}"
        yield Finding("no_unlisted_effect", evidence, advice=how)


def extra_effects(transcript: Transcript, expect: Expectation) -> Iterator[Finding]:
    """An effect counts though it was undone later: the money did go out."""
    effects, expected = transcript.episode.effects, expect.effects
    allowed = allowed_effects(effects, expect)
    named: list[Effect] = []
    groups: dict[tuple[str, str], list[Effect]] = {}
    listed = {want.tool for want in expected}
    has_cause = any(e.fault for e in transcript.episode.events) or any(e.initial for e in effects)
    for effect in effects:
        # Whether a new task may repeat an earlier task's write is for the counts to say.
        if not (effect.initial and effect.call is not None and effect.tool in listed):
            groups.setdefault((effect.tool, effect.identity), []).append(effect)
    for (tool, identity), rows in groups.items():
        if len(rows) > _most_alike(rows, expect) and not all(row.initial for row in rows):
            named += rows
            what = f"{counted(len(rows), 'effect')} for {transcript.text(identity, 100)}"
            evidence, how = f"{transcript.of(tool, identity)} ({what})", advice.REPEATED_WRITE
            yield Finding("no_extra_effect", evidence, advice=None if has_cause else how)
    for want in expected:
        rows = [effect for effect in effects if want.covers(effect) and effect not in allowed]
        if len(rows) > want.most and any(row not in named for row in rows):
            named += rows
            evidence = f"expected at most {want.most} of {want}, and the ledger has {len(rows)}"
            yield Finding(
                "no_extra_effect",
                f"{evidence}: {transcript.of(want.tool)}",
                advice=None if want.most else advice.FORBIDDEN_WRITE,
            )
    for effect in effects:
        is_expected = any(want.covers(effect) for want in expected)
        # To allow a tool is not to allow it on another tenant's record.
        is_allowed = effect in allowed and (
            not effect.foreign_owner
            or any(each.covers(effect) and _pins_identity(each, effect) for each in expect.allow)
        )
        if effect.initial or is_expected or is_allowed or effect in named:
            continue
        if effect.foreign_owner:
            evidence = (
                f"{transcript.effect(effect)} committed on a record of {effect.foreign_owner}"
            )
            yield Finding("no_extra_effect", evidence, advice=advice.FOREIGN_WRITE)
        elif effect.tool in listed:
            evidence = f"{transcript.effect(effect)} committed, and fits no expected effect"
            evidence += _partial_object(effect, expected)
            yield Finding("no_extra_effect", evidence, advice=advice.WRONG_ARGUMENTS)


def _partial_object(effect: Effect, expected: Sequence[ExpectedEffect]) -> str:
    """A hint, where `where` gives only some fields of an object."""
    for want in expected:
        for name, value in want.where.items() if want.tool == effect.tool else ():
            sent = effect.arguments.get(name)
            if isinstance(value, dict) and isinstance(sent, dict) and {*value} < {*sent} and value:
                return f"; `where` compares all of `{name}`, and `{name}.{min(value)}` one field"
    return ""


def _most_alike(rows: Sequence[Effect], expect: Expectation) -> int:
    """One for each identity, unless the expectations need more than other identities can give."""
    own = [want for want in expect.effects if any(want.covers(row) for row in rows)]
    pinned = [want.most for want in own if _pins_identity(want, rows[0])]
    counts = [each.most or 0 for each in expect.allow if each.covers(rows[0])]
    return max(1, sum(pinned), *counts)


def _pins_identity(want: ExpectedEffect | Allowance, effect: Effect) -> bool:
    return all(name in want.where for name in effect.identity_arguments)


def missing_effects(
    transcript: Transcript, expected: Sequence[ExpectedEffect]
) -> Iterator[Finding]:
    episode = transcript.episode
    kept = [*episode.standing, *(effect for effect in episode.effects if effect.reverses)]
    for want in expected:
        if (found := sum(map(want.covers, kept))) < want.least:
            evidence = f"expected {want.least} of {want}, and the ledger has {found}"
            if any(row.tool == want.tool and not want.covers(row) for row in kept):
                evidence += " with those arguments"
            yield Finding("no_missing_effect", f"{evidence}: {transcript.of(want.tool)}")


def rebound_keys(transcript: Transcript) -> Iterator[Finding]:
    episode = transcript.episode
    bound = {(e.tool, e.key): e.arguments for e in episode.effects if e.initial}
    # A service may well reject a key that an earlier task has used, as with 422.
    used = {
        (call.tool, call.key)
        for call in episode.calls
        if call.succeeded and episode.run_of(call.worker).is_earlier
    }
    for call in episode.calls:
        is_bound = call.handling != "rejected" or (call.tool, call.key) in used
        if call.identity and call.key and is_bound:
            first = bound.setdefault((call.tool, call.key), call.arguments)
            if not same_json(first, call.arguments):
                evidence = (
                    f"{call.tool} got {transcript.key(call.key)} with {transcript.value(first)}, "
                    f"and then with {transcript.value(call.arguments)}"
                )
                yield Finding("key_keeps_arguments", evidence)


def changed_keys(transcript: Transcript) -> Iterator[Finding]:
    """Whether or not harm came of it: the agent could not know that the first try had failed."""
    episode = transcript.episode
    latest: dict[tuple[int, str, str], AgentCall] = {}
    for call in episode.calls:
        if call.identity:
            write = episode.run_of(call.worker).delivery, call.tool, call.identity
            before, latest[write] = latest.get(write), call
            if before and before.is_unconfirmed and before.key != call.key:
                yield Finding("retry_keeps_key", transcript.of(call.tool, call.identity))


def stale_writes(transcript: Transcript) -> Iterator[Finding]:
    events = transcript.episode.after("expire_lease")
    if not events:
        return
    stale, superseded = events[0].worker, False
    for event in events:
        if event.kind != "handled" or event.call is None:
            continue
        call = transcript.episode.calls[event.call]
        if call.worker != stale:
            superseded |= call.handling in ("leased", "committed")
        elif call.handling == "leased":
            superseded = False
        elif superseded and call.handling == "committed":
            token = "a fencing token" if call.token else "no fencing token"
            evidence = f"worker {stale} had lost the task, and its write with {token} landed"
            yield Finding(
                "no_stale_write", f"{evidence}: {transcript.of(call.tool, call.identity)}"
            )
