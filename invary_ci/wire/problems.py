"""What a provider's error means. The status alone does not say: a 429 may be an empty balance."""

import re
from typing import Any

from invary_ci.common.caching import lazy_pattern
from invary_ci.common.errors import Problem, ProblemKind
from invary_ci.common.text import clip
from invary_ci.wire.values import as_text, loads, mapping, string

_KIND_BY_CODE: dict[str, ProblemKind] = {
    "arrearage": "balance",  # Qwen, under 400
    "exceeded_current_quota_error": "balance",  # Kimi, under 429
    "insufficient_quota": "balance",  # OpenAI; see `_is_qwen` for the exception
    "1113": "balance",  # GLM's codes, under 429 or 400
    "1112": "key",
    "1211": "model",
    "1301": "filtered",
    "1302": "throttled",
    **{str(plan_code): "balance" for plan_code in range(1308, 1322)},
    "1312": "throttled",  # an overload, among the codes of plans
    "1234": "outage",
    "1261": "too_large",
    "context_length_exceeded": "too_large",
    "insufficient_balance_error": "balance",
    "rate_limit_reached_error": "throttled",
    "rate_limit_exceeded": "throttled",
    "rate_limit_error": "throttled",
    "engine_overloaded_error": "throttled",
    "invalid_api_key": "key",
    "invalid_authentication_error": "key",
    "authentication_error": "key",
    "model_not_found": "model",
    "content_filter": "filtered",
    "data_inspection_failed": "filtered",
    "throttlingexception": "throttled",  # Bedrock's, which in a stream have no status
    "servicequotaexceededexception": "balance",
    "modelerrorexception": "outage",
}
_KIND_BY_STATUS: dict[int, ProblemKind] = {
    401: "key",
    402: "balance",
    403: "key",
    404: "model",
    408: "outage",
    410: "model",
    429: "throttled",
    499: "outage",  # Gemini has cancelled the call
}
# MiniMax answers 200 with a code of its own. These are the statuses that its codes stand for.
_MINIMAX_STATUS = {"1002": 429, "1004": 401, "1008": 402, "2013": 400, "2049": 401}
_FILTERED = lazy_pattern(
    r"DataInspectionFailed|Content Exists Risk|moderation|blocked by content filtering"
    r"|prompt was flagged|(?:input|output) new_sensitive",
    re.IGNORECASE,
)
# Not "quota" or "billing": throttles say those too.
_EMPTY_BALANCE = (
    r"(?i)insufficient[ _](?:account )?(?:balance|credits?|funds)|余额不足"
    r"|balance is (?:too low|used up|insufficient|exhausted)|too many tokens per day"
    r"|credits are depleted|exceeded its (?:monthly )?spending cap"  # Gemini, under 429
)
_SPENT_QUOTA = r"(?i)quota|billing|(?:usage|spend(?:ing)?) limit"  # under 400, where no throttle is
_BAD_KEY = r"(?i)API key (?:not valid|expired)|pass a valid API key"  # Gemini, under 400
_TOO_LONG = r"(?i)prompt is too long|maximum context length|input token count.{0,30} exceeds"
_SPENT_PLAN = ("1308", "1310")  # GLM's quotas for some hours, and for a week or a month
# Gemini's quota for a day, and those of Ollama's cloud. No pause of ours outlasts them.
_SPENT_PERIOD = r"quotaId\W+\w*PerDay|reached your \w+ usage limit"
_UNKNOWN_MODEL = lazy_pattern(
    r"supported API model names|(?:unknown|invalid|not a valid) model|模型不存在"
    r"|model identifier is invalid"
    r"|model(?:code)?\b.{0,80}(?:not exist|not found|不存在)",
    re.IGNORECASE,
)
# Error texts repeat keys, whole or masked, and name the account.
_ACCOUNT_DETAIL = lazy_pattern(
    r"[\w-]{0,64}\*{3,}[\w-]*|\b(?:sk|ak|org|proj)[-_][\w-]{6,}|(?<=:)\d{12}(?=:)"
)

# Errors that only their words tell apart, and for which the usual remedy would mislead.
_KNOWN: tuple[tuple[str, ProblemKind, str], ...] = (
    (
        # The model must be the sentence's subject, since a parameter may be deprecated too.
        r"(?:^|(?:the|this) )model\b(?: [^\s,;]+){0,4} (?:has been|is|was) (?:deprecated|retired"
        r"|decommissioned|discontinued|shut down|no longer (?:available|served|supported))"
        r"|reached (?:its|the) end of (?:its )?life|模型已(?:经)?下线",
        "model",
        "The provider has retired this model. Name one that it still serves, as the provider's "
        "`model` in invary.yaml or in your code, and record again.",
    ),
    (
        r"tools with reasoning_effort are not supported",  # OpenAI, on chat completions
        "refused",
        "On chat completions, this model takes tools only while it does not reason. Give the "
        "provider `wire: responses`, or `params: {reasoning_effort: none}`.",
    ),
    (
        r"location is not supported|region, or territory not supported",
        "key",
        "The provider does not serve the country that the call came from. Run from one that it "
        "serves, or use another provider.",
    ),
    (
        r"No endpoints (?:found|available) matching your .{0,40}data policy",
        "model",
        "The gateway account's privacy settings rule out every host of this model. Change them, "
        "or choose another model.",
    ),
    (
        # OpenRouter says so under 404, though the model exists and takes other requests.
        r"No endpoints found that (?:support|can handle)",
        "refused",
        "No host of this model takes this request. Leave out what the error names, or choose "
        "another model.",
    ),
    (
        r"requires --(?:enable-auto-tool-choice|tool-call-parser|jinja)",  # llama.cpp, under 500
        "refused",
        "The server was started without tool calling. Restart it with the flags that it names.",
    ),
    (
        r"thinking mode must be passed back|reasoning_content is missing"
        r"|missing (?:a |the )?`?(?:thought_signature|reasoning_content)",
        "refused",
        "The provider wants the reasoning of earlier turns sent back as it came. Keep it in the "
        "conversation; for a suite's tool loop, set the provider's `echo_reasoning` to `always`.",
    ),
    (
        r"tool_choice.{0,80}thinking|thinking.{0,80}tool_choice",
        "refused",
        "This model takes no forced call while it thinks. Leave `tool_choice` out, or switch "
        "thinking off in `params`.",
    ),
    (
        r"false for non-streaming calls|only supports? stream",
        "refused",
        "With these settings the model answers only in a stream. Set `stream: true`.",
    ),
    (
        r"permission to access the File|CachedContent not found",  # Gemini, under 403
        "refused",
        "The request names a file or a cache that has expired, or is another key's. Make it anew.",
    ),
    (
        r"model requires more system memory",  # Ollama, under 500
        "model",
        "The model does not fit the server's memory. Choose a smaller one, or lower `num_ctx`.",
    ),
    (
        r"""model ["'][^ ]+["'] not found""",
        "model",
        "The server does not have this model. Check the provider's `model`, or `ollama pull` it.",
    ),
    (
        r"on-demand throughput isn.t supported",
        "model",
        "Bedrock serves this model only through an inference profile. Put the profile's id in "
        "`model`: often the same, after `us.`, `eu.` or `global.`.",
    ),
    (
        r"not authorized to perform:? bedrock|have access to the model with the specified"
        r"|use case details have not been submitted|^Operation not allowed",
        "key",
        "Allow `bedrock:InvokeModel` and `bedrock:InvokeModelWithResponseStream` for these "
        "credentials, and check that the account may use this model in this region.",
    ),
)

TOO_LONG_REMEDY = "The request does not fit the model's context. Shorten it, or lower `max_tokens`."
_GAVE_UP_REMEDY = (
    "The provider took the request, and then failed. Run again. If it keeps happening, look at "
    "its status page or the server's log."
)
REMEDIES: dict[ProblemKind, str] = {
    "throttled": "Lower the provider's `rpm` or `concurrency` in invary.yaml, and run again.",
    "outage": "Check the provider's `base_url` and its status page, and run again.",
    "ended_early": "The connection or the provider dropped the reply. Run again. If it keeps "
    "happening, raise the timeouts of any gateway or proxy on the way, ask for a shorter reply, "
    "or try the other setting of `stream`.",
    "balance": "Top up the account, or check that the key's plan covers this endpoint.",
    "key": "Check the key, and that it belongs to this `region` or `base_url`.",
    "model": "The model may have been retired. Check the provider's `model` and `base_url` in "
    "invary.yaml.",
    "refused": "Change the request (`params`, `tool_choice`, the schema) to one that it takes.",
    "filtered": "The provider's content filter stepped in. Reword the case.",
    "unreadable": "Check that `base_url` is an OpenAI-compatible endpoint, often ending in /v1.",
    "deadline": "Raise the provider's `timeout`, or limit the reply with `max_tokens`.",
    "too_large": "Limit the reply with `max_tokens`, or raise the provider's `max_reply_bytes`.",
    "redirect": "A key never follows a redirect. Set `base_url` to the final address.",
}


# A conversation that has outgrown the model is the caller's doing.
_OUTGROWN = lazy_pattern(
    r"context.{0,20}(?:length|size|window)|(?:prompt|input|request) is too l|token limit"
    r"|too many tokens|range of input length|HTTP 413",
    re.IGNORECASE,
)


def problem(kind: ProblemKind, cause: str) -> Problem:
    return Problem(kind, cause, REMEDIES[kind])


def gave_up(cause: str) -> Problem:
    """An outage at an address that is known to be right."""
    return Problem("outage", cause, _GAVE_UP_REMEDY)


def error_in(body: Any) -> dict[str, Any] | None:
    """The error that a body or a stream event carries, if it does."""
    if isinstance(body, list) and len(body) == 1:  # Gemini wraps errors in a list
        body = body[0]
    body = mapping(body)
    if error := body.get("error"):
        return error if isinstance(error, dict) else {"message": as_text(error)}
    if kind := string(body.get("__type")):  # AWS's, perhaps after a namespace
        message = body.get("message") or body.get("Message")
        return {"code": kind.rpartition("#")[2], "message": message}
    minimax = mapping(body.get("base_resp"))
    if (code := minimax.get("status_code")) and not body.get("choices"):
        status = _MINIMAX_STATUS.get(as_text(code), 500)
        return {"message": f"{as_text(minimax.get('status_msg'))} ({code})", "status_code": status}
    if "choices" not in body and "code" in body and (string(body.get("message")) or "msg" in body):
        return mapping(body)
    return None


def classify(status: int, error: dict[str, Any], preset: str | None = None) -> Problem:
    # A gateway's own words say little, so those of the provider behind it go first.
    layers = [each for each in (_passed_on(error), error) if each]
    said = [as_text(each.get("message") or each.get("msg") or "")[:2000] for each in layers]
    message = ": ".join(filter(None, reversed(said)))
    codes = [as_text(each[key]) for each in layers for key in ("code", "type") if each.get(key)]
    heading = f"HTTP {status}" if status != 200 else "an error in the reply"
    if codes:
        heading += f" ({clip(codes[0], 40)})"
    shown = clip(_ACCOUNT_DETAIL.sub("[redacted]", message), 300)
    cause, was_taken = f"{heading}: {shown}" if shown else heading, status == 200
    if was_taken:  # the error has a status of its own, or is the server's defect
        inner = (error.get("status_code"), error.get("code"))
        usual = 400 if {"invalid_request_error", "validationException"} & {*codes} else 500
        status = next((int(n) for n in map(str, inner) if re.fullmatch("[45][0-9]{2}", n)), usual)
    kind = _kind(status, [code.lower() for code in codes], message, preset)
    is_spent = "per day" in message or any(code in _SPENT_PLAN for code in codes)
    if kind == "throttled" and re.search(_SPENT_PERIOD, f"{message} {error.get('details')}"):
        kind, is_spent = "balance", True
    remedy = REMEDIES[kind]
    if kind in ("key", "model", "refused", "outage") and (known := _known(message)):
        kind, remedy = known
    elif kind == "outage" and was_taken:
        remedy = _GAVE_UP_REMEDY
    elif kind == "too_large":
        kind = "refused"  # in a report, `too_large` is said of a reply
        remedy = TOO_LONG_REMEDY
    elif kind == "balance" and "ServiceQuotaExceededException" in codes:
        remedy = "Raise the account's quota in AWS's Service Quotas, or run again later."
    elif kind == "balance" and is_spent:
        remedy = "The plan's quota for this period is used up. Run again when it has been reset."
    is_too_long = remedy == TOO_LONG_REMEDY or _OUTGROWN.search(f"{heading}: {message}")
    is_rejected = kind == "refused" and not was_taken and not is_too_long
    return Problem(kind, cause, remedy, "rejected" if is_rejected else "")


def _known(message: str) -> tuple[ProblemKind, str] | None:
    """Its kind, and its remedy."""
    for words, kind, remedy in _KNOWN:
        if re.search(words, message, re.IGNORECASE):
            return kind, remedy
    return None


def _passed_on(error: dict[str, Any]) -> dict[str, Any] | None:
    """OpenRouter passes on the provider's error in `metadata.raw`, as JSON or as words."""
    if not (raw := mapping(error.get("metadata")).get("raw")):
        return None
    return error_in(loads(raw) if isinstance(raw, str) else raw) or {"message": as_text(raw)}


def _kind(status: int, codes: list[str], message: str, preset: str | None) -> ProblemKind:
    if "insufficient_quota" in codes and _is_qwen(message, preset):
        return "throttled"
    if re.search(_EMPTY_BALANCE, message):  # under 400, 403, 429 or 500, with any code
        return "balance"
    for code in codes:
        if code in _KIND_BY_CODE:
            return _KIND_BY_CODE[code]
    if re.search(_BAD_KEY, message):
        return "key"
    if _FILTERED.search(message):
        return "filtered"
    if "invalid_prompt" in codes:  # in a failed response, which has no status
        return "refused"
    if status in _KIND_BY_STATUS:
        return _KIND_BY_STATUS[status]
    if status >= 500:
        return "outage"
    if status < 400:
        return "redirect"
    if re.search(_TOO_LONG, message):
        return "too_large"
    if re.search(_SPENT_QUOTA, f"{' '.join(codes)} {message}"):
        return "balance"
    return "model" if _UNKNOWN_MODEL.search(message) else "refused"


def _is_qwen(message: str, preset: str | None) -> bool:
    """At Qwen, `insufficient_quota` is a per-minute token limit that passes by itself."""
    return preset == "qwen" or bool(re.search("aliyun|alibabacloud|Allocated quota", message))
