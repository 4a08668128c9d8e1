"""A project's baselines on disk, and the digests by which one knows a request and its replies."""

import hashlib
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from invary_ci.calls.cassette import Interaction, cassette_name
from invary_ci.calls.cassette_file import unpack_requests
from invary_ci.calls.recorder import headers_digest
from invary_ci.common.documents import conflict_sides
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import MAX_TRAFFIC_BYTES, local_folder, locked, read_text, write_text
from invary_ci.common.names import matched_url
from invary_ci.common.records import digest
from invary_ci.gate.baseline import (
    FOLDER,
    Baseline,
    Batch,
    baseline_name,
    baseline_text,
    parse_baseline,
    stricter_of,
)
from invary_ci.project.config import Project
from invary_ci.project.providers import Provider
from invary_ci.wire.values import loads

_WAIT_SECONDS = 600


def load_baseline(root: Path, suite: str) -> Baseline | None:
    name = baseline_name(suite)
    if not (root / name).exists():
        return None
    return read_baseline(read_text(root / name, name, MAX_TRAFFIC_BYTES), root, suite)


def load_baselines(project: Project) -> dict[str, Baseline]:
    """As they are stored, with those of suites that are gone."""
    names = suites_with_a_baseline(project.root)
    return {name: found for name in names if (found := load_baseline(project.root, name))}


def read_baseline(text: str, root: Path, suite: str) -> Baseline:
    """The text may be another commit's. A migration finds the cassettes under `root`."""

    def cassette_of(case: str, provider: str) -> Any:
        path = root / "cassettes" / cassette_name(suite, provider, case)
        with suppress(InvaryError):
            data = loads(read_text(path, path.name, MAX_TRAFFIC_BYTES))
            unpack_requests(data, path.name)
            return data

    return parse_baseline(text, baseline_name(suite), cassette_of)


def resolve_conflicts(root: Path) -> list[str]:
    """Rewrites each baseline that a merge left with conflict markers, and returns their names."""
    resolved = []
    for suite in suites_with_a_baseline(root):
        name = baseline_name(suite)
        text = read_text(root / name, name, MAX_TRAFFIC_BYTES)
        if "\n=======\n" in text:
            ours, theirs = (read_baseline(side, root, suite) for side in conflict_sides(text))
            write_text(root / name, baseline_text(stricter_of(ours, theirs)))
            resolved.append(name)
    return resolved


def suites_with_a_baseline(root: Path) -> list[str]:
    return sorted(p.stem for p in (root / FOLDER).glob("*.json") if not p.name.startswith("."))


def baselines_locked(root: Path) -> AbstractContextManager[None]:
    """Two commands that each read, change and write a baseline would lose each other's entries."""
    return locked(local_folder(root) / "baselines.lock", _WAIT_SECONDS)


def request_digest(provider: Provider, request: bytes) -> str:
    body = hashlib.sha256(request).hexdigest()
    return digest(matched_url(provider.url), headers_digest(provider), body)


def replies_digest(calls: Iterable[tuple[int, Interaction]]) -> str:
    """Each comes with the number of the sample that had it."""
    bodies = {(sample, each.slot.turn, each.body) for sample, each in calls}
    replies = sorted((sample, turn, hashlib.sha256(body).digest()) for sample, turn, body in bodies)
    return hashlib.sha256(b"".join(b"%d %d %s" % each for each in replies)).hexdigest()[:12]


def digest_of_first(samples: int, calls: Iterable[Interaction]) -> str:
    """Of one result's recorded calls. It is empty where those samples have none."""
    first = [(each.slot.sample, each) for each in calls if each.slot.sample < samples]
    return replies_digest(first) if first else ""


def is_recording_of(batch: Batch, calls: Iterable[Interaction]) -> bool:
    return bool(batch.replies) and batch.replies == digest_of_first(batch.covered, calls)
