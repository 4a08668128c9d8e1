"""One sample's requests: which recording answers each, and how a new one is stored."""

import platform
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction
from invary_ci.calls.secrets import Secrets
from invary_ci.common.errors import NotJudged
from invary_ci.common.names import matched_url
from invary_ci.common.secret_rules import is_placeholder
from invary_ci.common.volatile import SHORTEST_ID, whole_word
from invary_ci.project.program import Program
from invary_ci.proxy.bodies import bytes_of, document_of
from invary_ci.proxy.matching import Fitting, compared
from invary_ci.proxy.naming import Names
from invary_ci.proxy.twins import Twins
from invary_ci.wire.fragments import substituted, whole_texts


class Sent(Struct):
    """A new call. Its holes are known only after a second run, and it is then stored again."""

    interaction: Interaction
    document: Any  # prepared, and still with no holes
    patterns: Sequence[str]  # those that were declared by then


class Matcher:
    def __init__(self, program: Program, fixed_text: str, secrets: Secrets) -> None:
        self.program, self.secrets = program, secrets
        self.names = Names(fixed_text, program.network.volatile, _machine_patterns())
        self.names.redact = secrets.redact
        self.edited_date: tuple[str, str] | None = None  # which hindered the latest search
        self._documents: dict[int, tuple[Interaction, Any]] = {}  # each recording is parsed once

    @contextmanager
    def within_limits(self) -> Iterator[None]:
        try:
            yield
        except (TimeoutError, RecursionError):
            program = self.program.key
            cause = f"the {program}'s request is too complex to match"
            raise NotJudged(cause, f"Simplify the patterns of `{program}.volatile`.") from None

    def document(self, recorded: Interaction) -> Any:
        if id(recorded) not in self._documents:
            document = compared(recorded.url, document_of(recorded.request))
            self._documents[id(recorded)] = recorded, document
        return self._documents[id(recorded)][1]

    def compare(self, recorded: Interaction, now: Any) -> Fitting:
        fitting = Fitting(recorded, self.names, self.secrets)
        fitting.compare(self.document(recorded), now)
        return fitting

    def first_same(self, left: Iterable[Interaction], now: Any) -> Fitting | None:
        self.edited_date = None
        for each in left:
            if (fitting := self.compare(each, now)).is_same:
                return fitting
            self.edited_date = self.edited_date or fitting.fit.edit
        return None

    def rearranged(
        self, twins: Twins, left: Iterable[Interaction], now: Any
    ) -> Iterator[tuple[Interaction, Any]]:
        """Those that have the same of their replies as this request, and it in their order."""
        prepared = self.names.prepared(now)
        for each in left:
            if other := twins.rearranged(self.document(each), prepared):
                yield each, other

    def filled_reply(self, fitting: Fitting, words: Mapping[str, str]) -> bytes:
        """The recorded one, with what fills its holes in this sample from now on."""
        found, fit = fitting.recorded, fitting.fit
        self.secrets.adopt(fitting.fillers)
        self.names.values = fit.values
        self._documents.pop(id(found), None)
        times = {f"time-{n}": value for n, value in enumerate(fit.times, 1)}
        now, then = self._values(times), found.renamed | fitting.declared_since
        changes = {old: now[name] for name, old in then.items() if now.get(name, old) != old}
        dates = {f"time-{old}": old for old in fit.moved}
        for old in _repeated(dates, found.body).values():
            changes[old] = fit.moved[old]
            self.names.recorded_dates[changes[old]] = old
        body = found.body
        if changes := {**changes, **words}:
            body = bytes_of(substituted(body.decode(errors="surrogateescape"), changes))
        return self.secrets.put_back(body)

    def new(self, unanswered: Interaction, now: Any) -> Sent:
        return Sent(unanswered, self.names.prepared(now), tuple(self.names.patterns()))

    def as_stored(self, sent: Sent) -> Interaction:
        named, own = self.names.named(sent.document, sent.patterns), sent.interaction
        origin = "/".join(own.url.split("/")[:3])
        return replace(
            own,
            url=named.document["url"].replace(matched_url(origin), origin, 1),
            sent=bytes_of(named.document["body"]),
            holes=named.holes,
            renamed=_repeated(self._values(named.times), own.body),
        )

    def _values(self, times: Mapping[str, str]) -> dict[str, str]:
        local = {name: value for value, name in self.names.local.items()}
        return local | self.names.values | dict(times)


def _repeated(values: Mapping[str, str], body: bytes) -> dict[str, str]:
    """Not a time that is also part of another, as December 2 is of December 25."""
    # Joining a long stream's fragments is slow, and most values are paths, which few replies have.
    has_slash = b"/" in body or b"\\u002" in body
    if not (body and any(has_slash or "/" not in value for value in values.values())):
        return {}
    text = "\n".join(whole_texts(body.decode(errors="replace")))
    found = {name: value for name, value in values.items() if value in text}
    return {
        name: value
        for name, value in found.items()
        if not name.startswith("time-")
        or not re.search(rf"\d{re.escape(value)}|{re.escape(value)}\d", text)
    }


def _machine_patterns() -> list[str]:
    """Its name, unless that is a plain word. As the host of a URL, it says who is called."""
    name = platform.node()
    is_telling = len(name) >= SHORTEST_ID and not is_placeholder(name)
    return [f"(?<!://){whole_word(name)}"] if is_telling else []
