"""`invary import`."""

import shlex
from pathlib import Path

import click
from msgspec.structs import replace

from invary_ci.calls.captures.reading import read_capture
from invary_ci.cli import flags, output
from invary_ci.common.documents import load_document
from invary_ci.common.text import counted
from invary_ci.operations.importing import import_captured

_MOST_LISTED = 20


@click.command("import")
@click.argument("trace", type=flags.PATH)
@click.option("--request", type=flags.PATH, metavar="FILE", help="The request, if TRACE lacks it.")
@click.option(
    "--suite",
    default="imported",
    show_default=True,
    metavar="NAME",
    help="The suite to make or add to.",
)
@click.option("--case", metavar="NAME", help="The case's name. Default: from the user's words.")
@flags.provider_names("The provider of a new suite. Default: the one with the request's model.")
@click.option("--pin-args", is_flag=True, help="Expect the same arguments, not just the same tool.")
@flags.directory
def command(
    trace: Path,
    request: Path | None,
    suite: str,
    case: str | None,
    providers: tuple[str, ...],
    pin_args: bool,
    directory: Path | None,
) -> int:
    """Turn captured requests and replies into contract cases.

    TRACE is anything that `invary check` reads.

    \b
    Examples:
      invary import tests/cassettes/test_refund.yaml
      invary import reply.json --request request.json --suite refunds --case lost-quote
    """
    project, name = flags.project_at(directory), trace.as_posix()
    recording = read_capture(trace, name)
    traces = list(recording)
    if request:
        document = load_document(request, request.as_posix())
        document.entries()
        traces = [replace(traced, request=document.data()) for traced in traces]
    done = import_captured(
        project, traces, name, suite, case, providers, pin_args, recording.secrets
    )
    for added in done.added[:_MOST_LISTED]:
        recorded = done.replayable.get(added)
        note = ", with its cassette" if recorded else ""
        if recorded and added in done.unrecorded:
            note = f", with a cassette for {', '.join(recorded)} only"
        output.say(f"added  {added}{note}")
    notes = [f"{counted(len(done.added), 'case')} added to {done.file}"]
    notes += [f"{counted(done.known, 'request')} there already"] if done.known else []
    notes += [recording.skipped_note] if recording.skipped else []
    output.say("; ".join(notes) + ".")
    for reason, count in done.passed_over.items():
        output.say(f"{counted(count, 'call')} passed over: {reason}.")
    if done.redacted:
        output.say(f"A recorded key or cookie was redacted in {counted(done.redacted, 'call')}.")
    if done.added:
        output.say("Captured text can be personal: read it, and check `expect`, before you commit.")
        output.say(f"Next: invary run {shlex.quote(suite)} --mode missing")
    return 0
