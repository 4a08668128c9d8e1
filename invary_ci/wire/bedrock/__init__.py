"""Amazon Bedrock's two APIs: Converse, and `invoke` with the bodies of Anthropic's Messages."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from invary_ci.wire import aws_events, messages
from invary_ci.wire.bedrock import replies, requests
from invary_ci.wire.request import Prompt
from invary_ci.wire.values import string
from invary_ci.wire.wire_format import WireFormat

_AT_AWS: dict[str, Any] = {
    "version_path": "",
    "key_header": "authorization",
    "more_headers": lambda key, url: {},
    "base_url_variables": {
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "",
        "ANTHROPIC_BEDROCK_BASE_URL": "",
    },
    "key_variable": "",  # AnthropicBedrock refuses to get a key beside credentials
    "is_signed": True,
    "stream_type": aws_events.CONTENT_TYPE,
    "write_error": replies.write_error,
}


def _write_invoke(model: str, prompt: Prompt, params: Mapping[str, Any]) -> bytes:
    version = {"anthropic_version": "bedrock-2023-05-31"}
    return messages.FORMAT.write_request(model, prompt, {**version, **params})


def _is_claudes(body: Mapping[str, Any]) -> bool:
    """Only Bedrock and Vertex have the version in the body."""
    version = string(body.get("anthropic_version"))
    return "messages" in body and bool(version) and not version.startswith("vertex")


CONVERSE = WireFormat(
    name="bedrock",
    path="/model/{model}/converse",
    stream_path="/model/{model}/converse-stream",
    write_request=requests.write_request,
    is_request=requests.is_request,
    read_request=requests.read_request,
    is_body=replies.is_body,
    read_body=replies.read_body,
    is_event=replies.is_event,
    read_events=replies.read_events,
    write_body=replies.write_body,
    write_events=replies.write_events,
    result_key="toolUseId",
    signature_key="signature",
    settings_key="inferenceConfig",
    setting_names=requests.SETTINGS,
    chat_params=requests.chat_params,
    chat_form=requests.in_chat_form,
    loses_in_chat_form=requests.loses_in_chat_form,
    arguments_are_objects=True,
    read_part=replies.read_part,
    first_events=("messageStart",),
    last_events=("metadata",),
    finish_key="stopReason",
    call_reasons=("tool_use", "guardrail_intervened", "malformed_tool_use"),
    echo_without_reasoning=requests.without_reasoning,
    draft_parts=replies.draft_parts,
    **_AT_AWS,
)
INVOKE = replace(
    messages.FORMAT,
    name="bedrock-invoke",
    path="/model/{model}/invoke",
    stream_path="/model/{model}/invoke-with-response-stream",
    write_request=_write_invoke,
    is_request=_is_claudes,
    shares_path=True,
    replies_as=messages.FORMAT.name,
    is_body=lambda body: False,
    is_event=lambda event: False,
    **_AT_AWS,
)
