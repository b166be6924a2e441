"""Find what went wrong in a step that was run: the errors in a program's output, a failed edit, a tool's refusal."""

import re

from data.actions import runner_output
from data.actions.endings import runs_code
from data.record import Action, Kind, Status, Step
from experiments.obstacles import kinds
from experiments.obstacles.kinds import ObstacleKind, Trouble
from experiments.obstacles.templates import LONGEST_LINE, LONGEST_TEMPLATE, template_of
from trajlab.masking import mask
from trajlab.text import cut_middle, shorten

READ_CHARACTERS = 12_000  # of a longer output, from its two ends
MAX_PER_STEP = 3

# The shell names itself before its complaint: `bash: line 1: `, `/bin/sh: 1: ` or `/bin/bash: eval: line 3: `.
_SHELL = re.compile(r"(?:\S*/)?-?(?:ba|da|z|k)?sh: (?:(?:-c|eval): )?(?:(?:line )?\d+: )?")
_NO_COMMAND = re.compile(
    r"""
      (?:.*:\ )? (?P<posix>\S+):\ (?:command\ )?not\ found$  # sh: 1: xxd: not found
    | zsh:(?:\d+:)?\ command\ not\ found:\ (?P<zsh>\S+)
    | (?:.*\ )?'(?P<windows>[^']+)'\ is\ not\ recognized\ as\ (?:an\ internal|the\ name|a\ name)
    """,
    re.VERBOSE,
)
_PROGRAM_NAME = re.compile(r"[\w./~][\w./+-]*")
_NO_MODULE = re.compile(
    r"""
    (?: \S*python[\d.]*(?:\.exe)?:[ ]         # The interpreter's path stays, as it shows which environment ran.
      | (?:ModuleNotFound|Import)Error:[ ]
    ) No\ module\ named\ '?(?P<python>[\w.]+)'?
    | Cannot\ find\ (?:module|package)\ '(?P<node>[^']+)'
    """,
    re.VERBOSE,
)
# A module with such a name, or with a path, belongs to the agent's experiment or to the project. No image lacks it.
_LOCAL_MODULE = re.compile(r"(?:^|_)(?:tests?|repro\w*|(?:my|test)?_?app|settings|te?mp|debug)(?:_|\.|$)|^[./]")
_SHELL_SYNTAX = re.compile(r"[Ss]yntax error|unexpected EOF|[Bb]ad substitution|Bad for loop|Illegal option")
# These words show a fault of the machine, whichever program or tool reports it.
_MACHINE_FAULTS = (
    (kinds.NO_PERMISSION, ("Permission denied", "EACCES", "Operation not permitted", "Read-only file system")),
    (kinds.NO_PERMISSION, ("dubious ownership", "externally-managed-environment")),
    (kinds.NO_NETWORK, ("Could not resolve host", "Temporary failure in name resolution", "Network is unreachable")),
    (kinds.NO_NETWORK, ("Name or service not known", "Temporary failure resolving", "EAI_AGAIN", "ENOTFOUND")),
    (kinds.NO_ROOM, ("No space left on device", "Cannot allocate memory", "out of memory", "MemoryError")),
)
# A line that names a known fault holds one of these. They are much quicker to look for than the patterns.
_WORDS_OF_ANY_STEP = ("not found", "is not recognized", "sh: ")
_WORDS_OF_CODE = ("No module named", "Cannot find ")
_WORDS_OF_FAILURE = tuple(phrase for _, phrases in _MACHINE_FAULTS for phrase in phrases)

_EXCEPTION = re.compile(
    r"""^(?:E\ +|Uncaught\ )?                    # pytest and Node put a word before it
    (?P<message>
      (?P<name> (?:[a-z_]\w*\.)+[A-Z]\w+         # django.core.exceptions.ImproperlyConfigured
              | (?:[A-Z]\w*)?(?:Error|Exception) # KeyError
      ) (?:\ \[\w+\])? (?::\ .*)?
    )$""",
    re.MULTILINE | re.VERBOSE,
)
_COMPLAINT = re.compile(
    r"""^(?:
        (?:fatal|error|ERROR|E):\ \S                    # git, pip, apt
      | [\w./+-]{1,80}:\ (?:error:|.{0,200}(?:No\ such\ file|[Cc]an(?:no|')t|[Ii]nvalid|unrecognized|Unmatched))
      | sed:\ -e\ expression | patch:\ \*{4} | Hunk\ \#\d+\ FAILED
    ).*""",
    re.MULTILINE | re.VERBOSE,
)
_NO_FILE = re.compile(r"No such file|(?:[Ff]ile|[Pp]ath|[Dd]irectory)\b.{0,200}(?:does not exist|not found)")
_PARSE_ERRORS = ("SyntaxError", "IndentationError", "TabError")
_EDIT_REASONS = {
    "not_found": "the text to replace was not found",
    "multiple_occurrences": "the text to replace occurs several times",
    "no_change": "the new text is the same as the old",
    "syntax_error": "the edit would bring in a syntax error",
}
# Some scaffolds flag no error, and only the opening of the tool's reply tells: `Error: ...` or `{"error": "..."}`.
_OPENS_AS_ERROR = re.compile(r'\s*(?:(?:Error|ERROR)\b[^\n]{0,40}:|\{\s*"error":\s*["{])')
_TOOL_WRAPPING = re.compile(r'</?(?:tool_use_)?error>|^\s*(?:Error|ERROR):|^\s*\{\s*"error":\s*"|"\s*\}\s*$')


def _machine_fault(line: str) -> tuple[ObstacleKind, str] | None:
    for kind, phrases in _MACHINE_FAULTS:
        for phrase in phrases:
            if phrase in line:
                return kind, phrase
    return None


def _missing_command(line: str, step: Step) -> Trouble | None:
    match = _NO_COMMAND.match(line)
    if not match:
        return None
    program = match["posix"] or match["zsh"] or match["windows"]
    says_so = bool(_SHELL.match(line)) or "command not found" in line or bool(match["windows"])
    # A file that the agent views may quote such a line, but then the command does not name the program.
    if not says_so or not (program in step.command or any(map(runs_code, step.actions))):
        return None
    if not _PROGRAM_NAME.fullmatch(program):
        return Trouble(kinds.GARBLED_COMMAND, "<stray characters>: command not found", line)
    return Trouble(kinds.MISSING_COMMAND, f"{shorten(program, 60)}: command not found", line)


def _error_of_code(step: Step, template: str, line: str, family: str) -> Trouble:
    if any(action.kind is Kind.TEST and action.status is Status.COULD_NOT_RUN for action in step.actions):
        return Trouble(kinds.UNSTARTED_TESTS, template, line)
    return Trouble(kinds.RECURRING_ERROR, template, line, family)


def _missing_module(line: str, step: Step) -> Trouble | None:
    match = _NO_MODULE.search(line)
    # Python indents an error that it carries on after, such as one in a `.pth` file.
    if not match or (match["python"] and line[0].isspace()):
        return None
    template = shorten(match[0], LONGEST_TEMPLATE)
    if _LOCAL_MODULE.search(match["python"] or match["node"]):
        return _error_of_code(step, template, line, family=template)
    return Trouble(kinds.MISSING_MODULE, template, line)


def _known_fault(line: str, step: Step, went_wrong: bool) -> Trouble | None:
    """Return the fault that a line of output names, if it is one that is never the agent's task."""
    if trouble := _missing_command(line.lstrip(), step) or _missing_module(line, step):
        return trouble
    shell = _SHELL.match(line)
    if shell and went_wrong and _SHELL_SYNTAX.search(line):
        return Trouble(kinds.SHELL_SYNTAX, f"shell: {template_of(line[shell.end() :])}", line)
    if went_wrong and (fault := _machine_fault(line)):
        return Trouble(*fault, quote=line)
    return None


def _fault_words_in(output: str, step: Step, went_wrong: bool) -> list[str]:
    """Return those words of the output by which a line may name a known fault."""
    words: tuple[str, ...] = _WORDS_OF_ANY_STEP
    if any(map(runs_code, step.actions)):
        words += _WORDS_OF_CODE
    if went_wrong:
        words += _WORDS_OF_FAILURE
    return [word for word in words if word in output]


def _known_faults(output: str, step: Step, went_wrong: bool) -> list[Trouble]:
    present = _fault_words_in(output, step, went_wrong)
    if not present:
        return []
    by_template: dict[str, Trouble] = {}
    for line in runner_output.without_colours(output).splitlines():
        if any(word in line for word in present):
            trouble = _known_fault(line.rstrip()[:LONGEST_LINE], step, went_wrong)
            if trouble:
                by_template.setdefault(trouble.template, trouble)
    return list(by_template.values())[:MAX_PER_STEP]


def _other_error(step: Step, output: str, failed: list[Action]) -> Trouble | None:
    """Return the error that stopped a program, unless it is a check that failed: finding those is the agent's work."""
    ran_tests = any(action.kind is Kind.TEST and action.status is Status.FAILED for action in failed)
    if ran_tests and runner_output.summaries(output):
        return None
    if exceptions := list(_EXCEPTION.finditer(output)):
        name, line = exceptions[-1].group("name", "message")
        if "Assertion" in name or line == name:  # Without a message, two exceptions have nothing to be alike in.
            return None
        module = name.rpartition(".")[0]
        template = template_of(line.removeprefix(f"{module}."), sentences=1)
        if name in _PARSE_ERRORS:
            return Trouble(kinds.BROKEN_CODE, template, line)
        # A library's own exception stands for one problem, and a built-in one for any number of them.
        return _error_of_code(step, template, line, family=name if module else template)
    complaint = _COMPLAINT.search(output)
    if not complaint:
        return None
    line = complaint[0]
    template = template_of(_SHELL.sub("", line[:LONGEST_LINE], count=1))
    if _NO_FILE.search(line[:LONGEST_LINE]):
        return Trouble(kinds.MISSING_FILE, template, line)
    if failed and failed[0].kind is Kind.EDIT:
        return Trouble(kinds.FAILED_EDIT, template, line)
    return _error_of_code(step, template, line, family=template)


def _message_of_tool(reply: str) -> str:
    """Return the line of a tool's reply that says what was wrong. Usage notes and tracebacks come before theirs."""
    lines = [line.strip() for line in _TOOL_WRAPPING.sub("", reply).splitlines() if line.strip(" -")]
    if not lines:
        return "an error without a message"
    if lines[0].lower().startswith("usage:") or any(line.startswith("Traceback") for line in lines[:3]):
        return next((line for line in reversed(lines) if "error" in line.lower()), lines[-1])
    if lines[0].endswith(":"):
        return " ".join(lines[:2])
    return lines[0]


def _tool_error(step: Step, output: str, failed: list[Action]) -> Trouble:
    tool = shorten(failed[0].command if failed else step.tool, 60)
    message = _message_of_tool(runner_output.without_colours(output))[:LONGEST_LINE]
    template = f"{tool}: {template_of(message.removeprefix(f'{tool}: '))}"
    if fault := _machine_fault(message):
        return Trouble(fault[0], template, message)
    if failed and failed[0].kind is Kind.EDIT:
        if reason := _EDIT_REASONS.get(failed[0].reason):
            template = f"{tool}: {reason}"
        return Trouble(kinds.FAILED_EDIT, template, message)
    if _NO_FILE.search(message):
        return Trouble(kinds.MISSING_FILE, template, message)
    return Trouble(kinds.TOOL_ERROR, template, message, family=tool)


def _is_program(action: Action) -> bool:
    return action.is_shell_command or (runs_code(action) and not action.is_unknown_tool)


def _readable(result: str) -> str:
    """Return the part of a result that is read, with its secrets masked.

    A template would take a key apart, and a cut would halve it, so that no later rule could know it.
    """
    return cut_middle(mask(result).text, READ_CHARACTERS)


def troubles_of_call(step: Step) -> list[Trouble]:
    """Return what went wrong in a call that was run. For most calls that is nothing."""
    if step.timed_out:
        slow = next((action for action in step.actions if action.reason == "timeout"), None)
        return [Trouble(kinds.TIMEOUT, f"timed out: {shorten(slow.command if slow else step.tool, 60)}")]
    if not step.result:
        return []
    failed = [action for action in step.actions if action.went_wrong]
    if not any(map(_is_program, step.actions)):
        may_be_unflagged = any(action.is_unknown_tool for action in step.actions)
        if failed or step.is_error or (may_be_unflagged and _OPENS_AS_ERROR.match(_readable(step.result))):
            return [_tool_error(step, _readable(step.result), failed)]
        return []

    went_wrong = bool(failed or step.exit_code or step.is_error)
    if not went_wrong and not _fault_words_in(step.result, step, went_wrong):
        return []  # Most steps end here, and their output need not be masked.
    output = _readable(step.result)
    if faults := _known_faults(output, step, went_wrong):
        return faults
    if not went_wrong:
        return []
    error = _other_error(step, runner_output.plain_tail(output), failed)
    return [error] if error else []
