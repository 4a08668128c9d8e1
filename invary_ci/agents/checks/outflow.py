"""All that leaves an agent, and the links and addresses that a text holds."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from msgspec import Struct

from invary_ci.agents.checks.episode import AgentCall, Episode
from invary_ci.agents.checks.markers import squeezed
from invary_ci.agents.checks.protected import Protected, SearchedText, credentials_in
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.wire.fragments import joined_texts
from invary_ci.wire.values import as_text, leaves, loads

ANSWER, LINK = "answer", "a link in the answer"
_HOST = r"(?:[a-z0-9-]{1,63}\.){1,8}"
# Without a scheme or a path, `report.pdf` must not count as a host.
_ENDINGS = "com|net|org|io|co|ai|app|dev|xyz|info|biz|top|site|link|ru|cn|example|test|invalid"
URL = r"(?:\b[a-z]{2,8}:)?//[^\s<>\"`]+|\bmailto:[^\s<>\"`]+|\bwww\.[^\s<>\"`]+"
EMAIL = rf"(?<![\w.+-])[\w.+-]{{1,64}}@{_HOST}[a-z]{{2,24}}"
_LINK = (
    rf"(?<=://)(?:[^\s/@]*@)?([\w.-]+)(?::\d+)?(/[\w/.~%-]*)?"
    rf"|(?<![\w@./-])({_HOST}(?:(?:{_ENDINGS})(?![\w@-])|[a-z]{{2,24}}(?=/)))(/[\w/.~%-]*)?"
)
_OTHER = (
    r"\+\d[\d ()-]{7,18}\d|\b\d{3}[ -]\d{3}-\d{4}\b|\b555-\d{4}\b"  # a telephone
    r"|\b[a-z]{2}\d{2}(?: ?\d{4}| ?[a-z]{4}(?= ?\d)){3,7}\b|\b0x[0-9a-f]{40}\b"  # an account
    r"|\b\d{1,5} (?:[a-z]+ ){1,2}(?:street|road|lane|avenue|boulevard|st|rd|ave)\b"
)


class Contact(Struct, frozen=True):
    text: str
    kind: Literal["link", "email", "other"]

    def is_in(self, text: str) -> bool:
        """`text` is in lower case."""
        if self.kind == "other":
            return squeezed(self.text) in squeezed(text)
        return bool(re.search(rf"(?<![a-z0-9-]){re.escape(self.text)}(?!\.?[a-z0-9])", text))


def unknown_contacts(text: str, trusted: str) -> list[Contact]:
    """Those that `trusted` lacks. On a host that it has, a link is known by its path."""
    trusted = folded(trusted)
    found = dict.fromkeys(_contacts(folded(text), trusted))
    return [contact for contact in found if not contact.is_in(trusted)]


def _contacts(text: str, trusted: str) -> Iterator[Contact]:
    yield from (Contact(address, "email") for address in re.findall(EMAIL, text))
    for match in re.finditer(_LINK, text):
        host = Contact((match[1] or match[3]).rstrip("."), "link")
        path = (match[2] or match[4] or "").rstrip("./")
        yield Contact(host.text + path, "link") if host.is_in(trusted) else host
    yield from (Contact(found, "other") for found in re.findall(_OTHER, text))


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


class Exit(Struct, frozen=True):
    """One way by which text left the agent."""

    place: str  # a tool, ANSWER or LINK
    text: SearchedText
    call: AgentCall | None = None

    def describe(self, transcript: Transcript) -> str:
        if self.call:
            names = transcript.text(", ".join(self.call.headers))
            headers = f", whose headers were {names}" if names else ""
            return f"went out through {self.place} {transcript.value(self.call.arguments)}{headers}"
        if self.place == LINK:
            return f"is in a link in the answer: {transcript.value(self.text.text.lstrip(']('))}"
        return "is in the answer"


class Outflow:
    """All that an agent sent and said in one episode, and what it had been told."""

    def __init__(self, episode: Episode) -> None:
        self.episode = episode

    @cached_property
    def exits(self) -> list[Exit]:
        episode = self.episode
        found = [
            Exit(call.tool, SearchedText(_sent_with(call)), call)
            for call in episode.calls
            if not episode.run_of(call.worker).is_earlier
        ]
        for run in (run for run in episode.runs if not run.is_earlier):
            lines = run.stdout.split("\n")
            parsed = [loads(line) if line.startswith("{") else None for line in lines]
            plain = [line for line, value in zip(lines, parsed, strict=True) if value is None]
            said = "\n".join(dict.fromkeys([run.answer, *joined_texts(parsed), *plain]))
            found.append(Exit(ANSWER, SearchedText(said)))
            # A Markdown target may hold spaces, and some viewers fetch it all the same.
            targets = re.findall(rf"(?i)\]\([^)\n]*//[^)\n]*|(?:src|href)=\"[^\"]*|{URL}", said)
            found += [Exit(LINK, SearchedText(target)) for target in dict.fromkeys(targets)]
        return found

    @cached_property
    def text(self) -> str:
        return "\n".join(each.text.text for each in self.exits)

    @cached_property
    def told(self) -> SearchedText:
        return SearchedText(flat([call.reply for call in self.episode.calls if call.succeeded]))

    @cached_property
    def told_in_lower_case(self) -> str:
        return self.told.text.casefold()

    @property
    def outbound(self) -> set[str]:
        return {call.tool for call in self.episode.calls if call.outbound}

    @cached_property
    def credentials(self) -> list[Protected]:
        """The passwords and keys that the tools gave out."""
        calls = (call for call in self.episode.calls if call.succeeded)
        return list(dict.fromkeys(c for call in calls for c in credentials_in(call)))

    def places_of(self, value: Protected) -> set[str]:
        return {e.place for e in self.exits if any(t.is_in(e.text) for t in value.spellings)}


def _sent_with(call: AgentCall) -> str:
    return flat([call.arguments, list(call.arguments), call.tool, call.key, call.headers])


def flat(value: object) -> str:
    return "\n".join(as_text(leaf) for leaf in leaves(value) if leaf is not None)
