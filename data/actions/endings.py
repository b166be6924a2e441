"""Work out how each action of a shell step ended, from the step's one exit code and one output.

Every action starts as unknown, and the first piece of evidence about it settles it. `settle_endings` asks in this
order: a timeout, an exit code of 0, a syntax error, a program's own complaint, another exit code, and the output.
`verdicts.py` then tells a test that passed from one that merely ended.
"""

import re
from itertools import pairwise

from data.actions import runner_output
from data.actions.commands import Part
from data.record import Action, Kind, Status, Step

# The shell and the small tools name themselves when they fail: `bash: line 1: cd: src: No such file or directory`.
_COMPLAINT = re.compile(
    r"""
    ^(?:\S*sh:\ (?:line\ )?(?:\d+:\ )?)?  # bash: line 1:
    (?:\S*/)?([\w.+-]+):[ ]               # the program, without its folder
    (?![Ww]arning)(.+)                    # its complaint
    """,
    re.MULTILINE | re.VERBOSE,
)
# A line of that shape reports a failure only if it holds one of these phrases.
_TROUBLE = re.compile(
    r"No such file|not found|[Cc]an(?:no|')t|Not a directory|denied|[Ii]nvalid|unrecognized|unknown"
    r"|Unmatched|-e expression|syntax error|Is a directory|missing"
)
# These programs report a failure in words of their own, without naming themselves.
_OTHER_FAILURES = {
    "git": re.compile(r"^(?:fatal|error): ", re.MULTILINE),
    "patch": re.compile(r"Hunk #\d+ FAILED|malformed patch|can't find file to patch|Only garbage"),
    "pip": re.compile(r"^ERROR: (?!pip's dependency)", re.MULTILINE),
}
_SHELL_SYNTAX = re.compile(r"^\S*sh: .*(?:syntax error|unexpected EOF)", re.MULTILINE)
# For these programs, exit code 1 is the answer "no" and not a failure.
_ANSWERING = frozenset({"grep", "egrep", "fgrep", "rg", "ag", "diff", "cmp", "test", "[", "which", "pgrep"})
EXECUTING = frozenset({Kind.TEST, Kind.RUN, Kind.BUILD, Kind.INSTALL, Kind.UNKNOWN})

_SYNTAX_ERROR_CODE = 2
# mini-swe-agent stops at the call that submits, and logs it with this code and "action was not executed".
_NOT_EXECUTED_CODE = -1
_CANNOT_EXECUTE_CODES = (126, 127)
_TIMEOUT_CODE = 124  # of the program `timeout`
# A shorter word, such as `-n`, may appear in a complaint by chance.
_SHORTEST_TELLING_WORD = 3
# A command that only reads makes its complaint within this many characters.
_READER_COMPLAINT_LENGTH = 300
# Each complaint is compared with every command of its step, so only this many different ones are read.
_MAX_COMPLAINTS = 200


def runs_code(action: Action) -> bool:
    """Return whether an action runs a program that may print anything and fail in any way."""
    return action.kind in EXECUTING or action.subcommand == "writes"


def _fails_silently(part: Part) -> bool:
    """Return whether a pipeline could fail without naming itself in the output."""
    program = part.programs[-1]
    if program in _ANSWERING or program in _OTHER_FAILURES or program == "false":
        return True
    return part.last is not None and (runs_code(part.last) or part.last.kind is Kind.NETWORK)


def _final_chain(parts: list[Part]) -> list[Part]:
    """Return the closing `a && b && c`. The step's exit code says nothing about any other command."""
    if parts[-1].then == "&":
        return []
    start = len(parts) - 1
    while start and parts[start - 1].then == "&&":
        start -= 1
    if start and parts[start - 1].then == "||":  # The command after || may never have run.
        start += 1
    return [part for part in parts[start:] if not part.exit_hidden]


def _spoken_for(part: Part, pipefail: bool) -> list[Action]:
    """Return the actions that a pipeline's exit code is about. Without pipefail, those are its last command's."""
    if pipefail or len(part.programs) == 1:
        return part.actions
    if part.last is None:
        return []
    return part.actions[part.actions.index(part.last) :]


def _settle(action: Action, status: Status, reason: str = "") -> None:
    """Give an action its status, unless earlier evidence has given it a status or a reason."""
    if action.status is Status.UNKNOWN and not action.reason:
        action.status = status
        action.reason = reason


def _fail(action: Action, output: str) -> None:
    never_started = runs_code(action) and runner_output.could_not_start(output)
    _settle(action, Status.COULD_NOT_RUN if never_started else Status.FAILED)


def _skip_after(parts: list[Part], failed: Part) -> None:
    """Settle as skipped whatever `&&` joins to a failed pipeline."""
    index = next(index for index, part in enumerate(parts) if part is failed)
    while parts[index].then == "&&" and index + 1 < len(parts):
        index += 1
        for action in parts[index].actions:
            _settle(action, Status.SKIPPED)


def _complaining_part(candidates: list[Part], complaint: str) -> Part | None:
    """Return which of the pipelines that hold a program made its complaint, or None if that cannot be told."""
    if len(candidates) == 1:
        return candidates[0]
    for part in candidates:  # The program ran several times, but its complaint repeats the argument at fault.
        words = [word for action in part.actions for word in action.args]
        if any(len(word) >= _SHORTEST_TELLING_WORD and word in complaint for word in words):
            return part
    return None


def _blame_by_complaint(parts: list[Part], output: str) -> list[Part]:
    """Settle the parts that the output names as having failed, and return them."""
    if ": " not in output:
        return []
    parts_by_program: dict[str, list[Part]] = {}
    for part in parts:
        for program in set(part.programs):
            parts_by_program.setdefault(program, []).append(part)
    if not any(f"{program}: " in output for program in parts_by_program):
        return []
    complaints = [
        (program, complaint)
        for program, complaint in _COMPLAINT.findall(output)
        if program in parts_by_program and _TROUBLE.search(complaint)
    ]
    blamed = []
    for program, complaint in list(dict.fromkeys(complaints))[:_MAX_COMPLAINTS]:
        culprit = _complaining_part(parts_by_program[program], complaint)
        if culprit is None:
            continue
        for action in culprit.actions:
            if complaint.endswith("not found"):
                _settle(action, Status.COULD_NOT_RUN, "command_not_found")
            elif complaint.startswith("can't open file") or _is_refused_test(action, output):
                _settle(action, Status.COULD_NOT_RUN)
            else:
                _settle(action, Status.FAILED)
        blamed.append(culprit)
        if program == culprit.programs[-1]:
            _skip_after(parts, culprit)
    return blamed


def _is_refused_test(action: Action, output: str) -> bool:
    """Return whether a runner's complaint, such as one of an unknown option, kept its tests from starting."""
    return action.kind is Kind.TEST and runner_output.could_not_start(output)


def _suspects(chain: list[Part], output: str, pipefail: bool) -> list[Part]:
    """Return the pipelines of the closing chain that may have caused a failing exit code without a complaint."""
    suspects = [part for part in chain if (pipefail and len(part.programs) > 1) or _fails_silently(part)]
    if not suspects:
        return chain[-1:]
    if len(suspects) > 1 and runner_output.shows_crash(output):
        return [part for part in suspects if part.last and runs_code(part.last)] or suspects
    return suspects


def _settle_culprit(culprit: Part, exit_code: int | None, output: str, pipefail: bool) -> None:
    """Settle the actions of the one pipeline that gave the step its failing exit code."""
    if culprit.last and culprit.last.kind is Kind.TEST:  # A test script that fails has usually made its files.
        for action in culprit.actions:
            if action.kind is Kind.EDIT:
                _settle(action, Status.UNKNOWN, "script_failed")

    # SymPy's runner is the script `bin/test`, which is not the shell's own `test`.
    is_script = culprit.last is not None and culprit.last.subcommand == "script"
    if exit_code == 1 and culprit.programs[-1] in _ANSWERING and not is_script:
        for action in culprit.actions:
            if not runs_code(action):
                _settle(action, Status.OK, "no_match" if action.kind is Kind.SEARCH else "")
        return

    spoken_for = {id(action) for action in _spoken_for(culprit, pipefail)}
    for action in culprit.actions:
        if id(action) in spoken_for or not runs_code(action):
            if exit_code in _CANNOT_EXECUTE_CODES:
                _settle(action, Status.COULD_NOT_RUN, "command_not_found")
            else:
                _fail(action, output)


def _blame_by_exit_code(parts: list[Part], chain: list[Part], step: Step, output: str, pipefail: bool) -> None:
    suspects = _suspects(chain, output, pipefail)
    if not suspects:
        return
    for part in chain:  # Whichever suspect failed, the commands before the first of them worked.
        if part is suspects[0]:
            break
        for action in _spoken_for(part, pipefail):
            _settle(action, Status.OK)
    if len(suspects) == 1:
        _settle_culprit(suspects[0], step.exit_code, output, pipefail)
        _skip_after(parts, suspects[0])


def _mark_unexplained(chain: list[Part], step: Step, output: str, pipefail: bool) -> None:
    """Mark the suspects of a failed chain if nothing told which of them failed, so that the step counts as failed."""
    suspects = _suspects(chain, output, pipefail)
    may_be_an_answer = step.exit_code == 1 and any(part.programs[-1] in _ANSWERING for part in suspects)
    is_explained = any(
        action.status in (Status.FAILED, Status.COULD_NOT_RUN) for part in chain for action in part.actions
    )
    if len(suspects) < 2 or may_be_an_answer or is_explained:
        return
    for part in suspects:
        for action in _spoken_for(part, pipefail):
            if action.status is Status.UNKNOWN or not runs_code(action):
                action.status = Status.UNKNOWN
                action.reason = action.reason or "chain_failed"


def _echoed_exit_code(echo: Action, output: str) -> int | None:
    """Return the code that `echo "exit: $?"` printed, if its words stand before a number exactly once in the output."""
    label, asks, _ = " ".join(echo.args).partition("$?")
    if not asks or not label.strip():
        return None
    codes = re.findall(rf"^{re.escape(label)}(\d+)", output, re.MULTILINE)
    return int(codes[0]) if len(codes) == 1 else None


def _read_echoed_codes(parts: list[Part], output: str) -> None:
    """Settle each program whose exit code the next command prints, as in `python a.py; echo "exit: $?"`."""
    for index, (part, following) in enumerate(pairwise(parts)):
        if following.programs != ["echo"] or part.then != ";" or not (part.last and runs_code(part.last)):
            continue
        code = _echoed_exit_code(following.actions[0], output)
        follows_other_code = index > 0 and parts[index - 1].then == "&&" and _fails_silently(parts[index - 1])
        for action in _spoken_for(part, pipefail=False):
            if code == 0:
                _settle(action, Status.OK)
            elif code == _TIMEOUT_CODE:
                _settle(action, Status.UNKNOWN, "timeout")
            elif code in _CANNOT_EXECUTE_CODES:
                _settle(action, Status.COULD_NOT_RUN, "command_not_found")
            elif code and not follows_other_code and action.kind is not Kind.EDIT:
                _fail(action, output)


def _blame_shell_syntax(parts: list[Part], chain: list[Part], actions: list[Action], step: Step) -> None:
    """Settle a step with a syntax error. Bash runs the lines before the broken one, so only the end is certain."""
    for part in chain:
        for action in part.actions:
            if action.subcommand != "script":  # The error may lie inside a script, which then did run.
                _settle(action, Status.COULD_NOT_RUN, "shell_syntax")
    if step.exit_code and len(parts) > 1 and not any(action.subcommand == "script" for action in actions):
        for action in actions:
            _settle(action, Status.UNKNOWN, "shell_syntax")


def _test_verdicts(test_count: int, output: str) -> list[Status]:
    """Return a verdict for each of the test commands that share an output."""
    if test_count == 1:
        return [runner_output.verdict_from_output(output)]
    summaries = runner_output.summaries(output)
    if len(summaries) == test_count:
        return summaries
    # The summaries cannot be matched to the commands, so a failure is put on the last command alone.
    verdicts = [Status.UNKNOWN for _ in range(test_count)]
    overall = runner_output.verdict_from_output(output)
    if overall is not Status.OK:
        verdicts[-1] = overall
    return verdicts


def _read_output_of_code(executing: list[Action], output: str) -> None:
    """Settle from the output the actions that run code: first the tests, then the others."""
    tests = [action for action in executing if action.kind is Kind.TEST and action.status is not Status.SKIPPED]
    if any(test.status is Status.UNKNOWN for test in tests):
        for test, verdict in zip(tests, _test_verdicts(len(tests), output), strict=True):
            _settle(test, verdict)

    explained = any(action.status in (Status.FAILED, Status.COULD_NOT_RUN) for action in executing)
    open_runs = [action for action in executing if action.status is Status.UNKNOWN and action.kind is not Kind.TEST]
    if open_runs and not explained and (runner_output.shows_crash(output) or "No module named" in output):
        _fail(open_runs[-1], output)


def _read_output(actions: list[Action], output: str) -> None:
    """Settle from the output whatever the exit code left open."""
    if executing := list(filter(runs_code, actions)):
        _read_output_of_code(executing, output)
    open_actions = [action for action in actions if action.status is Status.UNKNOWN]
    open_programs = {action.command for action in open_actions if action.command in _OTHER_FAILURES}
    failed_programs = [name for name in open_programs if _OTHER_FAILURES[name].search(output)]
    for action in open_actions:
        if action.command in failed_programs:
            _settle(action, Status.FAILED)
        elif not runs_code(action):
            _settle(action, Status.OK)  # Such commands complain when they fail, and this one did not.


def _is_single_command(parts: list[Part]) -> bool:
    """Return whether the step is one command whose exit code is the step's."""
    first = parts[0]
    return len(parts) == 1 and len(first.programs) == 1 and first.then != "&" and not first.exit_hidden


def settle_endings(parts: list[Part], step: Step, pipefail: bool) -> None:
    """Set the status, and where known the reason, of every action in the parts of a step."""
    actions = [action for part in parts for action in part.actions]
    if step.result is None or not actions:
        return
    if step.timed_out:
        slow_actions = [action for action in actions if runs_code(action)] or actions
        slow_actions[-1].reason = "timeout"
        return
    has_submitted = step.exit_code == _NOT_EXECUTED_CODE and any(action.kind is Kind.SUBMIT for action in actions)
    if has_submitted or (step.exit_code == 0 and _is_single_command(parts)):  # The second serves half of all steps.
        for action in actions:
            _settle(action, Status.OK)
        return

    chain = _final_chain(parts)
    if step.exit_code == 0:
        for part in chain:
            for action in _spoken_for(part, pipefail):
                _settle(action, Status.OK)
    if Status.UNKNOWN not in [action.status for action in actions]:
        return

    # A command that reads a file prints its text, which may quote any error. Its own error would come first.
    only_reads = not any(map(runs_code, actions)) and not step.exit_code
    output = step.result[:_READER_COMPLAINT_LENGTH] if only_reads else runner_output.plain_tail(step.result)
    if step.exit_code in (_SYNTAX_ERROR_CODE, None) and "sh: " in output and _SHELL_SYNTAX.search(output):
        _blame_shell_syntax(parts, chain, actions, step)
    blamed = _blame_by_complaint(parts, output)
    if step.exit_code and not any(part is guilty for part in chain for guilty in blamed):
        _blame_by_exit_code(parts, chain, step, output, pipefail)
    if "$?" in step.command:
        _read_echoed_codes(parts, output)
    _read_output(actions, output)
    if step.exit_code and len(chain) > 1:
        _mark_unexplained(chain, step, output, pipefail)
