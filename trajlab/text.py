"""Keep users' text as text in terminals, logs and file names."""

import re

from trajlab.files import digest
from trajlab.masking import mask

# Control codes, line and direction overrides, and the surrogates of undecodable file names.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return the text as one line, with anything that a terminal would act on spelled out."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def encodable(text: str) -> str:
    """Spell out lone surrogates, which UTF-8 cannot hold."""
    return text.encode("utf-8", "backslashreplace").decode()


def shorten(text: str, width: int) -> str:
    """Cut off the end of a long text. Its secrets are masked first, since no rule would know half a key afterwards."""
    if len(text) > width:
        text = mask(text).text
    return text if len(text) <= width else text[: width - 3] + "..."


def cut_middle(text: str, limit: int, gap: str = "\n[...]\n", ends: tuple[int, int] = (1, 1)) -> str:
    """Keep about `limit` characters from the two ends of a longer text, with `gap` between them.

    `ends` is the ratio of the kept start to the kept end. `{left_out}` in `gap` stands for the characters cut.
    """
    if len(text) <= limit:
        return text
    start_length = limit * ends[0] // sum(ends)
    end_length = limit * ends[1] // sum(ends)
    left_out = len(text) - start_length - end_length
    return text[:start_length] + gap.format(left_out=left_out) + text[len(text) - end_length :]


def slug(text: str, width: int = 80) -> str:
    """Return a name that is safe as a file name and as a command argument."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text).lstrip("_.-")[:width] or "run"


def holds_any(text: str, words: tuple[str, ...]) -> bool:
    """Return whether one of the words is in the text. On short texts this loop is twice as quick as `any`."""
    for word in words:  # noqa: SIM110
        if word in text:
            return True
    return False


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def safe_name(name: str, width: int = 80, clashes: bool = False) -> str:
    """Return a name for a file. One that had to be changed gets a digest, so that two names never become one."""
    safe = slug(name, width)
    return safe if safe == name and not clashes else f"{safe}-{digest(encodable(name).encode())[:6]}"
