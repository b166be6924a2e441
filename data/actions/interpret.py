"""Give every step of a run its actions."""

import re
import shlex
from typing import Any

import orjson

from data.actions import editors
from data.actions.commands import ShellReader, python_edits
from data.actions.common_tools import common_call, without_server
from data.actions.endings import runs_code, settle_endings
from data.actions.file_commands import patched_paths
from data.actions.paths import guess_root, resolve
from data.actions.runner_output import shows_crash
from data.actions.shell import TooLargeError
from data.actions.skills import skill_actions
from data.actions.tool_rules import Rule, ToolRules, first_value
from data.actions.verdicts import judge_tests
from data.actions.workspace import Workspace
from data.actions.wrappers import SHELLS, program_of
from data.record import LOOKING_KINDS, Action, Kind, Run, Status, Step
from trajlab.text import holds_any

# Matches the start of `/bin/bash -lc "ls"`, which lies within the first `_SHELL_PREFIX_REACH` characters.
_SHELL_PREFIX = re.compile(r"\S*sh -l?c ")
_SHELL_PREFIX_REACH = 40
# The opening brace of JSON arguments lies within this many characters.
_BRACE_REACH = 20
_MISSING_MODULE = ("No module named", "Cannot find module")
# The arguments by which shell tools name the folder that a command runs in.
_FOLDER_ARGUMENTS = ("workdir", "cwd", "dir_path", "directory", "working_directory")
# How the reply of a file tool opens if it failed. This is for logs that do not mark errors themselves.
_ERROR_REPLY = re.compile(
    r"""
    (?: \[[^\n]{1,300}\]\ Result:\s* )?           # Cline's heading, as in [read_file for 'a.py'] Result:
    (?: Error(?::|\ executing|\ reading|\ writing) | ENOENT | File\ not\ found | The\ tool\ execution\ failed )
    """,
    re.VERBOSE,
)


def named_arguments(step: Step) -> dict[str, Any] | None:
    """Return the arguments of a function call, or None where the log holds plain text or broken JSON."""
    if not step.arguments[:_BRACE_REACH].lstrip().startswith("{"):
        return None
    try:
        arguments: dict[str, Any] = orjson.loads(step.arguments)
    except orjson.JSONDecodeError:
        return None
    return arguments


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _values(arguments: dict[str, Any]) -> list[str]:
    """Return the arguments' values as text, in a fixed order, so that one call has one spelling."""
    names = sorted(arguments, key=lambda name: (name != "command", name != "path", name))
    return [_as_text(arguments[name]) for name in names if arguments[name] is not None]


def _is_shell_call(words: list[str]) -> bool:
    return len(words) == 3 and program_of(words[0]) in SHELLS and words[1] in ("-c", "-lc")


def _without_outer_shell(command: object) -> str:
    """Return the X of `bash -lc X`. A scaffold puts that around every command, so it is not the agent's text."""
    if isinstance(command, list):
        words = [str(word) for word in command]
        return words[2] if _is_shell_call(words) else shlex.join(words)
    text = _as_text(command)
    if not _SHELL_PREFIX.match(text):
        return text
    try:
        words = shlex.split(text)
    except ValueError:  # The quotes are unbalanced, which the shell parser tolerates.
        return text
    return words[2] if _is_shell_call(words) else text


def _command_text(carried: object) -> str:
    if isinstance(carried, str) and "sh -" not in carried[:_SHELL_PREFIX_REACH]:  # This is the usual case.
        return carried
    return _without_outer_shell(carried or "")


def _shell_actions(step: Step, space: Workspace, rules: ToolRules) -> list[Action]:
    reader = ShellReader(space, rules, step.result)
    try:
        parts = reader.read(step.command, is_powershell=step.tool.lower() == "powershell")
    except RecursionError:
        return [Action(Kind.UNKNOWN, "shell", reason="nested_too_deeply")]
    except TooLargeError:
        return [Action(Kind.UNKNOWN, "shell", reason="expands_too_far")]
    settle_endings(parts, step, reader.pipefail)
    actions = [action for part in parts for action in part.actions]
    for action in actions:
        if action.kind is Kind.UNKNOWN and action.status is Status.COULD_NOT_RUN:
            action.kind = Kind.RUN  # The shell could not start it either, so no meaning is lost.
    if step.is_error and step.exit_code is None and not step.timed_out:  # The tool refused to run the command.
        for action in actions:
            if action.status in (Status.OK, Status.UNKNOWN):
                action.status = Status.FAILED
    judge_tests(actions, step.result, space.written)
    if "FINAL_OUTPUT" in step.command:  # A view after mini-swe-agent's submit mark only prints the patch.
        mark = next((index for index, action in enumerate(actions) if action.kind is Kind.SUBMIT), len(actions))
        actions[mark:] = [action for action in actions[mark:] if action.kind is not Kind.VIEW]
    return actions or [Action(Kind.HOUSEKEEPING, "comment", status=Status.OK)]


def _declared_actions(step: Step, rule: Rule, arguments: dict[str, Any], text: str, space: Workspace) -> list[Action]:
    """Return the actions of a tool that a rule describes."""
    name = step.tool.rpartition("/")[2]
    if rule.kind == "patch":
        return [Action(Kind.EDIT, name, paths=patched_paths(text, space), change="modify")]
    if rule.kind == "python":
        actions = skill_actions(text, step.result, space) or python_edits(name, text, [], space)
        if not actions:
            actions = [Action(Kind.RUN, name, "inline")]
        if shows_crash(step.result or "") or "Traceback (most recent" in (step.result or ""):
            actions[0].status = Status.FAILED
        return actions
    action = rule.action(name, arguments, space)
    if action.change == "write" and action.paths and not step.is_error:
        space.write(action.paths[0], text)
    return [action]


def _carried_text(step: Step, arguments: dict[str, Any] | None, rule: Rule | None) -> Any:
    """Return the argument that holds a call's command, code, patch or file content."""
    if arguments is None:
        return step.arguments
    return first_value(arguments, rule.text) if rule else None


def _settle_call(action: Action, step: Step) -> None:
    """Set the status of a tool that is no shell from the scaffold's own verdict on the call."""
    is_file_tool = action.kind in (*LOOKING_KINDS, Kind.EDIT) and action.status is Status.UNKNOWN
    says_error = is_file_tool and step.is_error is None and _ERROR_REPLY.match(step.result or "")
    if step.is_error or step.exit_code or says_error:
        action.status = Status.FAILED
        if action.kind is Kind.EDIT and not action.reason:
            action.reason = editors.why_refused(step.result or "")
    elif action.status is Status.UNKNOWN and step.result is not None and action.command not in editors.EDITORS:
        action.status = Status.OK


def _rule_of(step: Step, arguments: dict[str, Any] | None, rules: ToolRules) -> tuple[Rule | None, Any]:
    """Return the rule for a call, if there is one, and the call's arguments as that rule spells them."""
    declared = rules.for_tool(step.tool)
    if arguments is None or step.command:
        return declared, arguments
    if declared and first_value(arguments, declared.path or declared.text) is not None:
        return declared, arguments
    # Scaffolds give one tool different arguments: `edit_file` takes `path` in one, and `target_file` in another.
    common_rule, folded = common_call(step.tool, arguments) or (None, None)
    if common_rule and (declared is None or declared.kind == common_rule.kind):
        return common_rule, folded
    return declared, arguments


def _call_actions(step: Step, space: Workspace, rules: ToolRules) -> list[Action]:
    """Return the actions of a step that calls a tool, and fill in `step.command`."""
    arguments = named_arguments(step)
    rule, rule_arguments = _rule_of(step, arguments, rules)
    carried = _carried_text(step, rule_arguments, rule)
    if rule and rule.kind == "shell":
        step.command = step.command or _command_text(carried)
        folder = first_value(arguments, _FOLDER_ARGUMENTS) if arguments else None
        if isinstance(folder, str):
            space.cwd = space.path(folder)
        return _shell_actions(step, space, rules)
    name = without_server(step.tool)
    if step.command and not rule and name not in editors.EDITORS:  # SWE-agent runs every tool as a command.
        return _shell_actions(step, space, rules)
    values = [step.arguments] if arguments is None else _values(arguments)
    step.command = " ".join([step.tool.rpartition("/")[2], *values]).rstrip()
    if rule:
        actions = _declared_actions(step, rule, rule_arguments or {}, _as_text(carried or ""), space)
    elif name in editors.EDITORS:
        actions = [editors.editor_action(name, arguments or {}, step.result, space)]
    else:
        actions = [Action(Kind.UNKNOWN, step.tool)]
    for action in actions:
        action.cwd = space.cwd
        _settle_call(action, step)
    return actions


def _signs(step: Step) -> list[str]:
    """Return the signs in a step that the agent's environment is broken."""
    signs = {"timeout"} if step.timed_out else set()
    is_output_of_code = False  # A viewed file may quote any error.
    for action in step.actions:
        if action.reason == "command_not_found":
            signs.add("missing_command")
        if action.kind is Kind.INSTALL:
            signs.add("install")
        if runs_code(action):
            is_output_of_code = True
    if is_output_of_code and holds_any(step.result or "", _MISSING_MODULE):
        signs.add("missing_module")
    return sorted(signs)


def add_actions(run: Run, rules: ToolRules) -> None:
    """Fill in `actions`, `command` and `signs` on every executed step of a run, in order."""
    run.root = run.root or guess_root(step.arguments for step in run.steps)
    space = Workspace(run.root)
    for step in run.steps:
        if not step.executed:
            continue
        if not step.tool:
            step.actions = [Action(Kind.THINK, "think", status=Status.OK)]
            continue
        if step.cwd:
            space.cwd = resolve(step.cwd, ".", run.root)
        elif not run.shell_persists:
            space.cwd = "."
        step.actions = _call_actions(step, space, rules)
        step.signs = _signs(step)
        for action in step.actions:
            needs_existing_file = action.kind in LOOKING_KINDS or action.change == "modify"
            if needs_existing_file and action.status is Status.OK:
                space.seen.update(action.paths)
