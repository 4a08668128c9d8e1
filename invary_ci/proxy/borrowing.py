"""A test's first sample, whose replies are those in the cassettes of the user's own recorder."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from invary_ci.calls.cassette import Interaction
from invary_ci.calls.forwarded import Received, stored_headers
from invary_ci.calls.mismatch import explain_miss
from invary_ci.calls.recorder import reply_in
from invary_ci.common.errors import NotJudged
from invary_ci.common.text import clip
from invary_ci.proxy.bodies import bytes_of, document_in, document_of
from invary_ci.proxy.destinations import Address, api_path
from invary_ci.proxy.host_calls import OF_THE_MOMENT
from invary_ci.proxy.lender import Loan, is_same_body
from invary_ci.proxy.matching import compared
from invary_ci.proxy.recording import Answered, ProxiedCall, Recording, Send
from invary_ci.wire import aws_events, azure
from invary_ci.wire.comparing import MODEL_KEY
from invary_ci.wire.formats import format_at


class Borrowing(Recording):
    """It sends nothing, and stores each reply with the request that the program makes today."""

    is_sole_provider = False  # of its suite, so that no other may have given these replies

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._loans: dict[int, tuple[ProxiedCall, Loan]] = {}  # by turn

    async def answer(self, call: ProxiedCall, send: Send) -> Answered:
        loan = loan_for(call, self, self.is_sole_provider)
        if loan is None:
            raise NotJudged(self._why_none(call), "")
        status = loan.call.status
        if _is_passing(loan):
            cause = (
                f"{self._name_of(loan.cassette.path)} answers with HTTP {status}, an error of the "
                "account or the moment, which Invary never records"
            )
            raise NotJudged(cause, "If the test is about that error, leave it out with --deselect.")

        async def lend() -> Received:
            return received(loan, call, self)

        answered = await super().answer(call, lend)
        self._loans[answered[1].slot.turn] = call, loan
        return answered

    def borrowed(self) -> Iterator[tuple[Interaction, str, bool]]:
        """Once its holes are known. Each with how the request that it answered differs, if it does,
        and whether the recorder would mind.
        """
        for turn, (call, loan) in sorted(self._loans.items()):
            own, theirs = self.sent[turn].interaction, _request_in(loan, call)
            matcher = self.anew().matcher
            edit = ""
            is_same = is_same_request(loan, call)
            if not (is_same or matcher.compare(own, compared(call.url, theirs)).is_same):
                then = replace(own, sent=self.secrets.redact_body(bytes_of(theirs)))
                edit = explain_miss([then], own).edit or "in its spelling alone"
            name = self._name_of(loan.cassette.path)
            own = replace(own, borrowed=name, is_stale=bool(edit), recorded_at=loan.recorded_at)
            yield own, edit, loan.cassette.matches_body

    def _name_of(self, path: str) -> str:
        return os.path.relpath(path, self.recorder.root).replace(os.sep, "/")

    def _why_none(self, call: ProxiedCall) -> str:
        files = list(self.lender.files.values())
        if damaged := next((each for each in files if each.error), None):
            said = damaged.error.replace(f"{self.recorder.root}{os.sep}", "")
            return f"{self._name_of(damaged.path)} cannot be read: {clip(said, 200)}"
        names = " or ".join(self._name_of(each.path) for each in files) or "its recorder"
        return f"no call in {names} answers its {call.method} {clip(call.url, 200)}"


def loan_for(call: ProxiedCall, recording: Recording, is_sole_provider: bool) -> Loan | None:
    """Raises NotJudged. An error that the client met, and then got past, is left out."""
    here = Address.of(call.url)
    # The tests' SDK is led to the provider under test, wherever it went without Invary.
    stands_in = is_sole_provider and call.is_tested
    is_replaced = call.is_tested and recording.program.network.model == "provider"

    def fits(loan: Loan) -> bool:
        if call.target == "host":
            return loan.is_for(call.url)
        if _api_of(loan.call.path) != _api_of(call.url.partition("?")[0]):
            return False
        if is_replaced and isinstance(call.body, dict):
            asked = _request_in(loan, call)
            if not isinstance(asked, dict) or asked.get(MODEL_KEY) != call.body.get(MODEL_KEY):
                return False
        return stands_in or loan.is_at(here)

    def next_of(among: Callable[[Loan], bool]) -> Loan | None:
        return recording.lender.lend(call.method, among, lambda each: is_same_request(each, call))

    return next_of(lambda each: fits(each) and not _is_passing(each)) or next_of(fits)


def received(loan: Loan, call: ProxiedCall, recording: Recording) -> Received:
    """Raises NotJudged."""
    response, is_host = loan.call.response, call.target == "host"
    body, headers = loan.body_of(response, call.target == "chat"), dict(response.headers)
    body = loan.call.without_keys(body)
    body = recording.secrets.without_secrets(body) if is_host else body
    body = aws_events.with_error_type(body, headers.get(aws_events.ERROR_HEADER, ""))
    # A recorder may have taken every header out.
    usual = "text/event-stream" if body.startswith((b"data:", b"event:")) else "application/json"
    kept = stored_headers(headers, recording.secrets.in_header) if call.target != "chat" else {}
    reply = reply_in(call.target, loan.call.status, body, call.provider)
    return Received(reply, loan.call.status, headers.get("content-type", usual), body, headers=kept)


def _is_passing(loan: Loan) -> bool:
    return loan.call.status in (401, *OF_THE_MOMENT) or loan.call.status >= 500


def _api_of(path: str) -> object:
    api = format_at(path) or api_path(path) or path.rpartition("/")[2]
    return api, azure.deployment_in(path)


def _request_in(loan: Loan, call: ProxiedCall) -> Any:
    """In the form that `call` has."""
    sent = loan.body_of(loan.call.request, is_text=False)
    if call.target == "host":
        return document_of(sent)
    body = document_in(sent, dict(loan.call.request.headers).get("content-type", ""))
    wire = format_at(loan.call.path) if call.target == "chat" else None
    return wire.incoming(loan.call.path, body) if wire and isinstance(body, dict) else body


def is_same_request(loan: Loan, call: ProxiedCall) -> bool:
    return is_same_body(_request_in(loan, call), call.body)
