"""Which lines of a file a step really put before the model, by its output and not only by its command."""

import re
from itertools import pairwise, product

from data.actions.editors import EDITORS, WINDOW_TOOLS
from data.record import END_OF_FILE, LOOKING_KINDS, Action, Kind, Status, Step
from data.spans import LINE_LIMIT, Ranges, Spans, merge

# A row of output that starts with its line's number, such as "   12\tdef f():".
# Both patterns for rows open with a line break, which is found much faster than "^".
_NUMBERED_ROW = re.compile(
    r"""
    \n\ *+(\d{1,9})
    (?: \t | \u2192 | [:|]     # then a tab, an arrow, a colon or a bar,
      | \r?$                   # or nothing, for an empty line,
      | \ (?!\.\.\.\ eliding)  # or a space, unless the row only says that lines are left out
    )""",
    re.MULTILINE | re.VERBOSE,
)
_MATCHED_ROW = re.compile(r"\n(\d{1,9})[:-]")  # of `grep -n`: "12:a match", or "13-its context"
_JSON_CONTENT = re.compile(r'"content": *"((?:[^"\\]++|\\.)*+)"')  # the string in {"content": "..."}
_JSON_NEWLINE = re.compile(r"\\n(?<!\\\\n)")  # an escaped line break, unless a backslash comes before it
_OFFSET_ARGUMENT = re.compile(r'"offset": *"?[1-9]')
_FILE_NAME = re.compile(r"\w\.\w+$")  # a name with a suffix is taken as a file's, and not a folder's
_GREP_WITHOUT_LINES = re.compile(r"-\w*[lcq]\w*")  # -l, -c and -q print names, counts or nothing
_GREP_WITH_NUMBERS = re.compile(r"-[A-Za-z]*n[A-Za-z]*|--line-number")

_COMPARING = frozenset({"git", "diff", "cmp"})  # these show another revision, or only the differences
_NUMBERING = EDITORS | WINDOW_TOOLS | {"nl", "Read"}
_WHOLE_FILE = frozenset({"cat", "less", "more", "nl", "bat"})
_SLICING = frozenset({"head", "tail", "sed", "awk"})
_PASSING_ALL = frozenset({"cat", "nl"})  # filters that keep every line
_GREPS = frozenset({"grep", "egrep", "fgrep", "rg"})
_GAP = "\n[...]\n"  # where data/readers/mini_swe_agent.py joins the two ends of a clipped output


def _filters(action: Action) -> list[str]:
    """Return the programs to which the action's output is piped."""
    return [program for word, program in pairwise(action.args) if word == "|"]


def _is_numbered(action: Action) -> bool:
    """Return whether each row of the action's output starts with a number."""
    if action.command in _SLICING:
        return False
    by_cat = "cat" in (action.command, *_filters(action)) and "-n" in action.args
    return action.command in _NUMBERING or by_cat


def _rows(pattern: re.Pattern[str], text: str) -> Ranges:
    numbers = list(map(int, pattern.findall("\n" + text)))
    is_one_stretch = numbers and numbers[0] and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    if is_one_stretch:  # most outputs are, and merging them row by row is slow
        return [(numbers[0], numbers[-1])]
    return merge((number, number) for number in numbers if number)


def _within(rows: Ranges, asked: Ranges) -> Ranges:
    """Return the rows that lie in the asked ranges.

    A pipe such as `sed -n 50,60p a | cat -n` numbers its rows from 1, and these are not the file's numbers.
    """
    counts_from_the_end = any(start < 0 for start, _ in asked)
    if not asked or counts_from_the_end:
        return rows
    bounds = [(start, end if end > 0 else LINE_LIMIT) for start, end in asked]
    overlaps = []
    for (row_start, row_end), (asked_start, asked_end) in product(rows, bounds):
        start = max(row_start, asked_start)
        end = min(row_end, asked_end)
        if start <= end:
            overlaps.append((start, end))
    return merge(overlaps)


def _count_lines(text: str) -> int:
    if text and not text.endswith("\n"):
        return text.count("\n") + 1
    return text.count("\n")


def _lines_in_json(content: str, step: Step) -> Ranges:
    """Return the lines that a tool showed as a JSON string. They are known only if it read from the file's start."""
    lines = len(_JSON_NEWLINE.findall(content))
    if not lines or _OFFSET_ARGUMENT.search(step.arguments):
        return []
    return [(1, lines)]


def _first_lines_of(asked: Ranges, number: int) -> Ranges:
    """Return the first `number` of the asked lines. Ranges that count from the file's end cannot be placed."""
    placeable = [(start, end) for start, end in asked if start > 0 and (end < 0 or end >= start)]
    shown = []
    for start, end in merge(placeable):
        length = number if end < 0 else min(number, end - start + 1)
        if length > 0:
            shown.append((start, start + length - 1))
        number -= length
    return shown


def _counted(action: Action, step: Step, text: str) -> Ranges:
    """Return the asked lines as far as the output goes. The output must be this action's alone."""
    if step.tool and not action.args:
        content = _JSON_CONTENT.search(text)
        if content:
            return _lines_in_json(content[1], step)
    filters = set(_filters(action))
    if not filters <= _SLICING | _PASSING_ALL:
        return []
    if step.clipped:
        if _GAP not in text:
            return []
        text = text.partition(_GAP)[0]
    asked = action.lines
    if not asked and action.command in _WHOLE_FILE and filters <= _PASSING_ALL:
        asked = [(1, END_OF_FILE)]
    return _first_lines_of(asked, _count_lines(text))


def _searched(action: Action, step: Step, alone: bool) -> Spans:
    """Return what a search showed. A search of one named file shows its lines, but one of a folder only lists hits."""
    if len(action.paths) != 1:
        return {}
    path = action.paths[0]
    if not _FILE_NAME.search(path) or "*" in path:
        return {}
    if _GREPS.isdisjoint((action.command, *_filters(action))) or action.reason == "no_match" or not step.result:
        return {}
    if any(_GREP_WITHOUT_LINES.fullmatch(word) for word in action.args[:3]):
        return {}
    if alone and action.command in _GREPS and any(_GREP_WITH_NUMBERS.fullmatch(word) for word in action.args):
        return {path: _rows(_MATCHED_ROW, step.result)}
    return {path: []}


def _without_echoes(step: Step) -> str:
    """Return the step's output without the lines that its own `echo` commands printed."""
    text = step.result or ""
    for action in step.actions:
        if action.command == "echo" and action.kind is Kind.HOUSEKEEPING:
            echoed = re.escape(" ".join(action.args))
            text = re.sub(rf"(?m)^{echoed}\r?$\n?", "", text, count=1)
    return text


def _prints(action: Action) -> bool:
    return action.kind not in (Kind.HOUSEKEEPING, Kind.EDIT) or action.command in ("pwd", "printf")


def _viewed(action: Action, step: Step, alone: bool) -> Ranges:
    if not alone:
        # The output cannot be shared out among its commands, so closed ranges are taken as asked.
        if step.clipped:
            return []
        return [(start, end) for start, end in action.lines if 0 < start <= end]
    text = _without_echoes(step)
    rows = _rows(_NUMBERED_ROW, text) if _is_numbered(action) else []
    if rows:
        return _within(rows, action.lines)
    return _counted(action, step, text)


def _has_shown_output(action: Action) -> bool:
    return action.kind in LOOKING_KINDS and action.status is Status.OK and ">" not in action.args


def viewed_files(action: Action) -> list[str]:
    """Return the files that a view showed, each once. That is much faster than finding their lines."""
    if not _has_shown_output(action) or action.command in _COMPARING:
        return []
    return [path for path in dict.fromkeys(action.paths) if "*" not in path]


def shown_by(action: Action, step: Step) -> Spans:
    """Return the files that the action showed, with their lines. A file has no ranges if its lines cannot be told."""
    if not _has_shown_output(action):
        return {}
    others_print = any(other is not action and _prints(other) for other in step.actions)
    alone = len(action.paths) == 1 and not others_print  # the step's whole output then comes from this one file
    if action.kind is Kind.SEARCH:
        return _searched(action, step, alone)
    files = viewed_files(action)
    return dict.fromkeys(files, _viewed(action, step, alone)) if files else {}
