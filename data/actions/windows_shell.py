"""Parse the text of PowerShell and of cmd into the same simple commands as bash's.

The bash grammar cannot serve, since it takes the backslashes of a path for escapes.
"""

import re
from dataclasses import dataclass, field

from data.actions.cmdlets import CMDLETS, as_unix_command
from data.actions.paths import with_slashes
from data.actions.shell import Command

_QUOTED = r"""'[^']*' | "(?:[^"`]|`.)*+" """
_STRING = re.compile(_QUOTED, re.VERBOSE | re.DOTALL)
# A string as bash reads it, which may be cut off by the end of the text.
_BASH_STRING = re.compile(r"""'[^']*'? | "(?:[^"\\]|\\.)*+"? """, re.VERBOSE | re.DOTALL)
_TOKEN = re.compile(
    rf"""
      (?P<skipped> [ \t\r,]+ | `\r?\n | \#[^\n]* )                     # spaces, commas, a continued line, a comment
    | @(?P<quote>['"])\r?\n (?P<here_string>.*?) (?:\r?\n(?P=quote)@|\Z)  # @' ... '@ on lines of their own
    | (?P<redirect> [\d*]?>>?(?:&\d)? )                                # >, >>, 2> and 2>&1
    | (?P<operator> && | \|\| | [|;&\n] )
    | (?P<opening> [$@]?[({{] )
    | (?P<closing> [)}}] )
    | (?P<word> (?: {_QUOTED} | `. | [^\s,|;&(){{}}>] )++ )
    """,
    re.VERBOSE | re.DOTALL,
)
_CMDLET_NAMES = "|".join(name for name in CMDLETS if "-" in name)
# Bash has none of these. They are looked for outside quotes.
_WINDOWS_SIGN = re.compile(
    rf"""
    (?:^|[|;&({{=]) [ \t]*+                                            # where a command starts:
    (?: (?: {_CMDLET_NAMES} | gci | sls | findstr ) (?![\w.=/-])       # Get-Content
      | (?: dir | del | rd | rmdir | copy ) [ ]/[sbqfy][ ]             # dir /s
      | (?: type | gc ) [ ][\w./-]+\.[a-z]\w*(?!\S)                    # type a.py
    )
    | \$env:\w                                                         # $env:PATH
    | [ ]-(?: recurse | literalpath | totalcount | erroraction )\b     # ls -Recurse
    | (?<!\S) (?: [a-z]: | \.\.? ) \\ \.?\w\w                          # C:\repo and .\run.ps1
    | (?<!\S) [\w.-]++ (?:\\\w[\w-]*+)++ \.[a-z]                       # src\a.py
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
# A quick test that every text with one of those signs passes. Each branch opens with one fixed character, which lets
# `re` skip all other characters.
_MAY_BE_WINDOWS = re.compile(
    r"""
      \\ | \$[eE]nv: | gci | gc[ ] | sls | findstr | type[ ]
    | - (?: (?<=[a-z]-)[A-Z] | (?<=[ ]-)[RLTE][a-z] | (?<=[gs]et-) | (?<=select-) )  # Get-Content, -Recurse, get-item
    | / (?<=[ ]/) \w[ ]                                                             # dir /s
    """,
    re.VERBOSE,
)
# The signs are looked for in this many characters. The rest is often a file's text.
_SIGN_REACH = 2000
_KEYWORDS = frozenset("if elseif else for foreach while do switch try catch finally function param return".split())
_NOWHERE = ("$null", "nul")


@dataclass(slots=True)
class _Block:
    """What has been read so far of the text, or of one pair of brackets in it."""

    pipeline: list[Command] = field(default_factory=list)
    command: Command = field(default_factory=lambda: Command([]))
    starts_with_string: bool = False
    is_called: bool = False  # Whether `&` stands before the command, which makes a string a program's name.
    redirect: str = ""  # The redirect whose file is the next word.


def looks_like_windows(text: str) -> bool:
    """Return whether a command is written for PowerShell or cmd. A log seldom says which shell it used."""
    opening = text[:_SIGN_REACH]
    if "<<" in opening or not _MAY_BE_WINDOWS.search(opening):  # Only bash has heredocs.
        return False
    return bool(_WINDOWS_SIGN.search(_BASH_STRING.sub("''", opening)))


def _add_word(block: _Block, word: str, is_string: bool) -> None:
    command = block.command
    if block.redirect:
        is_output = block.redirect.lstrip("1*") in (">", ">>")
        if is_output and word.lower() not in _NOWHERE:
            command.writes.append(word)
            command.appends = block.redirect.endswith(">>")
        block.redirect = ""
    elif word == "=" and len(command.words) == 1 and command.words[0].startswith("$"):
        command.words.clear()  # In `$text = Get-Content a.py`, the command follows the assignment.
    else:
        if not command.words:
            block.starts_with_string = is_string
        command.words.append(word)


def _end_command(block: _Block, then: str) -> None:
    """Add the command that has been read to its pipeline. A bare expression is left out, since it runs nothing."""
    command = block.command
    command.then = then
    if command.words:
        first = command.words[0]
        is_keyword = first.lower() in _KEYWORDS and not block.pipeline
        is_value = block.starts_with_string or first.startswith("$") or first[:1].isdecimal() or is_keyword
        if block.is_called or not is_value:
            block.pipeline.append(as_unix_command(command, is_piped=bool(block.pipeline)))
        elif then == "|" or command.writes:
            command.words = ["echo", first] if block.starts_with_string else [":"]
            block.pipeline.append(command)
    block.command = Command([])
    block.is_called = False


def _end_pipeline(block: _Block, then: str, commands: list[Command], is_nested: bool) -> None:
    _end_command(block, then)
    for command in block.pipeline:
        command.exit_hidden = is_nested
    commands += block.pipeline
    block.pipeline = []


def parse_windows_shell(text: str) -> list[Command]:
    """Return the commands of a text. Those in brackets come before the pipeline that holds the brackets."""
    commands: list[Command] = []
    blocks = [_Block()]
    for token in _TOKEN.finditer(text):
        block = blocks[-1]
        is_nested = len(blocks) > 1
        operator = token["operator"]
        if token["word"]:
            word = _STRING.sub(lambda string: string[0][1:-1], token["word"])
            _add_word(block, with_slashes(word), is_string=token["word"][0] in "'\"")
        elif token["quote"]:
            _add_word(block, token["here_string"], is_string=True)
        elif token["redirect"] and "&" not in token["redirect"]:
            block.redirect = token["redirect"]
        elif token["opening"]:
            blocks.append(_Block())
        elif token["closing"] and is_nested:
            _end_pipeline(blocks.pop(), ";", commands, is_nested)
            _add_word(blocks[-1], "$(...)", is_string=False)
        elif operator == "|":
            _end_command(block, "|")
        elif operator == "&" and not block.command.words:
            block.is_called = True
        elif operator and block.command.words:  # A line that ends in `|` goes on.
            _end_pipeline(block, operator if operator in ("&&", "||") else ";", commands, is_nested)
    while blocks:
        block = blocks.pop()
        _end_pipeline(block, ";", commands, is_nested=bool(blocks))
    return commands
