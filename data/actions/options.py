"""Split a command's words into options and operands. argparse cannot: it must know every option."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache


@dataclass(slots=True)
class Arguments:
    options: list[tuple[str, str]]
    operands: list[str]

    def has(self, *names: str) -> bool:
        return bool(self.options) and not dict(self.options).keys().isdisjoint(names)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names] if self.options else []


@cache
def _names(spec: str) -> frozenset[str]:
    return frozenset(spec.split())


def split_arguments(words: Sequence[str], valued: str = "", stop_at_operand: bool = False) -> Arguments:
    """`valued` lists the options that take a value. `-abc` is three options, and `-20` is `("-#", "20")`."""
    takes_value = _names(valued)
    options: list[tuple[str, str]] = []
    operands: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            operands += rest
        elif not word.startswith("-") or word == "-":
            operands.append(word)
            if stop_at_operand:
                operands += rest
        elif word in takes_value:
            options.append((word, next(rest, "")))
        elif word.startswith("--"):
            name, _, value = word.partition("=")
            options.append((name, value))
        elif word[1:].isdecimal():
            options.append(("-#", word[1:]))
        else:
            for index, letter in enumerate(word[1:], 2):
                if f"-{letter}" in takes_value:
                    options.append((f"-{letter}", word[index:] or next(rest, "")))
                    break
                options.append((f"-{letter}", ""))
    return Arguments(options, operands)
