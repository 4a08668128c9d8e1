"""What a check found."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warn"]
SEVERITIES: tuple[Severity, ...] = ("error", "warn")


class Finding(Struct, frozen=True):
    check: str
    evidence: str
    severity: Severity = "error"
    caused_by: str | None = None
    state: Literal["fail", "inconclusive"] = "fail"
    advice: str | None = None  # for this cause, where it differs from its check's

    @property
    def is_cause(self) -> bool:
        """A failure in its own right, and not the echo of another."""
        return self.state == "fail" and self.caused_by is None


def distinct(findings: Iterable[Finding], most_per_check: int) -> tuple[Finding, ...]:
    """A check's causes are counted apart, so that its echoes cannot crowd them out."""
    by_check: dict[tuple[str, bool], list[Finding]] = {}
    for finding in dict.fromkeys(findings):
        by_check.setdefault((finding.check, finding.is_cause), []).append(finding)
    return tuple(finding for own in by_check.values() for finding in own[:most_per_check])
