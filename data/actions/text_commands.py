"""Commands that search, read or rewrite text files: grep, find, cat, head, sed, awk and their kin."""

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
_SED_PRINT = re.compile(r"\s*(\d{1,9}|\$)(?:\s*,\s*(\+?\d{1,9}|\$))?\s*(?:p|\{\s*(?:=\s*;\s*)?p\s*;?\s*\})\s*")
_SED_SUFFIX = re.compile(r"^(-[nErs]*i)\W.*")
_SED_PARTS = re.compile(r"[;\n](?![^{]*\})")
_SED_QUIT = re.compile(r"\s*(\d{1,9})q\s*")
_AWK_LINE = re.compile(r"NR\s*(>=|<=|==|>|<)\s*(\d{1,9})")
# viewer -> its options that take a value
_VIEWERS = {"cat": "", "tac": "", "less": "", "more": "", "bat": "", "strings": "-n", "xxd": "-l -s"}
_VIEWERS |= {"nl": "-b -v -w -s -n -i", "od": "-t -A -N -j", "hexdump": "-n -s", "zcat": "", "rev": ""}
_VIEWERS |= {"cut": "-d -f -c -b", "sort": "-k -t -o", "uniq": "-f", "column": "-s", "fold": "-w", "paste": "-d"}


def _grep(program: str, args: list[str], space: Workspace) -> Action:
    valued = _GREP_VALUED + (" -g -t -T --glob --type" if program in ("rg", "ag", "ack") else "")
    arguments = split_arguments(args, valued)
    pattern_in_option = arguments.has("-e", "-f", "--regexp", "--file", "--files")
    return Action(Kind.SEARCH, program, paths=space.paths(arguments.operands[0 if pattern_in_option else 1 :]))


def _find(program: str, args: list[str], space: Workspace) -> Action:
    folders = takewhile(lambda word: not word.startswith(("-", "(", "!")), args)
    return Action(Kind.SEARCH, program, paths=space.paths(folders) or [space.cwd])


def _list(program: str, args: list[str], space: Workspace) -> Action:
    operands = split_arguments(args, "-L -I -P" if program == "tree" else "").operands
    return Action(Kind.SEARCH, program, paths=space.paths(operands or ["."]))


def _measure(program: str, args: list[str], space: Workspace) -> Action:
    return Action(Kind.SEARCH, program, paths=space.paths(split_arguments(args, "-c" * (program == "stat")).operands))


def _view(program: str, args: list[str], space: Workspace) -> Action:
    return Action(Kind.VIEW, program, paths=space.paths(split_arguments(args, _VIEWERS.get(program, "-U")).operands))


def _jq(program: str, args: list[str], space: Workspace) -> Action:
    return Action(Kind.VIEW, program, paths=space.paths(split_arguments(args).operands[1:]))


def _head_or_tail(program: str, args: list[str], space: Workspace) -> Action:
    arguments = split_arguments(args, "-n -c --lines --bytes")
    amount = (arguments.values("-n", "--lines", "-#") or ["10"])[-1]
    lines: Ranges = []
    if re.fullmatch(r"[+-]?\d{1,9}", amount) and int(amount) and not arguments.has("-c", "--bytes"):
        number = abs(int(amount))
        if program == "head":
            lines = [(1, -number - 1 if amount[0] == "-" else number)]
        else:
            lines = [(number if amount[0] == "+" else -number, END_OF_FILE)]
    return Action(Kind.VIEW, program, paths=space.paths(arguments.operands), lines=lines)


def _printed_lines(script: str, quiet: bool) -> Ranges:
    if not quiet:
        stop = _SED_QUIT.fullmatch(script)
        return [(1, int(stop[1]))] if stop else []
    lines = []
    for part in _SED_PARTS.split(script[:2000]):
        if printed := _SED_PRINT.fullmatch(part):
            start = END_OF_FILE if printed[1] == "$" else int(printed[1])
            last = printed[2] or printed[1]
            end = END_OF_FILE if last == "$" else int(last) + (start if last[0] == "+" else 0)
            lines.append((start, end if end < 0 else max(start, end)))
    return lines


def _sed(program: str, args: list[str], space: Workspace) -> Action:
    # In `-i.bak` the rest of the word is a suffix, and BSD's `-i ''` has an empty one.
    words = [_SED_SUFFIX.sub(r"\1", word) if word[0] == "-" and len(word) > 2 else word for word in args if word]
    arguments = split_arguments(words, "-e -f --expression --file")
    scripts, files = arguments.values("-e", "--expression"), arguments.operands
    if not scripts and not arguments.has("-f", "--file"):
        scripts, files = files[:1], files[1:]
    if arguments.has("-i", "--in-place"):
        return Action(Kind.EDIT, program, paths=space.paths(files), change="modify")
    lines = _printed_lines(";".join(scripts), arguments.has("-n", "--quiet", "--silent"))
    return Action(Kind.VIEW, program, paths=space.paths(files), lines=lines)


def _awk_lines(script: str) -> Ranges:
    bounds = [(operator, int(number)) for operator, number in _AWK_LINE.findall(script.partition("{")[0])]
    if not bounds or "||" in script:
        return []
    starts = [number + (operator == ">") for operator, number in bounds if operator in (">", ">=", "==")]
    ends = [number - (operator == "<") for operator, number in bounds if operator in ("<", "<=", "==")]
    return [(min(starts, default=1), max(ends, default=END_OF_FILE))]


def _awk(program: str, args: list[str], space: Workspace) -> Action:
    arguments = split_arguments(args, "-F -v -f -i")
    script, *files = ["", *arguments.operands] if arguments.has("-f") else arguments.operands or [""]
    if "inplace" in arguments.values("-i"):
        return Action(Kind.EDIT, program, paths=space.paths(files), change="modify")
    return Action(Kind.VIEW, program, paths=space.paths(files), lines=_awk_lines(script))


def _perl(program: str, args: list[str], space: Workspace) -> Action:
    arguments = split_arguments([re.sub(r"^(-\w*i)[.~].*", r"\1", word) for word in args], "-e -E -M -I")
    files = space.paths(arguments.operands[0 if arguments.has("-e", "-E") else 1 :])
    if arguments.has("-i"):
        return Action(Kind.EDIT, program, paths=files, change="modify")
    return Action(Kind.VIEW, program, paths=files) if arguments.has("-n", "-p") else Action(Kind.RUN, program)


def narrow(shown: Ranges, kept: Ranges) -> Ranges:
    """The file's lines that are left when a filter keeps the lines `kept` of the output that showed `shown`."""
    if not kept or not shown:
        return shown or kept
    if len(shown) > 1:
        return shown
    first, last = shown[0]
    narrowed = []
    for span in kept:
        start, end = (first + line - 1 if line > 0 else last + line + 1 for line in span)
        if (start > 0) == (first > 0):
            start = max(start, first)
        if first < 0 <= end or ((end > 0) == (last > 0) and end > last):
            end = last
        narrowed.append((start, end))
    return narrowed


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("grep", "egrep", "fgrep", "zgrep", "rg", "ag", "ack"), _grep),
    **dict.fromkeys(("ls", "tree", "du", "dir"), _list),
    **dict.fromkeys(("wc", "stat", "file", "md5sum", "sha256sum"), _measure),
    **dict.fromkeys((*_VIEWERS, "diff", "cmp"), _view),
    **dict.fromkeys(("awk", "gawk", "mawk"), _awk),
    "find": _find,
    "fd": _grep,
    "jq": _jq,
    "head": _head_or_tail,
    "tail": _head_or_tail,
    "sed": _sed,
    "perl": _perl,
}
