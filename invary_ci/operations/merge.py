"""Joining the reports of a run's shards."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import asdict, replace

from invary_ci.common.documents import parse_json
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import MAX_TRAFFIC_BYTES, read_text
from invary_ci.gate.baseline import served_by
from invary_ci.kinds.loader import DETAILS, KINDS
from invary_ci.report.json_report import read_json_report
from invary_ci.results.report import Report, ServedModel, Shard, each_once, in_key_order
from invary_ci.results.result import FailOn, Result, grouped
from invary_ci.run.conclude import conclude, nothing_tried


def merge(paths: Sequence[Path], fail_on: FailOn | None = None) -> Report:
    parts = sorted(((str(path), *_load(path)) for path in paths), key=lambda part: part[2].index)
    if not parts:
        raise InvaryError("there is no report to merge", "Name the shards' JSON reports.")
    first_name, first, whole = parts[0]
    for name, report, shard in parts:
        if fail_on is None and report.fail_on != first.fail_on:
            cause = (
                f"ran with `--fail-on {report.fail_on}`, and {first_name} with `{first.fail_on}`"
            )
            raise InvaryError(cause, "Give every shard the same flags.", name)
        if (shard.count, shard.plan) != (whole.count, whole.plan):
            remedy = "Give every shard the same suites, recordings, baselines and flags."
            raise InvaryError(f"is a shard of another run than {first_name}", remedy, name)
    seen = Counter(shard.index for _, _, shard in parts)
    if repeated := [index for index, times in seen.items() if times > 1]:
        raise InvaryError(f"shard {repeated[0]}/{whole.count} is repeated", "Give each one once.")
    if len(seen) < whole.count:
        missing = next(index for index in range(1, len(seen) + 2) if index not in seen)
        remedy = "Run it, and give its report too. A verdict needs every shard."
        raise InvaryError(f"shard {missing}/{whole.count} is missing", remedy)
    reports = [report for _, report, _ in parts]
    placed = [
        pair
        for _, report, shard in parts
        for pair in zip(shard.positions, report.results, strict=True)
    ]
    positions = [at for _, _, shard in parts for at in {*shard.positions, *shard.skipped}]
    if sorted(positions) != list(range(len(positions))):
        raise InvaryError("the shards do not make up one whole run", "Run them all again.")
    results = tuple(result for _, result in sorted(placed, key=lambda pair: pair[0]))
    if positions and not (results or any(report.skipped_tests for report in reports)):
        raise nothing_tried()
    return conclude(
        replace(
            first,
            shard=None,
            fail_on=fail_on or first.fail_on,
            results=results,
            provisos=tuple(sorted({each for report in reports for each in report.provisos})),
            swaps=tuple(swap for report in reports for swap in report.swaps),
            probes={name: used for report in reports for name, used in report.probes.items()},
            served=tuple(_served(reports, results)),
            unused_cassettes=tuple(
                sorted({name for report in reports for name in report.unused_cassettes})
            ),
            warnings=tuple(dict.fromkeys(text for report in reports for text in report.warnings)),
            skipped_tests=tuple(sorted(t for report in reports for t in report.skipped_tests)),
            lapses=in_key_order(each for report in reports for each in report.lapses),
            base=first.base if all(report.base for report in reports) else None,
            weakened=each_once(each for report in reports for each in report.weakened),
        )
    )


def _load(path: Path) -> tuple[Report, Shard]:
    name = str(path)
    report = read_json_report(
        parse_json(read_text(path, name, MAX_TRAFFIC_BYTES), name), name, DETAILS
    )
    shard = report.shard
    if shard is None:
        raise InvaryError("is not a shard's report", "Run with --shard I/N and --json.", name)
    whole = len(shard.positions) == len(report.results) and 1 <= shard.index <= shard.count
    if not whole or any(result.kind not in KINDS for result in report.results):
        raise InvaryError("is damaged, or from another release", "Run the shard again.", name)
    return report, shard


def _served(reports: Sequence[Report], results: Sequence[Result]) -> Iterator[ServedModel]:
    parts = (each for report in reports for each in report.served)
    by_key = grouped(parts, lambda each: (each.suite, each.provider))
    for key in dict.fromkeys((result.suite, result.provider) for result in results):
        if own := by_key.get(key):
            yield replace(own[-1], **asdict(served_by(own)))
