"""Read a reply's token counts, which each provider names and splits in its own way."""

from typing import Any, NamedTuple

from data.readers.values import as_int, dig, total


class Tokens(NamedTuple):
    input: int | None  # all that the model read, from the cache or not
    output: int | None
    cached: int | None  # the part of the input that came from the cache


def _cached(usage: dict[str, Any]) -> int | None:
    counts = (
        dig(usage, "prompt_tokens_details", "cached_tokens"),  # OpenAI's chat completions
        dig(usage, "input_tokens_details", "cached_tokens"),  # OpenAI's responses
        usage.get("cache_read_input_tokens"),  # Anthropic
        usage.get("cached_input_tokens"),  # Codex
        usage.get("prompt_cache_hit_tokens"),  # DeepSeek
        usage.get("cached_tokens"),  # ATIF
    )
    largest = None
    for logged in counts:
        count = None if logged is None else as_int(logged)
        if count is not None and (largest is None or count > largest):
            largest = count
    return largest


def tokens_of(usage: Any) -> Tokens:
    """Return the counts in a `usage` object. A count that it lacks is None."""
    if not isinstance(usage, dict):
        return Tokens(None, None, None)
    input_tokens = as_int(usage.get("prompt_tokens"))
    if not input_tokens:
        # Anthropic's `input_tokens` leaves out what was read from the cache or written to it.
        parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        input_tokens = total(as_int(usage.get(part)) for part in parts)
    output_tokens = as_int(usage.get("completion_tokens") or usage.get("output_tokens"))
    return Tokens(input_tokens, output_tokens, _cached(usage))
