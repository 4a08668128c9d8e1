"""Which variables hold a secret, by the words of their names and by their values."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

SHORTEST_WORD = 16  # a shorter value of letters alone is a placeholder, such as `postgres`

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
_SECRET_FACTS = ("webhook url", "webhook uri", "access key id", "session id")
_SCHEME = re.compile(r"(?:Bearer|Basic|Token) +(\S+)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")


def is_secret_name(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if words == ["pwd"]:  # the shell's own
        return False
    if any(each in " ".join(words) for each in _SECRET_FACTS):
        return True
    return any(
        (word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS))
        and not (at and words[at - 1] in _OTHER_MEANINGS.get(word, ()))
        and _FACTS.isdisjoint(words[at + 1 :])
        for at, word in enumerate(words)
    )


def secrets_in(name: str, value: str, is_named_so: bool) -> Iterator[tuple[str, str]]:
    """Each with a name: the variable's for the whole value, and a longer one for a part."""
    passwords = [each for each in _URL_PASSWORD.findall(value) if not _is_placeholder(each)]
    is_path = os.path.isabs(value) and os.path.exists(value)
    if passwords or (is_named_so and not is_path and not _is_placeholder(value)):
        yield name, value.strip()
        if token := _SCHEME.fullmatch(value):
            yield f"{name}.token", token[1]
    for password in passwords:
        yield f"{name}.password", unquote(password)


def _is_placeholder(value: str) -> bool:
    return len(value) < SHORTEST_WORD and value.isalpha()
