"""Take the heredocs out of a shell text before it is parsed.

The grammar misreads `cat <<EOF > a; ls`, and body lines that start with the closing word. So one pass over the text
follows its quotes and brackets, which tell whether a `<<` opens a heredoc, and cuts each body by bash's own rule.
"""

import re
from functools import lru_cache

HEREDOC_FILE = "/__heredoc__/"

# These match what matters in a command, within double quotes, and within `(( ))`.
_IN_COMMAND = re.compile(
    r"""
      \\. | \$'(?:[^'\\]|\\.)*+'? | '[^']*'?    # an escape, and strings in which nothing else counts
    | (?<![^\s;&|(]) \#[^\n]*                   # a comment
    | <<< | \(\( | ["()\n]
    | <<(?P<dash>-?) [ \t]*                     # with a dash, tabs may stand before the closing word
      (?: '(?P<single>[^'\n]+)'                 # the closing word, in single quotes,
        | "(?P<double>[^"\n]+)"                 # in double quotes,
        | \\?(?P<bare>[^\s;&|<>()'"]+)          # or bare
      )
    """,
    re.VERBOSE | re.DOTALL,
)
_IN_STRING = re.compile(r'\\.|"|\$\(\(?', re.DOTALL)
_IN_ARITHMETIC = re.compile(r"[()]")


@lru_cache(maxsize=64)
def _closing_line(closing_word: str, may_be_indented: bool) -> re.Pattern[str]:
    indent = r"\t*" if may_be_indented else ""
    return re.compile(rf"\n{indent}{re.escape(closing_word)}\r?(?:\n|\Z)")


def _body_end(text: str, body_start: int, opener: re.Match[str]) -> tuple[int, int]:
    """Return where a heredoc's body ends, and where the text after its closing line starts."""
    closing_word = opener["single"] or opener["double"] or opener["bare"]
    closing_line = _closing_line(closing_word, bool(opener["dash"]))
    closer = closing_line.search(text, body_start - 1)
    if closer is None:
        return len(text), len(text)
    return closer.start() + 1, closer.end()


def _follow_nesting(mark: str, nesting: list[re.Pattern[str]]) -> None:
    """Note a quote or a bracket in `nesting`, which holds the pattern for each one that is open."""
    current = nesting[-1]
    closes = mark == '"' if current is _IN_STRING else mark == ")"
    if closes:
        if len(nesting) > 1:  # The `)` after a pattern of `case` closes nothing.
            nesting.pop()
    elif mark == '"':
        nesting.append(_IN_STRING)
    elif mark in ("((", "$(("):
        nesting += [_IN_ARITHMETIC, _IN_ARITHMETIC]
    elif mark in ("(", "$("):
        nesting.append(_IN_ARITHMETIC if current is _IN_ARITHMETIC else _IN_COMMAND)


def lift_heredocs(text: str) -> tuple[str, list[str]]:
    """Return the text with each heredoc swapped for a redirect from a numbered file, and the heredocs' bodies."""
    pieces: list[str] = []
    bodies: list[str] = []
    openers: list[re.Match[str]] = []  # The heredocs of this line, whose bodies start on the next.
    nesting = [_IN_COMMAND]
    copied = 0  # The text before this position is in `pieces`.
    position = 0
    while token := nesting[-1].search(text, position):
        position = token.end()
        if token.lastgroup:
            pieces += [text[copied : token.start()], f"< {HEREDOC_FILE}{len(bodies) + len(openers)} "]
            openers.append(token)
            copied = position
        elif token[0] == "\n" and openers:
            pieces.append(text[copied:position])
            for opener in openers:
                end, rest = _body_end(text, position, opener)
                bodies.append(text[position:end])
                position = rest
            openers = []
            copied = position
        else:
            _follow_nesting(token[0], nesting)
    bodies += ["" for _ in openers]  # The text ended before their bodies began.
    return "".join([*pieces, text[copied:]]), bodies


def heredoc_behind(file: str, bodies: list[str]) -> str | None:
    """Return the body that `lift_heredocs` swapped for this file name, or None for a real file."""
    number = file.removeprefix(HEREDOC_FILE)
    if file.startswith(HEREDOC_FILE) and number.isdecimal() and int(number) < len(bodies):
        return bodies[int(number)]
    return None
