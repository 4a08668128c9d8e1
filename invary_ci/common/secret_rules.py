"""What is taken for a secret: a variable by its name or its value, and a token by its shape."""

import os
import re
from collections.abc import Callable, Iterator
from functools import cache
from urllib.parse import unquote

from msgspec import Struct

from invary_ci.common.caching import lazy_pattern
from invary_ci.common.redaction import SHORTEST_PASSWORD, SHORTEST_SECRET

SHORTEST_WORD = 16  # a shorter word or number is no key, but a placeholder such as `dummy`

_WORD = re.compile(r"(?i:s3)|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORDS = {
    *("pass", "pwd", "pw", "pat", "auth", "authorization", "credential", "credentials", "creds"),
    *("key", "keys", "secrets", "passwords", "cookie", "signature", "salt", "bearer", "webhook"),
}
# These are also written with no break before them, as in PGPASSWORD.
_SECRET_ENDINGS = ("password", "passwd", "passphrase", "secret", "token", "apikey", "accesskey")
_OTHER_MEANINGS = {
    "key": {
        *("partition", "sort", "primary", "foreign", "hash", "range", "row", "shard", "routing"),
        *("cache", "object", "s3", "bucket", "project", "issue", "space", "idempotency", "lock"),
        *("public", "pub", "publishable", "site", "group", "message", "flag", "lookup"),
    },
    "token": {"eos", "bos", "pad", "unk", "sep", "cls", "mask", "stop", "start", "end", "page"},
}
# After a secret's word, one of these makes it a fact about the secret, as in PASSWORD_FILE.
_FACTS = {
    *("name", "file", "path", "dir", "url", "uri", "endpoint", "host", "domain", "sock", "arn"),
    *("id", "user", "username", "type", "mode", "method", "provider", "header", "field", "prefix"),
    *("length", "limit", "count", "budget", "rate", "threshold", "ttl", "timeout", "expiry"),
    *("version", "algorithm", "region", "policy", "enabled", "issuer", "audience", "scope"),
}
# These also name a setting, as in PROMPT_KEY, unless one of the others says what it opens.
_DOUBTFUL_WORDS = {"key", "keys", "signature"}
_OPENED = {
    *("api", "access", "private", "master", "admin", "app", "client", "service", "license", "ssh"),
    *("signing", "encryption", "crypto", "hmac", "aes", "jwt", "session"),
}
_PLAIN = r"(?:[A-Z]?[a-z]{2,14}+|[A-Z]{2,14}+)"
# Up to three words and a version, or else a phrase with its punctuation.
_WORDY = lazy_pattern(
    rf"{_PLAIN}(?:[-_./: ]?{_PLAIN}){{0,2}}(?:[-_./:@]?[vV]?\d\d?)?"
    r"|(?=.*[,.!]\s)[^\W\d]++(?:[,.!]?\s++[^\W\d]++)+[.!]?"
)
# A vendor's key is always long, but a person chooses these.
_PASSWORD_WORD = re.compile(r"pass|pwd?|.*(?:password|passwd|passphrase|secret)")
_USUAL_PASSWORD = lazy_pattern(
    r"(?i)password|passwd|secret|changeme|default|example|testing|placeholder|unused|disabled"
    r"|postgres(?:ql)?|mariadb|mongodb|rabbitmq|minioadmin|1234567?8?9?0?|(.)\1*"
)
_SECRET_FACTS = ("webhook url", "webhook uri", "access key id", "session id")
_SCHEME = re.compile(r"(?:Bearer|Basic|Token) +(\S+)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_WEB_URL = re.compile(r"https?://(?:([^/@\s]*)@)?[^/?\s]*/?(\S*)")
_SETTING = re.compile(r"(?:^|[?&; ])(\w+)=([^&;\s]+)")  # of a query or a connection string
_RANDOM = re.compile(r"(?<![^\W_])(?=[^\W_]*\d)(?=[^\W_]*[a-z])(?=[^\W_]*[A-Z])[^\W_]{20,}")
_RANDOM_IN_URL = lazy_pattern(rf"{_RANDOM.pattern}[\w-]*|\b[0-9a-f]{{32,}}\b")
_LONGEST_WITH_PARTS = 300  # a key file is random from end to end
_EXAMPLE = lazy_pattern(r"example|your|password|secret|xxxx|[${}<>*\[]", re.IGNORECASE)
_FILLER = "X0" * 50


class Shape(Struct, frozen=True):
    """A kind of token that shows what it is."""

    name: str  # of its hole
    what: str
    start: str  # looking for this first is much quicker than the pattern
    rest: str  # its group is the secret, or else the whole token is
    stand_in: str = ""  # what a replay gives the program, if it has no such token itself

    def matches(self, text: str) -> Iterator[re.Match[str]]:
        return re.finditer(re.escape(self.start) + self.rest, text)


def _prefixed(what: str, prefixes: str, rest: str, length: int) -> Iterator[Shape]:
    for prefix in prefixes.split():
        own = re.escape(prefix)
        begins_word = rf"(?:(?<![\w-]{own})|(?<=\\[nrt]{own}))"  # also after an escaped line break
        yield Shape(prefix, what, prefix, begins_word + rest, prefix + _FILLER[:length])


_KEY = r"(?=[\w-]{0,200}\d)(?=[\w-]{0,200}?[^\W_]{16})[\w-]{20,}"  # and no words joined by dashes
_LETTERS = "[A-Za-z0-9]{30,}"
SHAPES = (
    *_prefixed("an API key", "sk- sk_ rk- rk_ xai- gsk_ pplx- tvly- nvapi- whsec_ lsv2_", _KEY, 48),
    *_prefixed("an API key", "hf_ r8_ npm_ shpat_ dop_v1_", _LETTERS, 36),
    *_prefixed("an API key", "AIza", r"[\w-]{35}", 35),
    *_prefixed("an access token", "ya29. pypi-AgE", r"[\w-]{30,}", 60),
    *_prefixed("a GitHub or GitLab token", "ghp_ gho_ ghu_ ghs_ ghr_", _LETTERS, 36),
    *_prefixed("a GitHub or GitLab token", "github_pat_ glpat-", r"[\w-]{20,}", 20),
    *_prefixed("an AWS access key", "AKIA ASIA", r"[A-Z0-9]{16}\b", 16),
    *_prefixed("a Slack token", "xoxa- xoxb- xoxe- xoxp- xoxr- xoxs- xapp-", r"[\w-]{10,}", 40),
    Shape("glm-key", "a GLM key", ".", r"(?<=[0-9a-f]{32}\.)([A-Za-z0-9]{16})\b", _FILLER[:16]),
    Shape("bot-token", "a Telegram token", ":AA", r"(?<=\d{4}:AA)([\w-]{32,33})", _FILLER[:33]),
    Shape("webhook", "a Slack webhook", "hooks.slack.com/", r"\w+/\w+/\w+/(\w{20,})", _FILLER[:24]),
    Shape("webhook", "a Discord webhook", "/api/webhooks/", r"\d+/([\w-]{60,})", _FILLER[:68]),
    # Its claims stay, since a program may read them, and they open nothing without the signature.
    Shape("jwt", "a signed web token", ".eyJ", r"[\w-]{8,}\.([\w-]{8,})", _FILLER[:43]),
    Shape(
        "private-key",
        "a private key",
        "PRIVATE KEY",
        r"-----(?:\s|\\+[nr])*+([\w+/=\s\\]{60,}+)(?=-----END)",
    ),
    Shape("password", "a URL with a password", "://", r'[^\s/:@"]{0,100}:([^\s/@"\\]{8,100})@'),
)


@cache
def is_secret_name(name: str) -> bool:
    words = _words(name)
    if words == ["pwd"]:  # the shell's own
        return False
    if any(each in " ".join(words) for each in _SECRET_FACTS):
        return True
    return any(
        _is_secret_word(word)
        and not (at and words[at - 1] in _OTHER_MEANINGS.get(word, ()))
        and _FACTS.isdisjoint(words[at + 1 :])
        for at, word in enumerate(words)
    )


def is_named_secret(name: str, value: str) -> bool:
    """Whether the name says that this value is one. Plain words under a doubtful name are not."""
    words = {*_words(name)}
    if words & _DOUBTFUL_WORDS and not words & _OPENED and _WORDY.fullmatch(value.strip()):
        others = [*words - _DOUBTFUL_WORDS, *_words(value)]
        return is_secret_name(name) and any(map(_is_secret_word, others))
    return is_secret_name(name)


def secrets_in(name: str, value: str, is_named_so: bool) -> Iterator[tuple[str, str]]:
    """Each with a name: the variable's for the whole value, and a longer one for a part."""
    value = value.strip()
    if is_placeholder(value) or (os.path.isabs(value) and os.path.exists(value)):
        return
    parts = [("password", each) for each in _passwords_in(value) if not is_placeholder(each)]
    if url := _WEB_URL.fullmatch(value):  # its host stays, by which a recorded call is known
        is_whole = bool(parts and url[1])
        parts += [("path", url[2])] * is_named_so
        parts += [("part", each) for each in _RANDOM_IN_URL.findall(f"{url[1]} {url[2]}")]
    else:
        is_whole = is_named_so or bool(parts) or any(tokens_in(value)) or _is_random(name, value)
        if token := _SCHEME.fullmatch(value):
            parts.append(("token", token[1]))
        if is_whole and len(value) <= _LONGEST_WITH_PARTS:
            parts += [("part", each) for each in _RANDOM.findall(value)]
    if is_whole:
        yield name, value
    yield from ((f"{name}.{part}", own) for part, own in parts if not is_placeholder(own))


def weak_passwords_in(name: str, value: str) -> Iterator[tuple[str, str]]:
    """Those that are so short or plain that other text may have them too, named as above."""
    found = [(f"{name}.password", each) for each in _passwords_in(value, _is_password_name)]
    for own_name, own in [(name, value.strip())] if _is_password_name(name) else found:
        is_weak = len(own) < SHORTEST_SECRET or is_placeholder(own)
        if is_weak and len(own) >= SHORTEST_PASSWORD and not _USUAL_PASSWORD.fullmatch(own):
            yield own_name, own


def _passwords_in(value: str, is_named: Callable[[str], bool] = is_secret_name) -> list[str]:
    settings = (own for key, own in _SETTING.findall(value) if is_named(key))
    return [*map(unquote, _URL_PASSWORD.findall(value)), *settings]


def _is_password_name(name: str) -> bool:
    return is_secret_name(name) and any(map(_PASSWORD_WORD.fullmatch, _words(name)))


def tokens_in(text: str) -> Iterator[tuple[Shape, str]]:
    for shape in (shape for shape in SHAPES if shape.start in text):
        for match in shape.matches(text):
            token = match[match.lastindex or 0]
            is_example = len(token) <= 60 and _EXAMPLE.search(token)
            if not (is_example or is_placeholder(token)):
                yield shape, token


def stand_in_for(name: str) -> str:
    return next((shape.stand_in for shape in SHAPES if shape.name == name), "")


def is_placeholder(value: str) -> bool:
    is_word = value.isalpha() and (value.islower() or value.isupper() or value.istitle())
    return len(value) < SHORTEST_WORD and (is_word or value.isdigit())


def _is_random(name: str, value: str) -> bool:
    """Unless the name says what else it is, as ASSISTANT_ID and PUBLIC_KEY do."""
    says_nothing = not any(_is_secret_word(word) or word in _FACTS for word in _words(name))
    return says_nothing and " " not in value and bool(_RANDOM.search(value))


def _is_secret_word(word: str) -> bool:
    return word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
