"""`invary accept`."""

from pathlib import Path
from typing import Any

import click

from invary_ci.checks.check import shown_names
from invary_ci.cli import flags, output
from invary_ci.common.text import counted
from invary_ci.gate.baseline import Entry, baseline_name, served_by
from invary_ci.operations.accept import Revision, accept, accepted_shifts
from invary_ci.report.blocks import Code, Inline, Line, Mark, Section, first_items, prose
from invary_ci.results.result import grouped, title_of_key
from invary_ci.run.baselines import suites_with_a_baseline
from invary_ci.run.job import Options
from invary_ci.run.plan import suite_names

_MOST_LISTED = 40


@click.command("accept")
@flags.selection
@flags.cassettes
@click.option(
    "--reason",
    metavar="TEXT",
    help="Why you accept the regressions. It is stored beside each, for the reviewer.",
)
def command(
    suites: tuple[str, ...], directory: Path | None, reason: str | None, **given: Any
) -> int:
    """Store the baseline, from a replay of the cassettes.

    \b
    Examples:
      invary accept
      invary accept triage --reason "the new model is cheaper, and we now trim the input"
    """
    project = flags.project_at(directory)
    present = suite_names(project, ())
    gone = [name for name in suites_with_a_baseline(project.root) if name not in present]
    options = Options(**given, gone_suites=tuple(word for word in suites if word in gone))
    others = [word for word in suites if word not in gone]
    is_all_gone = not others if suites else gone and not present
    loaded = [] if is_all_gone else flags.load(directory, others)[1]
    revisions, warnings = accept(project, loaded, options, reason)
    output.show(map(describe, revisions), [[Mark("Note: ", "warn"), *prose(w)] for w in warnings])
    return 0


def describe(revision: Revision) -> Section:
    old, new = revision.old, revision.new
    if new is None:
        why = f"{counted(len(old.entries), 'result')} went with its suite" if old else "renamed"
        return Section([Code(baseline_name(revision.suite)), f" deleted: {why}"], [])
    failing = sum(entry.status == "fail" for entry in new.entries.values())
    state = (
        "written" if old is None else "updated" if old != new or revision.renames else "unchanged"
    )
    summary = (
        f" {state}: {counted(len(new.entries), 'result')}, {counted(failing, 'known failure')}"
    )
    lines: list[Line] = []
    earlier = grouped(old.entries.values() if old else (), lambda entry: entry.provider)
    for name, entries in grouped(new.entries.values(), lambda entry: entry.provider).items():
        now, before = (", ".join(served_by(own).models) for own in (entries, earlier.get(name, ())))
        if before and now and now != before:
            lines.append([Code(name), " now serves ", Code(now), ", was ", Code(before)])
    changes = [pair for pair in revision.changes() if old or (pair[1] and pair[1].status == "fail")]
    changes.sort(key=lambda pair: not (pair[1] and pair[1].reason))
    lines += [_change(*pair) for pair in changes]
    shifts = accepted_shifts(revision.suite, old, new) if old else ()
    lines += [[Mark("new behaviour accepted ", "warn"), *line] for _, line in shifts]
    for keys in revision.renames.items():
        now, before = map(title_of_key, keys)
        lines.append([Mark("renamed ", "quiet"), Code(before), " to ", Code(now)])
    items = first_items(lines, _MOST_LISTED)
    return Section([Code(baseline_name(revision.suite)), summary], [items])


def _change(before: Entry | None, now: Entry | None) -> Line:
    entry = now or before
    assert entry is not None
    name = Code(f"{entry.case} / {entry.variant} @ {entry.provider}")
    if now is None:
        return [Mark("removed ", "warn"), name]
    label = Mark("new " if before is None else "changed ", "quiet")
    if now.status == "fail":
        regressed = before is not None and now.reason and now.counts.is_below(before.counts)
        label = Mark("regression accepted ", "bad") if regressed else Mark("known failure ", "warn")
    elif before and now.reason and before.answer == now.answer:
        label = Mark("regression accepted ", "bad")
    elif before and now.reason:
        label = Mark("new answer accepted ", "bad")
    elif before and before.status == "fail":
        label = Mark("fixed ", "good")
    line: list[Inline] = [
        label,
        name,
        f" {now.counts}" + (f", was {before.counts}" if before else ""),
    ]
    if now.failed:
        line += [" ", Code(shown_names(now.failed))]
    if before and before.answer != now.answer:
        line += [
            "; answers ",
            Code(now.answer or "nothing"),
            ", was ",
            Code(before.answer or "nothing"),
        ]
    return line
