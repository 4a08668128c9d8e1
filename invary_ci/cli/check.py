"""`invary check`."""

import json
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from invary_ci.calls.captures.reading import read_capture
from invary_ci.calls.secrets import Secrets
from invary_ci.cli import flags, reports
from invary_ci.common.documents import load_document
from invary_ci.operations.check import check_captured
from invary_ci.project.config import find_root
from invary_ci.project.invariants import read_check_settings
from invary_ci.results.contrast import reply_text
from invary_ci.results.result import ShownExchange


@click.command("check")
@click.option(
    "--trace",
    type=flags.PATH,
    required=True,
    metavar="FILE",
    help="A reply, a tool call, a stream, JSON Lines, a cassette, HAR or nock.",
)
@click.option(
    "--schema",
    type=flags.PATH,
    metavar="FILE",
    help="Tools, a request body or a JSON Schema. Default: the recorded request's tools.",
)
@click.option("--invariants", type=flags.PATH, metavar="FILE", help="A file like invariants.yaml.")
@flags.fail_on
@reports.flags
def command(trace: Path, schema: Path | None, invariants: Path | None, **given: Any) -> int:
    """Judge saved traffic. It needs no key and no configuration.

    \b
    Example:
      invary check --trace examples/trace-single-quotes.json --schema examples/tool-schema.json
    """
    destinations = reports.take_destinations(given)
    reports.claim(destinations, [trace, schema, invariants])
    offered, rules = (load_document(p, p.as_posix()) if p else None for p in (schema, invariants))
    check_settings = read_check_settings(rules)
    capture = read_capture(trace, trace.as_posix())
    report = check_captured(capture, trace.as_posix(), offered, check_settings, given["fail_on"])
    if capture.skipped:
        warnings = (*report.warnings, f"{capture.skipped_note}.")
        report = replace(report, skipped_calls=capture.skipped, warnings=warnings)
    if destinations.get("html"):
        results = []
        for result, captured in zip(report.results, capture, strict=True):
            sent = (
                json.dumps(captured.request, ensure_ascii=False) if captured.request else "(none)"
            )
            said = reply_text(captured.reply)
            traffic = ShownExchange.of(sent.encode(errors="replace"), captured.body, said)
            results.append(replace(result, traffic=traffic))
        report = replace(report, results=tuple(results))
    redact = Secrets(find_root(Path.cwd())).redact_in
    report = replace(report, results=tuple(each.redacted(redact) for each in report.results))
    return reports.deliver(report, destinations)
