"""One shard of a plan, and the digest by which the shards of one run know each other."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from invary_ci.base.records import digest
from invary_ci.base.urls import matched_url
from invary_ci.calls.recorder import headers_digest
from invary_ci.gate.baseline import baseline_text
from invary_ci.results.report import Shard
from invary_ci.run.job import Job, Resources
from invary_ci.run.kinds import kind_of
from invary_ci.run.plan import Plan


def shard_index(suite: str, case: str, count: int) -> int:
    """By a hash of the case's name: it stays put as others come and go, with all its providers."""
    return int(hashlib.sha256(ascii((suite, case)).encode()).hexdigest(), 16) % count + 1


def shard_of(plan: Plan, index: int, count: int) -> Plan:
    own, positions, position = [], list[int](), 0
    for task in plan.tasks:
        results = len(task.case.variant_names)
        if shard_index(task.suite.name, task.case.name, count) == index:
            own.append(task)
            positions += range(position, position + results)
        position += results
    return replace(plan, tasks=own, shard=Shard(index, count, _inputs(plan), tuple(positions)))


def _inputs(plan: Plan) -> str:
    """All that the whole run's verdict rests on, but for where it runs."""
    options, root, resources = plan.options, plan.project.root, Resources(plan)
    files = {root / suite.file for suite in plan.suites} | set(root.glob("invariants.y*ml"))
    cases = []
    for task in plan.tasks:
        case, provider, kind = task.case, task.provider, kind_of(Job(plan, task, resources))
        asked = [(v, kind.first_request(v), kind.whole_identity(v)) for v in case.variant_names]
        endpoint = (
            matched_url(provider.url),
            provider.model,
            provider.params,
            headers_digest(provider),
        )
        cases.append(
            digest(task.key, case.samples, case.pass_rate, asked, endpoint, kind.sources())
        )
        files.update(kind.source_files())
    # In the other modes each shard writes cassettes, and so would differ from the next.
    replayed = [plan.cassettes / task.cassette for task in plan.tasks if options.mode == "replay"]
    baselines = [(name, baseline_text(each)) for name, each in sorted(plan.baselines.items())]
    contents = _contents([*sorted(files), *replayed])
    return digest(cases, baselines, contents, plan.policy, options.samples, options.mode)


def _contents(paths: Iterable[Path]) -> str:
    """Line ends do not count, since shards may run on several systems."""
    whole = hashlib.sha256()
    for path in paths:
        try:
            whole.update(path.read_bytes().replace(b"\r\n", b"\n") + b"\0")
        except OSError:
            whole.update(b"\1")
    return whole.hexdigest()
