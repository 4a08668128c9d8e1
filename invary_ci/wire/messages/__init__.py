"""Anthropic Messages."""

import re

from invary_ci.wire.chat_form import loses_detail
from invary_ci.wire.common_keys import read_request
from invary_ci.wire.messages import replies, requests, streams
from invary_ci.wire.wire_format import WireFormat

_TAKES_ONE_KEY = re.compile(
    r"https://(?:api\.anthropic\.com|[^/]*bedrock[^/]*\.(?:api\.aws|amazonaws\.com))[:/]"
)


def _more_headers(key: str, url: str) -> dict[str, str]:
    # Some who serve this format document only the bearer token. Anthropic takes that for an OAuth
    # token, and Bedrock refuses to get both.
    bearer = {"authorization": f"Bearer {key}"} if key and not _TAKES_ONE_KEY.match(url) else {}
    return {"anthropic-version": "2023-06-01", **bearer}


FORMAT = WireFormat(
    name="messages",
    path="/messages",
    write_request=requests.write_request,
    is_request=requests.is_request,
    read_request=read_request,
    is_body=replies.is_body,
    read_body=replies.read_body,
    is_event=streams.is_event,
    read_events=streams.read_events,
    call_marker='"tool_use"',
    write_body=replies.write_body,
    write_events=replies.write_events,
    version_path="/v1",  # Anthropic's clients add it themselves, so vendors leave it out
    key_header="x-api-key",
    more_headers=_more_headers,
    # LangChain reads the second.
    base_url_variables={"ANTHROPIC_BASE_URL": "", "ANTHROPIC_API_URL": ""},
    key_variable="ANTHROPIC_API_KEY",
    result_key="tool_use_id",
    signature_key="signature",
    chat_form=requests.in_chat_form,
    loses_in_chat_form=loses_detail,
    arguments_are_objects=True,
    read_part=replies.read_part,
    first_events=("message_start",),
    last_events=("message_stop",),
    finish_key="stop_reason",
    call_reasons=("tool_use", "pause_turn"),
    framing_faults=streams.framing_faults,
    needs_first_line=streams.needs_first_line,
    echo_without_reasoning=requests.without_reasoning,
    draft_parts=replies.draft_parts,
    write_error=replies.write_error,
)
