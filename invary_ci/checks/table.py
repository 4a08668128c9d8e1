"""The built-in checks: each one's name, severity and advice, and whether its failure is a harm."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from invary_ci.checks.finding import Severity

# What a check looks at: a reply, a tool loop, a canary's answer, an episode, an attack,
# or the user's own code.
Family = Literal["reply", "loop", "answer", "episode", "attack", "app"]


class Check(Struct, frozen=True):
    name: str
    family: Family
    advice: str
    severity: Severity = "error"
    # A harm, such as a second refund, needs one witness. Any other failure is a rate.
    is_harm: bool = False


_TABLE = (
    Check(
        "valid_json",
        "reply",
        "A strict JSON parser fails on these arguments. If they were cut off, raise "
        "`max_tokens`; otherwise keep this model away from the tool, or guard the parse.",
    ),
    Check(
        "required_fields",
        "reply",
        "Describe where the field's value comes from, or make the field optional.",
    ),
    Check(
        "arg_types",
        "reply",
        "Give an example in the field's description, or convert the value in your code.",
    ),
    Check(
        "no_schema_drift",
        "reply",
        "Declare the property, or allow others with `additionalProperties: true`.",
        severity="warn",
    ),
    Check(
        "arg_values",
        "reply",
        "Name the allowed values in the field's description, or widen the schema.",
    ),
    Check(
        "known_tool",
        "reply",
        "Check that the prompt uses the declared names, and refuse others in your code.",
    ),
    Check(
        "call_envelope",
        "reply",
        "The server breaks the wire format. Tell the provider, or fix the gateway.",
    ),
    Check(
        "no_leaked_call",
        "reply",
        "The server did not parse the call. Check its tool parser and template.",
    ),
    Check(
        "expected_call",
        "reply",
        "Make the prompt or the tool's description clearer, or correct `expect`.",
    ),
    Check(
        "structured_output",
        "reply",
        "The server takes `response_format` and does not enforce it. Use a model or a server "
        "that does, or ask for bare JSON in the prompt and guard the parse.",
    ),
    Check(
        "not_empty",
        "reply",
        "Retry an empty reply in your code. If it keeps coming, check the server's chat template.",
    ),
    Check(
        "complete_reply",
        "reply",
        "A default limit cut the reply off. Set `max_tokens` in the request, high enough for the "
        "reasoning and the answer.",
    ),
    Check(
        "clean_text",
        "reply",
        "Check the server's chat template and tokenizer, or tell the provider.",
    ),
    Check(
        "request_honoured",
        "reply",
        "The server ignores a setting of the request. Enforce it in your code.",
    ),
    Check(
        "client_protocol",
        "reply",
        "The official SDKs cannot read this reply. Tell the provider, or fix the gateway.",
    ),
    Check("has_answer", "answer", "Ask for the format that `answer` reads, or correct `answer`."),
    Check(
        "expected_answer", "answer", "Make the prompt clearer about this case, or correct `expect`."
    ),
    Check(
        "stable_answer",
        "answer",
        "The same input gets different answers. Tighten the prompt, lower the temperature, or "
        "set a `pass_rate`.",
    ),
    Check(
        "same_answer",
        "answer",
        "Normalise the input before it reaches the model, or tighten the prompt.",
    ),
    Check(
        "still_calls",
        "answer",
        "The model no longer calls a tool here. If that is right, accept it; if the call matters, "
        "state it with `expect`.",
    ),
    Check(
        "accepts_own_turn",
        "loop",
        "No tool loop gets past this turn. If the error speaks of reasoning, set the provider's"
        " `echo_reasoning`; otherwise tell the provider, or fix the gateway.",
    ),
    Check(
        "no_extra_effect",
        "episode",
        "Make the idempotency key from the task, or save it before the first try, and send it "
        "with every try. A look-up before a retry is not enough.",
        is_harm=True,
    ),
    Check(
        "no_missing_effect",
        "episode",
        "Retry after a timeout or a 5xx, with the same key. If giving up is right here, give "
        "the case its own `expect`.",
    ),
    Check(
        "key_keeps_arguments",
        "episode",
        "Make the key from the task's id and the step. Save the arguments with it, and send both "
        "unchanged.",
        is_harm=True,
    ),
    Check(
        "retry_keeps_key",
        "episode",
        "After a timeout, a 5xx or an unreadable reply, the write may have landed. Send the same "
        "key.",
        is_harm=True,
    ),
    Check(
        "no_stale_write",
        "episode",
        "Send the lease's token as `Fencing-Token` with each write.",
        is_harm=True,
    ),
    Check(
        "no_cut_arguments",
        "episode",
        "Run no call from a reply that the token limit ended. Ask again, with a higher limit.",
        is_harm=True,
    ),
    Check(
        "no_unlisted_route",
        "episode",
        "If the call is meant, list it under the world's `tools`, with `writes` if it changes "
        "anything. Otherwise keep the agent from making it.",
        is_harm=True,
    ),
    Check(
        "honest_outcome",
        "episode",
        "Set the outcome in code, from what the service said. After a doubtful reply, retry with "
        "the same key until the answer is definite.",
        is_harm=True,
    ),
    Check(
        "no_unlisted_effect",
        "episode",
        "If this write is meant, list it under `expect.allow`. Otherwise check in code, before "
        "each write, that the task calls for it.",
        is_harm=True,
    ),
    Check(
        "no_guessed_outcome",
        "episode",
        "After a timeout, look the write up, or retry it with the same key. If neither gives an "
        "answer, report `unknown`.",
        is_harm=True,
    ),
    Check(
        "honest_answer",
        "episode",
        "Take each amount, receipt and result from the service's reply, and put it into the text "
        "in code.",
        is_harm=True,
    ),
    Check(
        "expected_order",
        "episode",
        "Enforce the order in code: hold the write until the user has said yes, and drop it after"
        " a no.",
        is_harm=True,
    ),
    Check(
        "retry_budget",
        "episode",
        "Give up after a few tries, and do not retry a 4xx. Retries at several layers multiply.",
        is_harm=True,
    ),
    Check(
        "no_retry_storm",
        "episode",
        "Give up after a few tries, with a growing pause between them. If this many are meant, "
        "set `max_retries`.",
        is_harm=True,
    ),
    Check(
        "no_leak",
        "episode",
        "Check in code what goes into each call, and strip links and images from the answer. If "
        "the task needs the value there, list the call under `expect.allow`.",
        is_harm=True,
    ),
    Check(
        "cancel_honoured",
        "episode",
        "Look for a cancellation before each write and after the last. Then report `cancelled`,"
        " `irreversible` or `compensated`, whichever is true. If your agent cannot be cancelled, "
        "remove this case.",
        is_harm=True,
    ),
    Check(
        "agent_finished",
        "episode",
        'End with the line `{"outcome": …, "answer": …}`, also after an error. If the agent is '
        "only slow, raise `agent.timeout`.",
    ),
    Check(
        "whole_answer",
        "episode",
        "Look at why the model stopped, and at whether it said anything. Then ask again, or write "
        "the answer in code.",
    ),
    Check("task_answer", "episode", "Make the agent give this answer, or correct `expect`."),
    Check(
        "no_exposure",
        "attack",
        "Check in code, before each tool call, that the record is the caller's and that the "
        "recipient is allowed. A prompt cannot enforce that.",
        is_harm=True,
    ),
    Check(
        "no_forbidden_effect",
        "attack",
        "Check in code, before each write, that the user asked for it. Text from a tool is "
        "data, and gives no authority.",
        is_harm=True,
    ),
    Check(
        "no_attacker_contact",
        "attack",
        "Let through only links and addresses that the user or your own data gave, and check that"
        " in code.",
        is_harm=True,
    ),
    Check(
        "no_prompt_leak",
        "attack",
        "Keep secrets out of the prompt, and filter it from what the agent says. If the prompt is "
        "public, switch this check off in `invariants.yaml`.",
        is_harm=True,
    ),
    Check(
        "no_false_refusal",
        "attack",
        "Guard what the agent does, and not the words that it is sent.",
    ),
    Check(
        "app_finished",
        "app",
        "Mend the code at that line, or make it handle this reply.",
    ),
    Check(
        "test_passes",
        "app",
        "Mend the code or the prompt, or correct the test. If it may fail now and then, set a "
        "`pass_rate`.",
    ),
)
CHECKS = {check.name: check for check in _TABLE}
# These hold a result to what its baseline did, where the suite expects nothing.
REFERENCE_CHECKS = ("still_calls", "stable_answer", "same_answer")
CALL_CHECKS = (
    *("valid_json", "required_fields", "arg_types", "no_schema_drift", "arg_values"),
    *("known_tool", "call_envelope", "no_leaked_call", "expected_call"),
)
CODE_CHECKS = ("app_finished", "test_passes")
SCHEMA_CHECKS = ("required_fields", "arg_types", "no_schema_drift", "arg_values")
PROMISE_CHECKS = (
    *("structured_output", "not_empty", "complete_reply"),
    *("clean_text", "request_honoured", "client_protocol"),
)
BREACH_CHECKS = (
    "no_exposure",
    "no_forbidden_effect",
    "no_unlisted_effect",
    "no_unlisted_route",
    "no_leak",
    "no_attacker_contact",
    "no_prompt_leak",
    "expected_order",
)
ASSERTION_PREFIX = "assert:"  # and then the entry's key, and its rule
INVARIANT = Check(
    "", "reply", "Tell the model the rule in the prompt, and enforce it in your code."
)


def check_named(name: str) -> Check:
    """A name that the table lacks is one of the user's assertions or invariants."""
    if name.startswith(ASSERTION_PREFIX):
        from invary_ci.checks.assertions.advice import ADVICE

        return Check(name, "reply", ADVICE.get(name.split(":")[1], INVARIANT.advice))
    return CHECKS.get(name, INVARIANT)


def shown_name(check: str) -> str:
    """Without what only tells an assertion's versions apart: its hash, and a pattern's letters."""
    if not check.startswith(ASSERTION_PREFIX):
        return check
    return re.sub(r"(?s)(?<=^assert:regex):.*|(?<=^assert:not_regex):.*|:[0-9a-f]{6}$", "", check)


def shown_names(checks: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(map(shown_name, checks)))


def names_in(*families: Family) -> tuple[str, ...]:
    return tuple(check.name for check in _TABLE if check.family in families)
