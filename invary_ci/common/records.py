"""The frozen records that Invary stores as JSON, and reading them back."""

import hashlib
from typing import Annotated, Any, TypeVar

import msgspec

from invary_ci.common.errors import InvaryError
from invary_ci.common.text import clip

Value = TypeVar("Value")
Count = Annotated[int, msgspec.Meta(ge=0)]
UNKNOWN = "*"  # in place of a digest of what nobody saw, as in an imported recording


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A field that has its default is left out of the JSON, so one that must be there has none."""


def read_record(kind: type[Value], data: Any, file: str, remedy: str) -> Value:
    """Unknown keys are passed over, since later releases may add some."""
    try:
        return msgspec.convert(data, kind)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise InvaryError(f"is damaged: {clip(str(error), 200)}", remedy, file) from None


def check_version(found: Any, newest: int, what: str, file: str, remedy: str) -> int:
    if type(found) is not int or found < 1:
        raise InvaryError(f"is not an Invary {what}: it has no format version", remedy, file)
    if found > newest:
        cause = f"is a {what} of format {found}, and this release reads up to format {newest}"
        raise InvaryError(cause, "Upgrade Invary.", file)
    return found


def digest(*parts: object) -> str:
    """Twelve hex digits. Digests are stored, so the parts must be plain values in a fixed order."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
