"""The scaffolds' own file tools: the `str_replace_editor` family, and SWE-agent's window tools."""

import re
from collections.abc import Mapping
from typing import Any

from data.actions.workspace import Workspace
from data.record import END_OF_FILE, Action, Kind, Status

EDITORS = frozenset({"str_replace_editor", "str_replace_based_edit_tool", "file_editor", "text_editor"})
WINDOW_TOOLS = frozenset(
    {"open", "goto", "scroll_up", "scroll_down", "create", "edit", "insert", "append", "filemap"}
    | {"search_file", "search_dir", "find_file"}
)
# These take free text up to a closing word, which is no shell.
MULTILINE_EDIT = re.compile(r"\s*(edit|insert|append)\b[ \t]*(\d+:\d+|\d*)[^\n]*\n(?:.*\n)?end_of_\1\s*$", re.DOTALL)

_CHANGES = {"create": "write", "str_replace": "modify", "insert": "modify", "undo_edit": "revert"}
_SUCCESS = re.compile(r"has been edited|created successfully|undone successfully|Here's the (?:result|files)|\[File: ")
_FAILURES = (
    (
        "multiple_occurrences",
        re.compile(r"Multiple occurrences|Found (?:more than one|\d+) (?:occurrences?|matches of)"),
    ),
    ("no_change", re.compile(r"is the same as|must be different|strings are the same|are exactly the same")),
    (
        "not_found",
        re.compile(r"did not appear verbatim|No replacement was performed|not found in|Failed to find expected lines"),
    ),
    ("syntax_error", re.compile(r"introduced new syntax error")),
    (
        "refused",
        re.compile(
            r"^(?:ERROR|Error:|Invalid|usage:|Usage:|Parameter `|File already exists|Ran into|No file open)"
            r"|does not exist|^(?:File|Directory) .* not found|Traceback \(most recent",
            re.MULTILINE,
        ),
    ),
)
_WINDOW_HEADER = re.compile(r"\[File: (.+?) \(\d+ lines total\)\]")
_WINDOW_ROW = re.compile(r"^(\d{1,9})[:|]", re.MULTILINE)


def judge_reply(action: Action, reply: str) -> None:
    """These tools have no exit code. Their reply opens with the verdict; what follows is the file's text."""
    opening = reply[:1000]
    success = _SUCCESS.search(opening)
    before_success = opening[: success.start()] if success else opening
    for reason, pattern in _FAILURES:
        if pattern.search(before_success) and not (success and reason == "refused"):
            action.status, action.reason = Status.FAILED, reason
            return
    action.status = Status.OK if success or action.kind is not Kind.EDIT else Status.UNKNOWN


def why_refused(reply: str) -> str:
    """For an edit that its scaffold marks as an error."""
    return next((reason for reason, pattern in _FAILURES if pattern.search(reply[:1000])), "")


def line_range(value: object) -> list[tuple[int, int]]:
    numbers = [int(number) for number in re.findall(r"-?\d{1,9}", str(value or ""))]
    if len(numbers) != 2:
        return []
    return [(max(numbers[0], 1), END_OF_FILE if numbers[1] < 0 else numbers[1])]


def editor_arguments(words: list[str]) -> dict[str, Any]:
    """The editor's command line as named arguments. An option's value is the next word, whatever it looks like."""
    named: dict[str, Any] = {}
    positional = iter(("command", "path"))
    rest = iter(words)
    for word in rest:
        if word == "--view_range":
            named["view_range"] = [next(rest, ""), next(rest, "")]
        elif word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            named[name] = value if equals else next(rest, "")
        else:
            named[next(positional, "extra")] = word
    return named


def editor_action(tool: str, arguments: Mapping[str, Any], reply: str | None, space: Workspace) -> Action:
    subcommand = str(arguments.get("command") or "")
    action = Action(Kind.EDIT, tool, subcommand, paths=space.paths([str(arguments.get("path") or "")]))
    if subcommand == "view":
        is_folder = "files and directories" in (reply or "")[:200]
        action.kind = Kind.SEARCH if is_folder else Kind.VIEW
        action.lines = line_range(arguments.get("view_range"))
    elif subcommand in _CHANGES:
        action.change = _CHANGES[subcommand]
    else:
        action.kind, action.status, action.reason = Kind.UNKNOWN, Status.FAILED, "unknown_subcommand"
        return action
    if reply is not None:
        judge_reply(action, reply)
    if action.status is not Status.FAILED and action.paths:
        path = action.paths[0]
        if subcommand == "create":
            space.write(path, str(arguments.get("file_text") or ""))
        elif subcommand == "str_replace" and path in space.written:
            old, new = (str(arguments.get(name) or "") for name in ("old_str", "new_str"))
            space.written[path] = space.written[path].replace(old, new, 1)
    return action


def window_action(tool: str, args: list[str], reply: str | None, space: Workspace, body: str = "") -> Action:
    header = _WINDOW_HEADER.search((reply or "")[:1000])
    if tool in ("search_dir", "find_file"):
        action = Action(Kind.SEARCH, tool, paths=space.paths(args[1:2] or ["."]))
    else:
        named = space.paths(
            args[1:2] if tool == "search_file" else args[:1] if tool in ("open", "create", "filemap") else []
        )
        paths = space.paths([header[1]]) if header else named or [path for path in [space.open_file] if path]
        kind = Kind.EDIT if tool in ("create", "edit", "insert", "append") else Kind.VIEW
        action = Action(Kind.SEARCH if tool == "search_file" else kind, tool, paths=paths)
    if reply is not None:
        judge_reply(action, reply)
    worked = action.status is not Status.FAILED and bool(action.paths)
    if action.kind is Kind.VIEW and (rows := _WINDOW_ROW.findall(reply or "")):
        action.lines = [(int(rows[0]), int(rows[-1]))]  # the command does not say how tall the window is
    elif action.kind is Kind.EDIT:
        action.change = "write" if tool == "create" else "modify"
        action.lines = line_range(args[0]) if tool == "edit" and args and re.fullmatch(r"\d+:\d+", args[0]) else []
        if worked and tool == "create":
            space.write(action.paths[0], "")
        elif worked and space.written.get(action.paths[0]) == "":  # the first edit fills a new file
            space.written[action.paths[0]] = body or "".join(args[:1] * (tool == "insert"))
    if worked and tool in ("open", "create"):
        space.open_file = action.paths[0]
    return action
