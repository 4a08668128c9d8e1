"""What changed in the cassettes since a commit, apart from ids and times."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from invary_ci.calls.cassette import Cassette, Interaction
from invary_ci.calls.cassette_file import parse_cassette, read_cassette
from invary_ci.calls.secrets import Secrets
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import MAX_TRAFFIC_BYTES
from invary_ci.common.git import Repository, is_blob
from invary_ci.common.names import chosen_names, matched_url
from invary_ci.common.records import UNKNOWN
from invary_ci.report.changes import around, difference_in
from invary_ci.results.contrast import Edit, RecordingChange, RecordingChanges, Replies, reply_text
from invary_ci.results.edits import conversation_edits, shortened
from invary_ci.results.result import grouped, title_of_key
from invary_ci.wire.response import read_response

_FOLDER = "cassettes"
_LONGEST_TEXT = 1000

Turns = list[tuple[bytes, str]]  # each turn's request, and what was replied


def recording_changes(
    root: Path, ref: str, suites: Sequence[str], providers: Sequence[str], cases: Sequence[str]
) -> RecordingChanges:
    """The last three are globs. No suite is loaded, so a removed one's cassettes are seen too."""
    with Repository(root) as git:
        commit = git.commit(ref)
        stored = {_normal(path): (path, blob) for path, blob in git.files(commit, _FOLDER).items()}
        paths = (root / _FOLDER).glob("*/*/*.json")
        present = {_normal(path.relative_to(root).as_posix()): path for path in paths}
        names = [n for n in sorted({*stored, *present}) if n.count("/") == 3 and n[-5:] == ".json"]
        changes, unreadable, alike, untouched = [], [], 0, 0
        for name in _chosen(names, (suites, providers, cases)):
            if name in stored and name in present and _has_content(present[name], stored[name][1]):
                untouched += 1
                continue
            try:
                text = git.read_text(commit, stored[name][0]) if name in stored else None
                old = Cassette() if text is None else parse_cassette(text, f"{name} at {ref}")
                new = read_cassette(present[name], name) if name in present else Cassette()
            except InvaryError as error:
                unreadable.append(str(error).partition("\n")[0])
                continue
            found = list(_changes(name, old, new, Secrets(root)))
            changes += found
            alike += not found
    return RecordingChanges(
        ref=ref,
        changes=tuple(changes),
        alike=alike,
        untouched=untouched,
        unreadable=tuple(unreadable),
    )


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _parts(name: str) -> list[str]:
    """The suite, the provider and the case."""
    return [unquote(part) for part in name.removesuffix(".json").split("/")[1:]]


def _chosen(names: Sequence[str], globs: Sequence[Sequence[str]]) -> list[str]:
    chosen = list(names)
    for at, (what, patterns) in enumerate(zip(("suite", "provider", "case"), globs, strict=True)):
        matching = chosen_names(patterns, (_parts(name)[at] for name in names), f"recorded {what}")
        chosen = [name for name in chosen if _parts(name)[at] in matching]
    return chosen


def _has_content(path: Path, blob: str) -> bool:
    """By git's own id, which spares reading the commit's copy of a file that is the same."""
    try:
        is_readable = path.is_file() and path.stat().st_size <= MAX_TRAFFIC_BYTES
        return is_readable and is_blob(blob, path.read_bytes())
    except OSError:
        return False


def _changes(
    name: str, old: Cassette, new: Cassette, secrets: Secrets
) -> Iterator[RecordingChange]:
    suite, provider, case = _parts(name)
    before, now = (grouped(each.own_calls, lambda c: c.slot.variant) for each in (old, new))
    for variant in {**now, **before}:
        title = title_of_key((suite, case, variant, provider))
        calls = before.get(variant, []), now.get(variant, [])
        (old_samples, old_models), (samples, models) = (_read(own, secrets) for own in calls)
        counts = len(old_samples), len(samples)
        if not all(counts):
            yield RecordingChange(
                name=title, state="added" if samples else "removed", samples=counts
            )
            continue
        edits = [
            *map(secrets.redact_in, _route_edits(*calls)),
            *conversation_edits(old_samples[0], samples[0]),
        ]
        old_replies, replies = _replies(old_samples, samples)
        if edits or replies or models != old_models or counts[0] != counts[1]:
            yield RecordingChange(
                name=title,
                state="changed",
                edits=tuple(shortened(edit, _LONGEST_TEXT) for edit in edits),
                models=None if models == old_models else (old_models, models),
                samples=counts,
                replies_before=old_replies,
                replies=replies,
            )


def _read(calls: Sequence[Interaction], secrets: Secrets) -> tuple[list[Turns], tuple[str, ...]]:
    """The samples, and the models that served them. An old cassette may hold a secret."""
    samples: dict[int, Turns] = {}
    models = set()
    for call in calls:
        reply = read_response(call.status, call.body)
        said = reply_text(reply, call.body)
        said += " (cut off)" * any(choice.cut_off for choice in reply.choices)
        for name, value in call.renamed.items():
            said = said.replace(value, name)
        samples.setdefault(call.slot.sample, []).append(
            (secrets.redact_body(call.request), secrets.redact(said))
        )
        models.add(reply.model or "")
    return list(samples.values()), tuple(sorted(filter(None, models)))


def _route_edits(old: Sequence[Interaction], new: Sequence[Interaction]) -> Iterator[Edit]:
    before, now = (", ".join(sorted({matched_url(c.url) for c in calls})) for calls in (old, new))
    if before != now:
        yield Edit(where="URL", removed=before, added=now)
    before, now = (", ".join(sorted({c.named_model for c in own} - {""})) for own in (old, new))
    if before and now and before != now:
        yield Edit(where="model that the code names, which is not asked", removed=before, added=now)
    sides = [{call.headers for call in calls} for calls in (old, new)]
    if UNKNOWN not in sides[0] and sides[0] - {""} != sides[1] - {""}:
        removed, added = (", ".join(sorted(own - {""})) or "none" for own in sides)
        yield Edit(where="digest of the headers", removed=removed, added=added)


def _replies(old: Sequence[Turns], new: Sequence[Turns]) -> tuple[Replies, Replies]:
    texts: dict[tuple[str, ...], str] = {}

    def text_of(sample: Turns) -> str:
        """The same for the same replies, in whichever order parallel calls had them."""
        saids = [said for _, said in sample]
        key = tuple(sorted(re.sub(r"\bid-\d+", "id", said) for said in saids))
        return texts.setdefault(key, "\n".join(saids))

    before, now = (Counter(map(text_of, each)) for each in (old, new))
    if all(before[text] * len(new) == now[text] * len(old) for text in {*before, *now}):
        return (), ()

    def listed(own: Counter[str], other: Counter[str]) -> Replies:
        """Those that the other lacks come first, each cut to where it differs."""
        usual = other.most_common(1)[0][0]
        ordered = sorted(own.most_common(), key=lambda pair: pair[0] in other)
        return tuple((around(t, difference_in(t, usual), _LONGEST_TEXT), n) for t, n in ordered)

    return listed(before, now), listed(now, before)
