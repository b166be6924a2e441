"""The actions of commands that search, read or rewrite text files: grep, find, cat, head, sed, awk and the like."""

import re
from collections.abc import Callable
from itertools import takewhile

from data.actions.options import split_arguments
from data.actions.workspace import Workspace
from data.record import END_OF_FILE, Action, Kind

Ranges = list[tuple[int, int]]
Handler = Callable[[str, list[str], Workspace], Action]

_GREP_VALUED = (
    "-e -f -m -A -B -C --regexp --file --max-count --include --exclude --exclude-dir --context "
    "--after-context --before-context"
)
# Matches a sed command that prints lines, such as `3p`, `3,9p`, `3,+5p` or `3,${=;p}`.
_SED_PRINT = re.compile(
    r"""
    \s*(\d{1,9}|\$)                                # the first line
    (?:\s*,\s*(\+?\d{1,9}|\$))?                    # the last line, or how many more
    \s*(?: p | \{\s*(?:=\s*;\s*)?p\s*;?\s*\} )\s*  # p, {p} or {=;p}
    """,
    re.VERBOSE,
)
# These capture the `-i` of `-i.bak`, without the suffix of the backup.
_SED_SUFFIX = re.compile(r"^(-[nErs]*i)\W.*")
_PERL_SUFFIX = re.compile(r"^(-\w*i)[.~].*")
# Matches a semicolon or a line break outside braces, which ends a sed command.
_SED_PARTS = re.compile(r"[;\n](?![^{]*\})")
_SED_QUIT = re.compile(r"\s*(\d{1,9})q\s*")
_LONGEST_SED_SCRIPT = 2000
# Matches a bound on the line number, such as `NR>=10`.
_AWK_LINE = re.compile(r"NR\s*(>=|<=|==|>|<)\s*(\d{1,9})")
_LINE_COUNT = re.compile(r"[+-]?\d{1,9}")
_DEFAULT_LINE_COUNT = "10"  # This is what head and tail show unless they are told.
# The programs that show a file, each with its options that take a value.
_VIEWERS = {
    "cat": "",
    "tac": "",
    "less": "",
    "more": "",
    "bat": "",
    "strings": "-n",
    "xxd": "-l -s",
    "nl": "-b -v -w -s -n -i",
    "od": "-t -A -N -j",
    "hexdump": "-n -s",
    "objdump": "-j -m -b -M",
    "readelf": "-x -p",
    "nm": "",
    "zcat": "",
    "bzcat": "",
    "xzcat": "",
    "comm": "",
    "rev": "",
    "cut": "-d -f -c -b",
    "sort": "-k -t -o",
    "uniq": "-f",
    "column": "-s",
    "fold": "-w",
    "paste": "-d",
    "diff": "-U",
    "cmp": "-U",
}


def _grep(program: str, args: list[str], space: Workspace) -> Action:
    valued = _GREP_VALUED + (" -g -t -T --glob --type" if program in ("rg", "ag", "ack") else "")
    arguments = split_arguments(args, valued)
    pattern_in_option = arguments.has("-e", "-f", "--regexp", "--file", "--files")
    files = arguments.operands if pattern_in_option else arguments.operands[1:]
    return Action(Kind.SEARCH, program, paths=space.paths(files))


def _find(program: str, args: list[str], space: Workspace) -> Action:
    folders = takewhile(lambda word: not word.startswith(("-", "(", "!")), args)
    return Action(Kind.SEARCH, program, paths=space.paths(folders) or [space.cwd])


def _list(program: str, args: list[str], space: Workspace) -> Action:
    operands = split_arguments(args, "-L -I -P" if program == "tree" else "").operands
    return Action(Kind.SEARCH, program, paths=space.paths(operands or ["."]))


def _measure(program: str, args: list[str], space: Workspace) -> Action:
    operands = split_arguments(args, "-c" if program == "stat" else "").operands
    return Action(Kind.SEARCH, program, paths=space.paths(operands))


def _view(program: str, args: list[str], space: Workspace) -> Action:
    return Action(Kind.VIEW, program, paths=space.paths(split_arguments(args, _VIEWERS[program]).operands))


def _jq(program: str, args: list[str], space: Workspace) -> Action:
    return Action(Kind.VIEW, program, paths=space.paths(split_arguments(args).operands[1:]))


def _end_lines(program: str, amount: str) -> Ranges:
    """Return the lines that head or tail shows for an amount such as `5`, `-5` or `+5`."""
    if not _LINE_COUNT.fullmatch(amount) or int(amount) == 0:
        return []
    number = abs(int(amount))
    if program == "head":  # `head -n -5` shows all but the last five lines.
        return [(1, -number - 1 if amount[0] == "-" else number)]
    # `tail -n +5` starts at line five.
    return [(number if amount[0] == "+" else -number, END_OF_FILE)]


def _head_or_tail(program: str, args: list[str], space: Workspace) -> Action:
    arguments = split_arguments(args, "-n -c --lines --bytes")
    amounts = arguments.values("-n", "--lines", "-#") or [_DEFAULT_LINE_COUNT]
    lines = [] if arguments.has("-c", "--bytes") else _end_lines(program, amounts[-1])
    return Action(Kind.VIEW, program, paths=space.paths(arguments.operands), lines=lines)


def _sed_range(first: str, last: str) -> tuple[int, int]:
    """Return the lines between two sed addresses. `$` is the last line, and `+5` is five lines further."""
    start = END_OF_FILE if first == "$" else int(first)
    if last == "$":
        return start, END_OF_FILE
    end = start + int(last) if last[0] == "+" else int(last)
    return start, end if end < 0 else max(start, end)


def _printed_lines(script: str, quiet: bool) -> Ranges:
    """Return the lines that a sed script prints. Without `-n` (quiet), it prints every line until it quits."""
    if not quiet:
        stop = _SED_QUIT.fullmatch(script)
        return [(1, int(stop[1]))] if stop else []
    lines = []
    for part in _SED_PARTS.split(script[:_LONGEST_SED_SCRIPT]):
        if printed := _SED_PRINT.fullmatch(part):
            first, last = printed.groups()
            lines.append(_sed_range(first, last or first))
    return lines


def _sed(program: str, args: list[str], space: Workspace) -> Action:
    words = []
    for word in args:
        if word.startswith("-") and len(word) > 2:
            words.append(_SED_SUFFIX.sub(r"\1", word))
        elif word:  # The empty word of BSD's `-i ""` is a suffix too.
            words.append(word)
    arguments = split_arguments(words, "-e -f --expression --file")
    scripts = arguments.values("-e", "--expression")
    files = arguments.operands
    if not scripts and not arguments.has("-f", "--file"):  # Then the first operand is the script.
        scripts = files[:1]
        files = files[1:]
    if arguments.has("-i", "--in-place"):
        return Action(Kind.EDIT, program, paths=space.paths(files), change="modify")
    lines = _printed_lines(";".join(scripts), arguments.has("-n", "--quiet", "--silent"))
    return Action(Kind.VIEW, program, paths=space.paths(files), lines=lines)


def _awk_lines(script: str) -> Ranges:
    """Return the lines that an awk condition such as `NR>=10 && NR<20` selects."""
    condition = script.partition("{")[0]
    bounds = _AWK_LINE.findall(condition)
    if not bounds or "||" in script:
        return []
    starts = []
    ends = []
    for operator, digits in bounds:
        number = int(digits)
        if operator in (">", ">=", "=="):
            starts.append(number + 1 if operator == ">" else number)
        if operator in ("<", "<=", "=="):
            ends.append(number - 1 if operator == "<" else number)
    return [(min(starts, default=1), max(ends, default=END_OF_FILE))]


def _awk(program: str, args: list[str], space: Workspace) -> Action:
    arguments = split_arguments(args, "-F -v -f -i")
    if arguments.has("-f"):  # The script is in a file.
        script = ""
        files = arguments.operands
    else:
        script, *files = arguments.operands or [""]
    if "inplace" in arguments.values("-i"):
        return Action(Kind.EDIT, program, paths=space.paths(files), change="modify")
    return Action(Kind.VIEW, program, paths=space.paths(files), lines=_awk_lines(script))


def _perl(program: str, args: list[str], space: Workspace) -> Action:
    arguments = split_arguments([_PERL_SUFFIX.sub(r"\1", word) for word in args], "-e -E -M -I")
    script_in_option = arguments.has("-e", "-E")
    files = space.paths(arguments.operands if script_in_option else arguments.operands[1:])
    if arguments.has("-i"):
        return Action(Kind.EDIT, program, paths=files, change="modify")
    return Action(Kind.VIEW, program, paths=files) if arguments.has("-n", "-p") else Action(Kind.RUN, program)


def _line_in_file(line: int, first: int, last: int) -> int:
    """Return the number in the file of a line of an output that showed the lines `first` to `last`."""
    return first + line - 1 if line > 0 else last + line + 1


def narrow(shown: Ranges, kept: Ranges) -> Ranges:
    """Return the lines of a file that are left after a filter.

    A command showed the file's lines `shown`, and the filter kept the lines `kept` of that output. So
    `sed -n 11,30p a.py | head -5` leaves lines 11 to 15. Negative numbers count from the end.
    """
    if not kept or not shown:
        return shown or kept
    if len(shown) > 1:
        return shown
    first, last = shown[0]
    narrowed = []
    for kept_start, kept_end in kept:
        start = _line_in_file(kept_start, first, last)
        end = _line_in_file(kept_end, first, last)
        # Two line numbers can be compared only if they count from the same end of the file.
        if (start > 0) == (first > 0):
            start = max(start, first)
        runs_past_end_of_file = first < 0 <= end
        runs_past_last = (end > 0) == (last > 0) and end > last
        if runs_past_end_of_file or runs_past_last:
            end = last
        narrowed.append((start, end))
    return narrowed


# To teach trajlab another such program, add it here with the function that reads its arguments.
HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep", "rg", "ag", "ack"), _grep),
    **dict.fromkeys(("ls", "tree", "du", "dir"), _list),
    **dict.fromkeys(("wc", "stat", "file", "md5sum", "sha1sum", "sha256sum", "sha512sum", "cksum"), _measure),
    **dict.fromkeys(_VIEWERS, _view),
    **dict.fromkeys(("awk", "gawk", "mawk"), _awk),
    "find": _find,
    "fd": _grep,
    "jq": _jq,
    "head": _head_or_tail,
    "tail": _head_or_tail,
    "sed": _sed,
    "perl": _perl,
}
