"""Gemini: a prompt as its request, and its request in chat-completions form."""

import mimetypes
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from invary_ci.wire import chat_form, common_keys
from invary_ci.wire.chat_form import STORED, NoChatForm, chat_call, present
from invary_ci.wire.gemini.protobuf import enum_name, fields, repeated, schema_in
from invary_ci.wire.reply_parts import text_of
from invary_ci.wire.request import SYSTEM_ROLES, Prompt, Request, encoded
from invary_ci.wire.values import Json, as_text, dig, loads, mapping, sequence, string

CONFIG = "generationConfig"
NAMES = {
    "max_tokens": "maxOutputTokens",
    "max_completion_tokens": "maxOutputTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "stop": "stopSequences",
    "seed": "seed",
    "n": "candidateCount",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
    "logprobs": "responseLogprobs",
    "top_logprobs": "logprobs",
}
SIGNATURE = "thoughtSignature"
# Google's word for a call that no Gemini made. Newer models refuse one with no signature.
_UNSIGNED = "skip_thought_signature_validator"
_MODES = ("", "AUTO", "ANY", "NONE", "VALIDATED")
_TALK = ("contents", "systemInstruction", "system_instruction", "tools")


def write_request(model: str, prompt: Prompt, params: Mapping[str, Any]) -> bytes:
    system: list[Json] = []
    contents: list[Json] = []
    for message in chat_form.with_result_names(prompt.messages):
        if message["role"] in SYSTEM_ROLES:
            system += _parts(message)
        elif message["role"] == "tool":
            _add_result(contents, {"name": message["name"]}, text_of(message.get("content")))
        else:
            role = "model" if message["role"] == "assistant" else "user"
            contents.append({"role": role, "parts": _parts(message) or [{"text": ""}]})
    for turn in prompt.turns:
        contents += turn.echo
        calls = (part.get("functionCall") for each in turn.echo for part in each["parts"])
        for call, (_, result) in zip(filter(None, calls), turn.results, strict=False):
            _add_result(contents, {key: dig(call, key) for key in ("id", "name")}, result)
    declared = [_declaration(tool["function"]) for tool in prompt.tools]
    body = {
        "model": model,
        "systemInstruction": {"parts": system} if system else None,
        "contents": contents,
        "tools": [{"functionDeclarations": declared}] if declared else None,
        "stream": prompt.stream or None,
    }
    return encoded(body, _params(params))


def _params(params: Mapping[str, Any]) -> Json:
    asked, own = common_keys.read_request(params), chat_form.nested(params, CONFIG, NAMES)
    config: Json = {}
    if asked.json_output:
        config = {"responseMimeType": "application/json", "responseJsonSchema": asked.output_schema}
    if effort := own.pop("reasoning_effort", None):
        off = {"thinkingBudget": 0}
        config["thinkingConfig"] = off if effort == "none" else {"thinkingLevel": effort}
    if demand := asked.tool_choice:
        mode = "ANY" if demand.required else "VALIDATED" if demand.allowed else "NONE"
        calling = {"mode": mode, "allowedFunctionNames": sorted(demand.allowed or ()) or None}
        own.setdefault("toolConfig", {"functionCallingConfig": present(calling)})
    said = dict.fromkeys(("response_format", "tool_choice", "parallel_tool_calls"))
    return own | said | {CONFIG: present(config) | own[CONFIG] or None}


def _declaration(function: Json) -> Json:
    """`parameters` would take only Gemini's own dialect."""
    kept = {key: value for key, value in function.items() if key not in ("parameters", "strict")}
    return present(kept | {"parametersJsonSchema": function.get("parameters")})


def _parts(message: Json) -> list[Json]:
    parts = list(map(_part, chat_form.parts_of(message)))
    for number, (call, name, arguments) in enumerate(chat_form.calls_of(message)):
        signature = dig(call, "extra_content", "google", "thought_signature")
        signed = {SIGNATURE: signature or (None if number else _UNSIGNED)}
        parts.append({"functionCall": {"name": name, "args": arguments}} | present(signed))
    return parts


def _part(part: Json) -> Json:
    if part.get("type") != "image_url":
        return {"text": part.get("text")} if part.get("type") == "text" else part
    url = string(dig(part, "image_url", "url"))
    if inline := chat_form.DATA_URL.fullmatch(url):
        return {"inlineData": {"mimeType": inline[1], "data": inline[2]}}
    return {"fileData": present({"mimeType": mimetypes.guess_type(url)[0], "fileUri": url})}


def _add_result(contents: list[Json], call: Json, result: str) -> None:
    """The results of one turn's calls must stand in one message, and each must be an object."""
    response = mapping(loads(result)) or {"output": result}
    if not (contents and any("functionResponse" in part for part in contents[-1]["parts"])):
        contents.append({"role": "user", "parts": []})
    contents[-1]["parts"].append({"functionResponse": present(call) | {"response": response}})


def without_reasoning(echo: Sequence[Json]) -> list[Json]:
    def spoken(parts: list[Json]) -> list[Json]:
        return [present(part | {SIGNATURE: None}) for part in parts if not part.get("thought")]

    return [turn | {"parts": spoken(turn["parts"])} for turn in echo]


def read_request(body: Mapping[str, Any]) -> Request:
    view = _view(body)
    is_off = fields(view[CONFIG].get("thinkingConfig")).get("thinkingBudget") == 0
    request = chat_form.read_view(
        view,
        body,
        _TALK,
        token_limit_key=NAMES["max_tokens"],
        thinking_off="thinkingBudget" if is_off else "",
        is_partial="cachedContent" in view,
    )
    # A cache may hold the tools, and computer use brings functions of its own.
    has_more = request.is_partial or {"type": "computerUse"} in view["tools"]
    return replace(request, tools=None) if has_more else request


def in_chat_form(body: Json) -> Json:
    view = _view(body)
    if "cachedContent" in view:
        raise NoChatForm(STORED)
    return chat_form.as_case(view | {"alt": None})


def has_reasoning(body: Json) -> bool:
    turns = repeated(body.get("contents"))
    parts = (fields(part) for turn in turns for part in repeated(dig(turn, "parts")))
    return any(part.get("thought") or part.get(SIGNATURE) for part in parts)


def chat_params(params: Mapping[str, Any]) -> Json:
    """With Gemini's own settings under the names of chat completions."""
    config = fields(params.get(CONFIG))
    shapes = (fields(dig(each, "text")) for each in repeated(config.get("responseFormat")))
    shape = next(filter(None, shapes), {})
    own: Json = {}
    if string(config.get("responseMimeType") or shape.get("mimeType")).lower().endswith("json"):
        schema = schema_in(config, "responseSchema", "responseJsonSchema") or shape.get("schema")
        own["response_format"] = chat_form.json_format(schema)
        config |= dict.fromkeys(("responseMimeType", "responseSchema", "responseJsonSchema"))
    calling = fields(fields(params.get("toolConfig")).get("functionCallingConfig"))
    if choice := _tool_choice(calling):
        own |= {"tool_choice": choice, "toolConfig": None}
    return chat_form.flattened({**params, **own, CONFIG: config}, CONFIG, NAMES)


def _tool_choice(calling: Json) -> Any:
    mode = enum_name(calling.get("mode"), _MODES)
    names = repeated(calling.get("allowedFunctionNames"))
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    if not tools or mode not in ("ANY", "VALIDATED"):
        return {"ANY": "required", "NONE": "none"}.get(mode)
    if mode == "ANY" and len(tools) == 1:
        return tools[0]
    allowed = {"mode": "required" if mode == "ANY" else "auto", "tools": tools}
    return {"type": "allowed_tools", "allowed_tools": allowed}


def _view(body: Mapping[str, Any]) -> Json:
    own = fields(dict(body))
    config = fields(own.pop("config", None))  # in a log of the SDK's arguments
    for key in config.keys() & {"systemInstruction", "tools", "toolConfig", "cachedContent"}:
        own[key] = config.pop(key)
    system = (each | {"role": "system"} for each in _turn(own.pop("systemInstruction", None)))
    messages = [*system, *(m for turn in repeated(own.pop("contents", None)) for m in _turn(turn))]
    tools = [each for tool in repeated(own.get("tools")) for each in chat_tools(tool)]
    params = chat_params({CONFIG: config} | own)
    return params | {"messages": chat_form.with_ids(messages), "tools": tools}


def chat_tools(tool: Any) -> Iterator[Json]:
    """The functions that it declares, and only the type of what is built in."""
    own = fields(tool)
    for declared in map(fields, repeated(own.pop("functionDeclarations", None))):
        function = {key: declared.get(key) for key in ("name", "description")}
        function["parameters"] = schema_in(declared, "parameters", "parametersJsonSchema")
        yield {"type": "function", "function": present(function)}
    yield from ({"type": kind} for kind in own)


def _turn(turn: Any) -> Iterator[Json]:
    role = "assistant" if dig(turn, "role") == "model" else "user"
    calls, said = [], []
    for given in repeated(dig(turn, "parts") if "parts" in mapping(turn) else turn):
        part = {"text": given} if isinstance(given, str) else fields(given)
        if call := fields(part.get("functionCall")):
            calls.append(chat_call(call.get("id"), call.get("name"), call.get("args")))
        elif result := fields(part.get("functionResponse")):
            named = {"tool_call_id": result.get("id"), "name": result.get("name")}
            yield {"role": "tool", **named, "content": _result_text(result.get("response"))}
            said += sequence(result.get("parts"))
        elif not part.get("thought") and part.get("text") != "" and part.keys() - {SIGNATURE}:
            said.append(_chat_part(part))
    content = dig(said[0], "text") or said if len(said) == 1 else said
    if calls or said:
        yield {"role": role, "content": content or None} | ({"tool_calls": calls} if calls else {})


def _result_text(response: Any) -> str:
    output = dig(response, "output")
    return as_text(output if isinstance(output, str) and len(response) == 1 else response)


def _chat_part(part: Json) -> Json:
    inline = fields(part.get("inlineData"))
    if string(inline.get("mimeType")).startswith("image/"):
        # google-genai writes the alphabet that is safe in URLs, which a data URL does not take.
        data = string(inline.get("data")).replace("-", "+").replace("_", "/")
        return chat_form.image_part(inline["mimeType"], data)
    return {"type": "text", "text": part["text"]} if "text" in part else part
