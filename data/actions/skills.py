"""OpenHands' early file tools, which are Python calls in a notebook cell."""

import ast
import re
from typing import Any

from data.actions.editors import editor_action, window_action
from data.actions.workspace import Workspace
from data.record import Action, Kind

_WINDOW = {"open_file": "open", "goto_line": "goto", "create_file": "create"} | {
    name: name for name in ("scroll_down", "scroll_up", "search_dir", "search_file", "find_file")
}
_EDITS = ("edit_file", "edit_file_by_replace", "insert_content_at_line", "append_file")
_ANY = re.compile(rf"\b(?:{'|'.join([*_WINDOW, *_EDITS])}|file_editor)\(")


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):  # computed, and so unknown
        return ""


def skill_actions(code: str, reply: str | None, space: Workspace) -> list[Action]:
    try:
        calls = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)] if _ANY.search(code) else []
    except (SyntaxError, ValueError):  # the cell did not run either
        return []
    actions = []
    for call in calls:
        name = getattr(call.func, "id", "")
        named: dict[Any, Any] = {given.arg: _literal(given.value) for given in call.keywords}
        args = [str(value) for value in (*map(_literal, call.args), *named.values())]
        if name == "file_editor":
            spread = named.pop(None, None)
            arguments = (
                spread if isinstance(spread, dict) else dict(zip(("command", "path"), args, strict=False)) | named
            )
            actions.append(editor_action(name, arguments, reply, space))
        elif name in _WINDOW:
            actions.append(window_action(_WINDOW[name], args, reply, space))
        elif name in _EDITS:
            actions.append(Action(Kind.EDIT, name, paths=space.paths(args[:1]), change="modify"))
    return actions
