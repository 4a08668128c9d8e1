"""What a run was asked to do."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from invary_ci.calls.modes import Mode
from invary_ci.gate.baseline import Baseline
from invary_ci.results.result import FailOn

CaseKey = tuple[str, str, str]  # suite, case, provider: what one cassette holds


class Options(Struct, frozen=True, kw_only=True):
    mode: Mode = "replay"
    providers: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()  # globs
    samples: int | None = None
    concurrency: int | None = None
    max_calls: int | None = None
    shard: tuple[int, int] | None = None  # index from 1, and count
    fail_on: FailOn = "regression"
    cassettes: Path | None = None  # in place of the project's folder
    baselines: Mapping[str, Baseline] | None = None  # by suite, in place of the project's files
    keep_traffic: bool = False  # one request and reply for each result, for a report to show
    keep_samples: bool = False  # every request and reply, uncut
    only: frozenset[CaseKey] | None = None
    keep_entries: bool = False  # for each result, the entry that a baseline would store
    confirm_changes: bool = False  # improvements and new answers too, and not only drops
    night: str = ""  # under which a history keeps a refresh
    is_patient: bool = True  # or else only a throttle is retried, since the error is wanted
    saves_failures: bool = True  # for `invary keep`

    def samples_for(self, own: int) -> int:
        """A refresh takes at least a case's `own`, or a plain run could not replay its files."""
        return max(self.samples or own, own if self.confirm_changes else 1)

    @property
    def local_width(self) -> int:
        """How much runs at once where no provider sets the pace."""
        return self.concurrency or 2 * (os.cpu_count() or 1)

    @property
    def is_filtered(self) -> bool:
        return bool(self.providers or self.cases or self.only is not None)
