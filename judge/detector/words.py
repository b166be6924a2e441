"""Split a text into words or values, by which the detector follows information from a result to its later uses.

Code and shell output are split into *words* (`code_words`). The calls and results of other tools, and what is said
about them, are split into *values* (`values`), which keep a date, a price or an address in one piece.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import orjson

# A table for `bytes.translate` that turns every ASCII character but letters, digits and "_" into a space.
_BREAKS = bytes(byte if chr(byte).isalnum() or byte == ord("_") or byte > 127 else ord(" ") for byte in range(256))
# The same, but it keeps the dots, hyphens and slashes of a path.
_PATH_BREAKS = bytes(byte if chr(byte) in ".-/" else _BREAKS[byte] for byte in range(256))
_VALUE = re.compile(r"\w+(?:[-.@:]\w+)*")  # such as 2031-02-03, 12.50 or ann@example.org
_THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3}\b)")  # the comma in 1,200
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]+")  # Japanese and Chinese, which have no spaces between words
_NAME = re.compile(
    rb"""
      [^_]_+[^_]        # safe_div
    | [a-z][A-Z]        # safeDiv
    | [A-Za-z]{2}\d{2}  # 3fa94c1
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_QUANTITY_OR_TIME = re.compile(
    r"""
      \d+(?:st|nd|rd|th|am|pm|[kmg]b?)  # 21st, 9am or 64kb
    | [\d:.t-]+z?                       # 2031-02-03t10:15:00z
    """,
    re.VERBOSE,
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_FILLER = frozenset(
    """true false null none this that with from your have will been they them there their what which when would
    could should about into only also than then these those were does here please for the and not are was you has
    can""".split()
)
_MIN_QUERY_WORDS = 3
_PROSE_WORD = re.compile(r"[^\W\d]{2,}")
_STATEMENT = re.compile(
    r"""
      \s*(?:SELECT|WITH|SHOW|DESCRIBE|EXPLAIN)\s  # SQL in capitals
    | \s*select\s.*\sfrom\s                       # select name from members
    | .*[{=]                                      # a filter or code: year = 2031
    """,
    re.VERBOSE | re.DOTALL,
)
_MIN_NAME_LENGTH = 5
_MIN_ID_LENGTH = 3  # of an id that has both letters and digits
_MIN_ID_DIGITS = 5  # of an id that has no letters


def code_words(text: str) -> set[bytes]:
    """Return the runs of letters, digits and underscores. They are bytes, because bytes are split much faster."""
    return set(text.encode("utf-8", "replace").translate(_BREAKS).split())


class KnownWords:
    """The `code_words` of every text so far. Texts are split only when needed, since few lookups ask about them."""

    def __init__(self) -> None:
        self._unread: list[str] = []
        self._words: set[bytes] = set()

    def note(self, text: str) -> None:
        self._unread.append(text)

    def new_among(self, words: set[bytes]) -> set[bytes]:
        """Return those of the words that no text so far has held."""
        new_words = words - self._words
        while new_words and self._unread:
            text_words = code_words(self._unread.pop())
            self._words |= text_words
            new_words -= text_words
        return new_words


def path_words(text: str) -> set[bytes]:
    """Return the words that may name a file or a folder, such as `src/set-up.py`, without a sentence's full stop."""
    spaced = text.encode("utf-8", "replace").translate(_PATH_BREAKS) + b" "
    return set(spaced.replace(b". ", b" ").split())


def is_name(word: bytes) -> bool:
    """Return whether a word is too particular to recur by chance, as snake_case, camelCase and hashes are."""
    return len(word) >= _MIN_NAME_LENGTH and bool(_NAME.search(word))


def _leaves(value: Any) -> Iterator[str]:
    """Yield the plain values inside parsed JSON, and the keys that look like ids."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += value.values()
            # A key such as "card_7815" is an id, but "address1" is only the name of a field.
            pending += [key for key in value if any(map(str.isdigit, key[-3:])) and not key[:-1].isalpha()]
        elif isinstance(value, list):
            pending += value
        else:
            yield str(value)


def _without_trailing_zeros(word: str) -> str:
    """Write 12.50 as 12.5 and 12.0 as 12, so that a number matches however it was printed."""
    return word.rstrip("0").rstrip(".") if _NUMBER.fullmatch(word) else word


@lru_cache(maxsize=256)
def values(text: str) -> set[str]:
    """Return a text's values in lower case. The set is cached, so do not change it.

    Of JSON, only the values count, and the keys that look like ids. A script without spaces gives every pair of
    neighbouring characters.
    """
    if text.lstrip()[:1] in ("{", "["):
        try:
            text = "\n".join(_leaves(orjson.loads(text)))
        except orjson.JSONDecodeError:  # it may be JSON that was cut short
            text = text.replace("\\n", " ")
    phrases = [] if text.isascii() else _UNSPACED.findall(text)
    spaced_text = _THOUSANDS.sub("", text.lower())
    if phrases:
        spaced_text = _UNSPACED.sub(" ", spaced_text)
    words = set(_VALUE.findall(spaced_text))
    text_values = {_without_trailing_zeros(word) if "." in word else word for word in words} - _FILLER
    for phrase in phrases:
        text_values.update(phrase[start : start + 2] for start in range(len(phrase) - 1))
    return text_values


def _is_free_text(text: str) -> bool:
    words = [word for word in text.split() if _PROSE_WORD.search(word)]
    is_phrase = len(words) >= _MIN_QUERY_WORDS or bool(_UNSPACED.search(text))
    return is_phrase and not _STATEMENT.match(text)


def is_query(arguments: str) -> bool:
    """Return whether a call's arguments hold free text, as a search engine takes it, rather than only ids or code."""
    try:
        texts = list(_leaves(orjson.loads(arguments)))
    except orjson.JSONDecodeError:  # the arguments are plain text
        texts = [arguments]
    return any(map(_is_free_text, texts))


def is_id(value: str) -> bool:
    """Return whether a value is too particular to recur by chance: letters with digits, a long number or an address."""
    digits = sum(map(str.isdigit, value))
    if digits and any(map(str.isalpha, value)):
        return len(value) >= _MIN_ID_LENGTH and not _QUANTITY_OR_TIME.fullmatch(value)
    if "@" in value:
        return True
    return digits >= _MIN_ID_DIGITS and ":" not in value and not _DATE.fullmatch(value)
