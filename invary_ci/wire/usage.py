"""The counts of tokens in OpenAI's two formats, as each vendor that speaks them spells them."""

from invary_ci.wire.values import Json, count

# OpenAI's and Kimi's, DeepSeek's, and those of gateways in front of Claude.
_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")


def token_counts(
    usage: Json, input_key: str = "prompt_tokens", output_key: str = "completion_tokens"
) -> Json:
    """As the fields of a `Reply`."""

    given, made = count(usage.get(input_key)), count(usage.get(output_key))
    of_input, of_output = usage.get(f"{input_key}_details"), usage.get(f"{output_key}_details")
    read, written = _part(usage, of_input, _CACHE_READS), _part(usage, of_input, _CACHE_WRITES)
    total = count(usage.get("total_tokens"))
    if read + written > given:  # such a gateway counts them apart, as Anthropic does
        given += read + written
    uncounted = max(0, total - given - made) if given else 0
    return {
        "input_tokens": given,
        "output_tokens": made,
        "reasoning_tokens": _part(usage, of_output, ("reasoning_tokens",)),
        "uncounted_tokens": uncounted,
        "cache_read_tokens": read,
        "cache_write_tokens": written,
    }


def _part(usage: Json, details: object, names: tuple[str, ...]) -> int:
    most = 0
    for place in (usage, details) if isinstance(details, dict) else (usage,):
        for name in names:
            most = max(most, count(place[name])) if name in place else most
    return most
