"""Split a command's words into options and operands. argparse cannot: it must know every option."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache


@dataclass(slots=True)
class Arguments:
    options: list[tuple[str, str]]  # Each is a name and its value, which is empty for a flag.
    operands: list[str]  # These are all the other words.

    def has(self, *names: str) -> bool:
        """Return whether any of these options was given."""
        return bool(self.options) and not dict(self.options).keys().isdisjoint(names)

    def values(self, *names: str) -> list[str]:
        """Return the values given to any of these options, in order."""
        return [value for name, value in self.options if name in names] if self.options else []


@cache
def _names(spec: str) -> frozenset[str]:
    return frozenset(spec.split())


def split_arguments(words: Sequence[str], valued: str = "", stop_at_operand: bool = False) -> Arguments:
    """Return the options and the operands among a command's words.

    `valued` lists the options that take a value, as in "-n --lines". `-abc` is three options, and `-20` is
    `("-#", "20")`. With `stop_at_operand`, all words after the first operand are operands too, as a wrapper needs.
    """
    takes_value = _names(valued)
    options: list[tuple[str, str]] = []
    operands: list[str] = []
    rest = iter(words)
    for word in rest:
        if word[:1] != "-" or word == "-":
            operands.append(word)
            if stop_at_operand:
                operands += rest
        elif word == "--":
            operands += rest
        elif word in takes_value:
            options.append((word, next(rest, "")))
        elif word.startswith("--"):
            name, _, value = word.partition("=")
            options.append((name, value))
        elif word[1:].isdecimal():
            options.append(("-#", word[1:]))
        else:
            for index, letter in enumerate(word[1:], 2):  # `word[index:]` is what follows the letter.
                if f"-{letter}" in takes_value:
                    options.append((f"-{letter}", word[index:] or next(rest, "")))
                    break
                options.append((f"-{letter}", ""))
    return Arguments(options, operands)
