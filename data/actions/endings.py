"""How each action of a shell step ended, from the step's one exit code and one output."""

import re

from data.actions import runner_output
from data.actions.commands import Part
from data.record import Action, Kind, Status, Step

# `sed: ...` or `bash: line 1: cd: ...`: the shell and the small tools name themselves when they fail.
_COMPLAINT = re.compile(r"^(?:\S*sh: (?:line )?(?:\d+: )?)?(?:\S*/)?([\w.+-]+): (?![Ww]arning)(.+)", re.MULTILINE)
_TROUBLE = re.compile(
    r"No such file|not found|[Cc]an(?:no|')t|Not a directory|denied|[Ii]nvalid|unrecognized|unknown"
    r"|Unmatched|-e expression|syntax error|Is a directory|missing"
)
_OTHER_FAILURES = {
    "git": re.compile(r"^(?:fatal|error): ", re.MULTILINE),
    "patch": re.compile(r"Hunk #\d+ FAILED|malformed patch|can't find file to patch|Only garbage"),
    "pip": re.compile(r"^ERROR: (?!pip's dependency)", re.MULTILINE),
}
_SHELL_SYNTAX = re.compile(r"^\S*sh: .*(?:syntax error|unexpected EOF)", re.MULTILINE)
# Exit code 1 is their answer "no", not a failure.
_ANSWERING = frozenset({"grep", "egrep", "fgrep", "rg", "ag", "diff", "cmp", "test", "[", "which", "pgrep"})
EXECUTING = frozenset({Kind.TEST, Kind.RUN, Kind.BUILD, Kind.INSTALL, Kind.UNKNOWN})


def runs_code(action: Action) -> bool:
    return action.kind in EXECUTING or action.subcommand == "writes"


def _fails_silently(part: Part) -> bool:
    """Whether it could fail without naming itself."""
    if part.programs[-1] in _ANSWERING or part.programs[-1] in _OTHER_FAILURES or part.programs[-1] == "false":
        return True
    return part.last is not None and (runs_code(part.last) or part.last.kind is Kind.NETWORK)


def _final_chain(parts: list[Part]) -> list[Part]:
    """The closing `a && b && c`: the only commands for which the exit code speaks."""
    if parts[-1].then == "&":
        return []
    start = len(parts) - 1
    while start and parts[start - 1].then == "&&":
        start -= 1
    after_or = start > 0 and parts[start - 1].then == "||"  # it may never have run
    return [part for part in parts[start + after_or :] if not part.exit_hidden]


def _spoken_for(part: Part, pipefail: bool) -> list[Action]:
    if pipefail or len(part.programs) == 1:
        return part.actions
    return part.actions[part.actions.index(part.last) :] if part.last else []


def _settle(action: Action, status: Status, reason: str = "") -> None:
    if action.status is Status.UNKNOWN and not action.reason:
        action.status, action.reason = status, reason


def _fail(action: Action, output: str) -> None:
    never_started = runs_code(action) and runner_output.could_not_start(output)
    _settle(action, Status.COULD_NOT_RUN if never_started else Status.FAILED)


def _skip_after(parts: list[Part], failed: Part) -> None:
    index = next(index for index, part in enumerate(parts) if part is failed)
    while parts[index].then == "&&" and index + 1 < len(parts):
        index += 1
        for action in parts[index].actions:
            _settle(action, Status.SKIPPED)


def _blame_by_complaint(parts: list[Part], output: str) -> list[Part]:
    """Settle the parts that the output names as having failed, and return them."""
    blamed = []
    mentioned = any(f"{program}: " in output for part in parts for program in part.programs)
    for name, complaint in _COMPLAINT.findall(output) if mentioned else ():
        named = [part for part in parts if name in part.programs] if _TROUBLE.search(complaint) else []
        if len(named) > 1:  # the same program twice: its complaint repeats the argument at fault
            named = [
                part
                for part in named
                if any(len(word) > 2 and word in complaint for action in part.actions for word in action.args)
            ]
        for part in named[:1]:
            missing = complaint.endswith("not found")
            never_started = missing or complaint.startswith("can't open file")
            for action in part.actions:
                _settle(action, Status.COULD_NOT_RUN if never_started else Status.FAILED, "command_not_found" * missing)
            blamed.append(part)
            if name == part.programs[-1]:
                _skip_after(parts, part)
    return blamed


def _blame_by_exit_code(parts: list[Part], chain: list[Part], step: Step, output: str, pipefail: bool) -> None:
    suspects = [part for part in chain if (pipefail and len(part.programs) > 1) or _fails_silently(part)] or chain[-1:]
    if len(suspects) > 1 and runner_output.CRASH.search(output):
        suspects = [part for part in suspects if part.last and runs_code(part.last)] or suspects
    if not suspects:
        return
    for part in chain:  # whichever failed, those before the first suspect worked
        if part is suspects[0]:
            break
        for action in _spoken_for(part, pipefail):
            _settle(action, Status.OK)
    if len(suspects) > 1:
        return
    culprit = suspects[0]
    if culprit.last and culprit.last.kind is Kind.TEST:  # a test script that fails has usually made its files
        for action in culprit.actions:
            if action.kind is Kind.EDIT:
                _settle(action, Status.UNKNOWN, "script_failed")
    is_script = culprit.last is not None and culprit.last.subcommand == "script"  # SymPy's runner is `bin/test`
    answered_no = step.exit_code == 1 and culprit.programs[-1] in _ANSWERING and not is_script
    for action in culprit.actions:
        if answered_no and not runs_code(action):
            _settle(action, Status.OK, "no_match" if action.kind is Kind.SEARCH else "")
        elif not answered_no and (action in _spoken_for(culprit, pipefail) or not runs_code(action)):
            if step.exit_code in (126, 127):
                _settle(action, Status.COULD_NOT_RUN, "command_not_found")
            _fail(action, output)
    _skip_after(parts, culprit)


def _read_output(actions: list[Action], output: str) -> None:
    """For the actions that the exit code left open."""
    tests = [action for action in actions if action.kind is Kind.TEST and action.status is not Status.SKIPPED]
    if any(test.status is Status.UNKNOWN for test in tests):
        verdicts = runner_output.summaries(output)
        if len(tests) == 1:
            verdicts = [runner_output.verdict_from_output(output)]
        elif len(verdicts) != len(tests):  # no telling whose is whose; the last one ran last
            overall = runner_output.verdict_from_output(output)
            verdicts = [Status.UNKNOWN] * (len(tests) - 1) + [Status.UNKNOWN if overall is Status.OK else overall]
        for test, verdict in zip(tests, verdicts, strict=True):
            _settle(test, verdict)
    executing = [action for action in actions if runs_code(action)]
    explained = any(action.status in (Status.FAILED, Status.COULD_NOT_RUN) for action in executing)
    open_runs = [action for action in executing if action.status is Status.UNKNOWN and action.kind is not Kind.TEST]
    if open_runs and not explained and (runner_output.CRASH.search(output) or "No module named" in output):
        _fail(open_runs[-1], output)
    for action in actions:
        pattern = _OTHER_FAILURES.get(action.command)
        if pattern and action.status is Status.UNKNOWN and pattern.search(output):
            _settle(action, Status.FAILED)
        elif not runs_code(action):
            _settle(action, Status.OK)  # they complain when they fail, and none did


def settle_endings(parts: list[Part], step: Step, pipefail: bool) -> None:
    actions = [action for part in parts for action in part.actions]
    if step.result is None or not actions:
        return
    if step.timed_out:
        slow = [action for action in actions if runs_code(action)] or actions
        slow[-1].reason = "timeout"
        return
    if (
        step.exit_code == 0
        and len(parts) == 1
        and len(parts[0].programs) == 1
        and parts[0].then != "&"
        and not parts[0].exit_hidden
    ):
        for action in actions:  # half of all steps, and much quicker than the general way
            _settle(action, Status.OK)
        return
    chain = _final_chain(parts)
    if step.exit_code == 0:
        for part in chain:
            for action in _spoken_for(part, pipefail):
                _settle(action, Status.OK)
    if all(action.status is not Status.UNKNOWN for action in actions):
        return
    # What a working reader prints is a file's text, which may quote any error. Its own would come first.
    only_reads = not any(map(runs_code, actions)) and not step.exit_code
    output = step.result[:300] if only_reads else runner_output.plain_tail(step.result)
    if step.exit_code in (2, None) and _SHELL_SYNTAX.search(output):
        # bash has run the whole lines before the broken one, so only the end is certain, and the rest unknown.
        for action in (action for part in chain for action in part.actions if action.subcommand != "script"):
            _settle(action, Status.COULD_NOT_RUN, "shell_syntax")
        if step.exit_code and len(parts) > 1 and not any(action.subcommand == "script" for action in actions):
            for action in actions:
                _settle(action, Status.UNKNOWN, "shell_syntax")
    blamed = _blame_by_complaint(parts, output)
    if step.exit_code and not any(part is guilty for part in chain for guilty in blamed):
        _blame_by_exit_code(parts, chain, step, output, pipefail)
    _read_output(actions, output)
