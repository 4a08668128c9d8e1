"""OpenAI Responses. Its SDK is that of chat completions, and has the same variables."""

from invary_ci.wire import chat
from invary_ci.wire.chat_form import loses_detail
from invary_ci.wire.common_keys import read_request
from invary_ci.wire.responses import replies, requests, streams
from invary_ci.wire.wire_format import WireFormat

FORMAT = WireFormat(
    name="responses",
    path="/responses",
    write_request=requests.write_request,
    is_request=lambda body: "input" in body and "messages" not in body,
    read_request=read_request,
    is_body=replies.is_body,
    read_body=replies.read_body,
    is_event=streams.is_event,
    read_events=streams.read_events,
    write_body=replies.write_body,
    write_events=replies.write_events,
    base_url_variables=chat.FORMAT.base_url_variables,
    key_variable=chat.FORMAT.key_variable,
    conversation_key="input",
    result_key="call_id",
    signature_key="encrypted_content",
    least_token_limit=16,
    chat_form=requests.in_chat_form,
    loses_in_chat_form=loses_detail,
    read_part=replies.read_part,
    first_events=("response.created",),
    last_events=streams.LAST_EVENTS,
    echo_without_reasoning=requests.without_reasoning,
    draft_parts=replies.draft_parts,
)
