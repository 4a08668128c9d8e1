"""The JSON report. It holds all that `invary merge` needs, and nothing that varies in a replay."""

import json
from dataclasses import replace
from typing import Any

from invary_ci.base.codec import Misshapen, check_version, decode, encode
from invary_ci.base.errors import InvaryError
from invary_ci.base.stats import interval
from invary_ci.results.report import Report
from invary_ci.wire.values import mapping

FORMAT_VERSION = 1
_REMEDY = "Give the file that `invary run --json` wrote."


def render_json(report: Report) -> str:
    """A result a line: readable, and far quicker to write than indented JSON."""
    usage, recorded = report.usage(), report.recorded()
    head = {
        "version": FORMAT_VERSION,
        "verdict": report.verdict,
        "calls": {
            "live": sum(used.live for used in usage.values()),
            "replayed": sum(used.replayed for used in usage.values()),
        },
        "recorded": recorded and {"oldest": recorded[0], "newest": recorded[1]},
        "providers": {name: encode(used) for name, used in usage.items()},
        **encode(replace(report, results=[])),
        "metrics": [encode(m) | {"interval": interval(m.count, m.total)} for m in report.metrics],
        "served": [encode(s) | {"model_changed": s.model_changed} for s in report.served],
    }
    del head["results"]
    lines = [f" {_dumps(key)}: {_dumps(value)}," for key, value in head.items()]
    results = ",\n".join(
        "  " + _dumps(encode(result) | {"interval": interval(result.passed, result.samples)})
        for result in report.results
    )
    return "\n".join(["{", *lines, ' "results": [', results, " ]", "}", ""])


def read_json_report(data: Any, name: str) -> Report:
    check_version(mapping(data).get("version"), FORMAT_VERSION, "report", name, _REMEDY)
    try:
        report = decode(Report, data)
    except Misshapen as error:
        raise InvaryError(f"is damaged: {error}", _REMEDY, name) from None
    for result in report.results:
        known = (counts for counts in (result.counts, result.before, result.screening) if counts)
        if any(counts.failed < 0 for counts in known):
            raise InvaryError(f"is damaged: `{result.case}` has impossible counts", _REMEDY, name)
    return report


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
