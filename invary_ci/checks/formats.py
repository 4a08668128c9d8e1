"""JSON Schema's `format`s, by the grammars that it names.

jsonschema's own depend on which packages happen to be installed, and so would a verdict.
"""

import calendar
import ipaddress
import unicodedata
from collections.abc import Callable
from functools import cache, partial

import idna
import regex

from invary_ci.checks.patterns import TIME_LIMIT, is_ecmascript

_TIME = r"(\d\d):([0-5]\d):([0-5]\d|60)(?:\.\d+)?(?:[Zz]|([+-])([01]\d|2[0-3]):([0-5]\d))"
# As in ISO 8601, units may be left out and seconds may have a fraction.
_DURATION = (
    r"P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=\d)(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?)?)"
)
_UUID = r"[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}"
_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_POINTER = r"(?:/(?:[^/~]++|~[01])*+)*+"
_ESCAPE = "%[0-9A-Fa-f]{2}"
_INTERNATIONAL = r"\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\U00010000-\U000efffd"
_PRIVATE = r"\ue000-\uf8ff\U000f0000-\U0010fffd"
_NAME = rf"(?:\w|{_ESCAPE})++"
_VARIABLE = rf"{_NAME}(?:\.{_NAME})*+(?::[1-9]\d{{0,3}}|\*)?"
_TEMPLATE = (
    rf"(?:[!#$&-;=?-\[\]_a-z~{_INTERNATIONAL}{_PRIVATE}]++|{_ESCAPE}"
    rf"|\{{[+#./;?&=,!@|]?{_VARIABLE}(?:,{_VARIABLE})*+\}})*+"
)


@cache
def _compiled(grammar: str) -> regex.Pattern[str]:
    return regex.compile(grammar, regex.ASCII)


def _match(grammar: str, text: str) -> regex.Match[str] | None:
    return _compiled(grammar).fullmatch(text, timeout=TIME_LIMIT)


def _date(text: str) -> bool:
    if not (match := _match(r"(\d{4})-(0[1-9]|1[0-2])-(\d\d)", text)):
        return False
    year, month, day = map(int, match.groups())
    return 1 <= day <= calendar.monthrange(2000 + year % 400, month)[1]


def _time(text: str) -> bool:
    if not (match := _match(_TIME, text)) or int(match[1]) > 23:
        return False
    offset = int(match[5] or 0) * 60 + int(match[6] or 0)
    in_utc = int(match[1]) * 60 + int(match[2]) + (offset if match[4] == "-" else -offset)
    return match[3] != "60" or (in_utc + 1) % (24 * 60) == 0  # a leap second ends a day in UTC


def _date_time(text: str) -> bool:
    return text[10:11] in ("T", "t") and _date(text[:10]) and _time(text[11:])


def _address(version: Callable[[str], object], text: str) -> bool:
    try:
        version(text)
    except ValueError:
        return False
    return "%" not in text  # a zone


_ipv4, _ipv6 = partial(_address, ipaddress.IPv4Address), partial(_address, ipaddress.IPv6Address)


def _hostname(text: str) -> bool:
    return text.isascii() and _idn_hostname(text)


def _idn_hostname(text: str) -> bool:
    if len(text) > 253:
        return False
    written = regex.split("[.。．｡]", text)
    try:
        labels = [idna.ulabel(x) if x[:4].lower() == "xn--" else x for x in written]
        encoded = [x if x.isascii() else idna.alabel(x).decode() for x in labels]
        # One label that is written from the right holds all the others to the rules for that.
        if any(unicodedata.bidirectional(c) in ("R", "AL", "AN") for c in "".join(labels)):
            for label in filter(None, labels):
                idna.check_bidi(label, check_ltr=True)
    except UnicodeError:
        return False
    pairs = zip(written, encoded, strict=True)
    is_canonical = all(a.lower() == b.lower() for a, b in pairs if a.isascii())
    return (
        is_canonical and len(".".join(encoded)) <= 253 and all(_match(_LABEL, x) for x in encoded)
    )


def _email(text: str) -> bool:
    return text.isascii() and _idn_email(text)


def _idn_email(text: str) -> bool:
    local, _, domain = text.rpartition("@")
    atom = r"[\w!#$%&'*+/=?^`{|}~\x80-\U0010ffff-]++"
    if not _match(rf'{atom}(?:\.{atom})*+|"(?:[ !#-\[\]-~\x80-\U0010ffff]|\\[ -~])*+"', local):
        return False
    if literal := _match(r"\[((?i:IPv6):)?(.*)\]", domain):
        return (_ipv6 if literal[1] else _ipv4)(literal[2])
    return len(domain) <= 1000 and _idn_hostname(unicodedata.normalize("NFC", domain))


def _uri(text: str, is_absolute: bool, is_international: bool) -> bool:
    def run(more: str) -> str:
        letters = _INTERNATIONAL * is_international
        return rf"(?:[\w.~!$&'()*+,;=\-{letters}{more}]++|{_ESCAPE})*+"

    authority = rf"(?:{run(':')}@)?(?:\[(?P<literal>[^\]]*+)\]|{run('')})(?::\d*+)?"
    match = _match(
        rf"(?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*+):|(?![^/?#:]*+:))"
        rf"(?://{authority}(?![^/?#])|(?!//)){run(':@/')}"
        rf"(?:\?{run(':@/?' + _PRIVATE * is_international)})?(?:#{run(':@/?')})?",
        text,
    )
    if not match or (is_absolute and not match["scheme"]):
        return False
    literal, future = match["literal"], r"[vV][0-9A-Fa-f]+\.[\w.~!$&'()*+,;=:-]+"
    return literal is None or _ipv6(literal) or bool(_match(future, literal))


FORMATS: dict[str, Callable[[str], object]] = {
    "date": _date,
    "time": _time,
    "date-time": _date_time,
    "duration": partial(_match, _DURATION),
    "email": _email,
    "idn-email": _idn_email,
    "hostname": _hostname,
    "idn-hostname": _idn_hostname,
    "ipv4": _ipv4,
    "ipv6": _ipv6,
    "uri": partial(_uri, is_absolute=True, is_international=False),
    "uri-reference": partial(_uri, is_absolute=False, is_international=False),
    "iri": partial(_uri, is_absolute=True, is_international=True),
    "iri-reference": partial(_uri, is_absolute=False, is_international=True),
    "uri-template": partial(_match, _TEMPLATE),
    "uuid": partial(_match, _UUID),
    "json-pointer": partial(_match, _POINTER),
    "relative-json-pointer": partial(_match, rf"(?:0|[1-9]\d*+)(?:#|{_POINTER})"),
    "regex": is_ecmascript,
}
