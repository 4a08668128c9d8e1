"""What to do about a failed assertion, by its key."""

_EXACT = "Tell the model to answer with exactly this and nothing else, or correct the assertion."

ADVICE = {
    "contains": "Make the prompt supply or ask for this text, or correct the assertion.",
    "not_contains": "Forbid this text in the prompt, and filter it out in your code.",
    "equals": _EXACT,
    "one_of": "List the allowed answers in the prompt, or add this one to `one_of`.",
    "regex": "Show the format in the prompt with an example, or widen the pattern.",
    "not_regex": "Forbid such text in the prompt and filter it out, or narrow the pattern.",
    "max_chars": "Ask for a shorter answer in the prompt, or raise `max_chars`.",
    "max_output_tokens": "Ask for a shorter answer or less reasoning, or raise the limit.",
    "max_cost": "Shorten the prompt or the answer, choose a cheaper model, or raise `max_cost`.",
    "complete": "Raise the request's token limit, or ask for a shorter answer.",
    "script": "Name the language of the answer in the system prompt.",
    "json_schema": "Ask for this shape with `response_format`, or show it in the prompt.",
    "json": "Say in the prompt what this value must be, or correct the assertion.",
    "python": "Change the prompt so that replies meet this function, or correct the function.",
}
