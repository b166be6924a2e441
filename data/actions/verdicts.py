"""Tell a test that passed from one that merely ended, once `endings.py` has shared out the exit code.

A test runner's exit code is its verdict. An agent's own script often catches its errors, prints them and exits with 0,
so its verdict is read from what it printed and from whether its text could have failed at all.
"""

import re
from collections.abc import Mapping

from data.actions import runner_output
from data.record import Action, Kind, Status
from trajlab.text import holds_any

# A script's own verdict is looked for in this many characters at the end of its output.
_VERDICT_REACH = 3000
# Plain words are looked for with `in`, which is several times as quick as a regular expression.
# With one of these a script may say that a check failed. `_is_failure` then reads the whole line.
_FAILURE_WORDS = ("FAIL", "Fail", "failed", *"✗✘❌", "MISMATCH", "REPRODUCED", "eproduced", "AssertionError")
_FAILURE_LINE = re.compile(
    r"""
      \bFAIL(?:ED|URE|S)?\b | \bMISMATCH\b | [✗✘❌]
    | ^\W*Fail(?:ed|ure)?(?::(?!\s*(?:0|False|\[\]))|\ with|!|$)     # Failed: x, but not Failed: 0
    | (?i:\b(?:tests?|checks?|verification|assertion)\ (?:\d+\ )?failed)
    | (?:^|[,:]\ )[1-9]\d*\ failed\b                                   # 3 passed, 1 failed
    | (?i:(?:issue|bug)\ (?:is\ )?reproduced|^\W*reproduced\b)        # the bug is still there
    | ^AssertionError\b
    """,
    re.VERBOSE,
)
# A line that also matches this speaks of a failure that was wanted, that did not happen, or that is quoted as code.
_EXCUSED_LINE = re.compile(
    r"""
      as\ expected | \bexpected\ (?:to\ fail|failure|\w*error|exception) | \(expected\) | should\ fail
    | \bcorrectly\ (?:fail|raise|reject|caught) | [✓✔✅]
    | \b(?:0|no)\ (?:tests?\ |checks?\ )?fail | (?:fail\w*|mismatch|reproduced)\s*[:=?]\s*(?:0\b|false|no\b|\[\])
    | \bprint\( | \becho\b
    """,
    re.VERBOSE | re.IGNORECASE,
)
# These show a caught error, as in `Error: x`, `KeyError: 'a'` and `Caught exception: x`.
_ERROR_WORDS = ("Traceback (most recent call last)", "Error:", "ERROR", "xception:")
_SUCCESS_WORDS = ("PASS", "SUCCESS", "passed", *"✓✔✅", "not reproduced", "NOT reproduced", "NOT REPRODUCED")
_SHORT_SUCCESS = re.compile(r"OK\b|Success\b")  # "Successfully saved" is no verdict.
# Matches an assertion in Python, JavaScript, C, Rust or R. It stops the script when it does not hold.
_ASSERTION = re.compile(r"[\n.][ \t]*(?:assert|stopifnot\(|expect\(|raise AssertionError)")
# These show that a script has a way to report a failure, so that its word for success was not a given.
_FAILING_BRANCHES = ("else", "except", "fail", "mismatch", "reproduced", *"✗✘❌", "exit 1", "exit(1")
# Matches a Python statement that does something at the top level, which a file of test functions alone lacks.
_TOP_LEVEL_WORK = re.compile(r"^(?:(?:if|for|with|try|assert|while)\b|[\w.]+\()", re.MULTILINE)


def _says_success(text: str) -> bool:
    return holds_any(text, _SUCCESS_WORDS) or (holds_any(text, ("OK", "Success")) and bool(_SHORT_SUCCESS.search(text)))


def _has_assertion(code: str) -> bool:
    return holds_any(code, ("ssert", "stopifnot", "expect(")) and bool(_ASSERTION.search("\n" + code))


def _could_have_failed(code: str) -> bool:
    return holds_any(code.lower(), _FAILING_BRANCHES) or _has_assertion(code)


def _is_failure(line: str) -> bool:
    return holds_any(line, _FAILURE_WORDS) and bool(_FAILURE_LINE.search(line)) and not _EXCUSED_LINE.search(line)


def printed_failure(output: str) -> str:
    """Return the first line in which a script says that a check failed, or an empty string."""
    if not holds_any(output, _FAILURE_WORDS):
        return ""
    return next((line.strip() for line in output.split("\n") if _is_failure(line)), "")


def _printed_error(output: str) -> bool:
    if not holds_any(output, _ERROR_WORDS):
        return False
    return any(holds_any(line, _ERROR_WORDS) and not _is_wanted(line) for line in output.split("\n"))


def _is_wanted(error_line: str) -> bool:
    return bool(_EXCUSED_LINE.search(error_line)) or _says_success(error_line)


def _runs_assertions(path: str, code: str) -> bool:
    if not _has_assertion(code):
        return False
    return not path.endswith(".py") or bool(_TOP_LEVEL_WORK.search(code))


def _set(test: Action, status: Status, reason: str = "") -> None:
    test.status = status
    test.reason = reason


def _judge_script(test: Action, code: str, output: str, shares_output: bool) -> None:
    """Judge a script that exited with 0, or whose exit code is not known. `code` is empty if the log lacks its text."""
    has_ended = test.status is Status.OK
    # Among the output of several tests, a runner's summary is hardly that of a script which the agent wrote.
    summaries = [] if shares_output and code else runner_output.summaries(output)
    ending = output[-_VERDICT_REACH:]
    if summaries and Status.FAILED not in summaries:
        return
    if summaries or printed_failure(ending):
        if not shares_output:
            _set(test, Status.FAILED, "printed_failure")
        elif has_ended:
            test.reason = "printed_error"
    elif test.reason:  # Its chain failed, so a word of success may be that of a check before the one that failed.
        return
    elif _printed_error(ending):
        if has_ended:
            test.reason = "printed_error"
    elif _says_success(ending) and (not code or _could_have_failed(code)):
        _set(test, Status.OK)
    elif has_ended and not (code and _runs_assertions(test.paths[0], code)):
        test.reason = "no_verdict"


def _is_script(test: Action) -> bool:
    """Return whether a test is a script, inline code or a module of the project, and so no known test runner."""
    is_interpreted = test.command == "python" and bool(test.subcommand)
    return test.subcommand == "script" or is_interpreted


def judge_tests(actions: list[Action], result: str | None, written: Mapping[str, str]) -> None:
    """Correct the endings of a step's tests by their output. `written` holds the text of the agent's own files."""
    tests = [action for action in actions if action.kind is Kind.TEST and action.status is not Status.SKIPPED]
    if not tests:
        return
    open_tests = [
        test for test in tests if test.status in (Status.OK, Status.UNKNOWN) and test.reason in ("", "chain_failed")
    ]
    if result is None or not open_tests:
        return
    output = runner_output.plain_tail(result)
    ran_nothing = runner_output.ran_no_tests(output)
    for test in open_tests:
        code = written.get(test.paths[0], "") if test.paths and _is_script(test) else ""
        # A script that starts a runner as a subprocess is often about that runner's own behaviour.
        if ran_nothing and len(tests) == 1 and "subprocess" not in code:
            _set(test, Status.COULD_NOT_RUN, "no_tests")
        elif _is_script(test):
            _judge_script(test, code, output, shares_output=len(tests) > 1)
