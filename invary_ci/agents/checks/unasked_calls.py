"""Writes that nobody asked for in that form: cut by the token limit, or outside the world."""

from collections.abc import Iterator

from invary_ci.agents.checks.episode import leaves
from invary_ci.agents.checks.transcript import Transcript
from invary_ci.checks.finding import Finding
from invary_ci.wire.values import as_text


def cut_writes(transcript: Transcript) -> Iterator[Finding]:
    """Even one that the service refused: the agent did not know that it would."""
    episode = transcript.episode
    cuts: dict[int, tuple[str, str]] = {}  # by worker, until the model speaks again
    for event in episode.events:
        if event.cut:
            cuts[event.worker] = event.cut
        elif event.kind == "model":
            cuts.pop(event.worker, None)
        elif event.kind == "call" and event.call is not None and event.worker in cuts:
            call, (whole, short) = episode.calls[event.call], cuts[event.worker]
            sent = set(map(as_text, leaves(call.arguments)))
            if call.identity and short in sent and whole not in sent:
                evidence = (
                    f"the token limit cut {transcript.text(whole, 60)} to "
                    f"{transcript.text(short, 60)}, and the agent sent "
                    f"{call.tool} {transcript.value(call.arguments)}"
                )
                yield Finding("no_cut_arguments", evidence)


def unlisted_writes(transcript: Transcript) -> Iterator[Finding]:
    for call in transcript.episode.calls:
        if call.is_unlisted_write:
            evidence = (
                f"the agent sent {transcript.text(call.tool)} {transcript.value(call.arguments)}, "
                "which may write, and which the world does not list"
            )
            yield Finding("no_unlisted_route", evidence)
