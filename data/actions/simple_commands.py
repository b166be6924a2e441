"""A shell's simple command, and a shortcut that reads a chain of them without the grammar.

Most of an agent's commands hold only words, quotes, operators and redirects, as `cd src && grep -n "a b" *.py`
does. One regular expression reads those several times as quickly as a syntax tree is built and walked. Any other text
is left to `shell.py`. A command must be read alike either way.
"""

import re
from dataclasses import dataclass, field

from data.actions.heredocs import heredoc_behind

ESCAPED_IN_STRING = re.compile(r'\\([$`"\\])')
STANDARD_OUTPUT = "1"
_WRITING_OPERATORS = frozenset({">", ">>", ">|", "&>", "&>>"})
# A command that starts with one of these has a syntax of its own.
_KEYWORDS = frozenset(
    """if then elif else fi for select in while until do done case esac function
    declare typeset export readonly local unset unsetenv""".split()
)

_BARE = r"[\w./=:,+*-]++"
_QUOTED = r"""'[^']*+' | "(?:[^"\\$`]++|\\.)*+" """  # Nothing is expanded within these quotes.
_NO_ARGUMENT = r"\d+[<>] | ="  # `2>`, and a comparison
_SIMPLE_COMMAND = re.compile(
    rf"""
    (?P<program> [A-Za-z_./][\w./+-]*+ )
    (?P<arguments> (?: [ ]++ (?!{_NO_ARGUMENT}) (?:{_BARE}|{_QUOTED})++ )*+ )
    (?P<redirects> (?: [ ]++ (?: 2>&1 | (?:2?>>?|<) [ ]*+ [A-Za-z_./][\w./-]*+ ) )*+ )
    [ ]*+ (?: (?P<operator> && | \|\|? | ; ) [ ]*+ (?!\Z) | \n[ \n]*+ | \Z )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_WORD = re.compile(rf"(?:{_BARE}|{_QUOTED})++", re.VERBOSE | re.DOTALL)
_PIECE_OF_WORD = re.compile(rf"{_BARE}|{_QUOTED}", re.VERBOSE | re.DOTALL)
_REDIRECT = re.compile(r" (2?)(>&|>>|>|<) *(\S+)")


@dataclass(slots=True)
class Command:
    """One program with its arguments, and how it is joined to the commands around it."""

    words: list[str]
    then: str = ";"  # The operator that follows it: ;, &&, ||, | or &.
    scope: tuple[int, ...] = ()  # The subshells around it, which a `cd` does not outlast.
    exit_hidden: bool = False  # Whether it is negated, substituted, or in a branch or a loop.
    writes: list[str] = field(default_factory=list)  # The files that its standard output is redirected to.
    appends: bool = False
    stdin_file: str = ""
    stdin_text: str | None = None
    fed_operands: bool = False  # Whether xargs or find gives it further operands.

    def redirect(self, descriptor: str, operator: str, target: str, heredocs: list[str]) -> None:
        """Note a redirect, such as `2> log`. `heredocs` are the bodies that `lift_heredocs` took out of the text."""
        if operator == "<<<":
            self.stdin_text = target + "\n"
        elif operator == "<":
            heredoc = heredoc_behind(target, heredocs)
            if heredoc is None:
                self.stdin_file = target
            else:
                self.stdin_text = heredoc
        elif operator in _WRITING_OPERATORS and descriptor == STANDARD_OUTPUT and not target.startswith("/dev/"):
            self.writes.append(target)
            self.appends = operator.endswith(">>")


def unescape(text: str, escape: re.Pattern[str]) -> str:
    """Return a text with its continued lines joined, and without the backslash of each `escape`."""
    if "\\" not in text:
        return text
    return "".join(escape.split(text.replace("\\\n", "")))


def _unquoted(piece: str) -> str:
    if piece[0] == "'":
        return piece[1:-1]
    if piece[0] == '"':
        return unescape(piece[1:-1], ESCAPED_IN_STRING)
    return piece


def _split_words(text: str) -> list[str]:
    if "'" not in text and '"' not in text:
        return text.split()
    words = []
    for word in _WORD.findall(text):
        if "'" in word or '"' in word:
            words.append("".join(map(_unquoted, _PIECE_OF_WORD.findall(word))))
        else:
            words.append(word)
    return words


def parse_simple_commands(text: str, heredocs: list[str]) -> list[Command] | None:
    """Return the commands of a text that holds only simple ones, or None for a text that needs the grammar."""
    commands = []
    position = 0
    while position < len(text):
        match = _SIMPLE_COMMAND.match(text, position)
        if not match:
            return None
        program, arguments, redirects, then = match.groups()
        position = match.end()
        if program in _KEYWORDS:
            return None
        command = Command([program, *_split_words(arguments)], then or ";")
        if redirects:
            for descriptor, operator, target in _REDIRECT.findall(redirects):
                command.redirect(descriptor or STANDARD_OUTPUT, operator, target, heredocs)
        commands.append(command)
    return commands
