"""What a test runner's output says about how the run ended."""

import re

from data.record import Status

_ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Summaries stand at the end, so a flood of output costs no more than this.
_TAIL = 20_000
# A line that closes one test run. It passed unless _FAILING matches it too.
_SUMMARY = re.compile(
    r"""^[ =]*(?:
      (?:\d+\ (?:passed|failed|errors?|skipped|xfailed|xpassed|deselected|warnings?|pytest-warnings),?\ ?)+
        (?:in\ [\d.]+.*|=+)?$                                   # pytest
    | OK(?:\ \(.*\))?$ | FAILED\ \((?:failures|errors|unexpected).*   # unittest, Django, JUnit 4
    | tests\ finished:.*                                        # SymPy
    | Tests:?\ +\d+\ (?:passed|failed|skipped).*                # Jest, Vitest
    | \d+\ passing\b.*(?:\n\ *\d+\ pending)?(?:\n\ *\d+\ failing)?    # Mocha
    | [\#\u2139]\ fail\ \d+ | "failures":\ \d+,                      # node --test, TAP, Mocha's JSON
    | (?:\[\w+\]\ )?Tests\ run:\ \d+,\ +Failures:.*             # Maven
    | \d+\ tests\ completed,\ \d+\ failed.* | BUILD\ SUCCESSFUL.*     # Gradle
    | (?:ok|FAIL)\ *\t\S+[ \t]+(?:[\d.]+s|\(cached\)).*         # Go
    | test\ result:\ (?:ok|FAILED).*                            # Rust
    | \d+%\ tests\ passed,\ \d+\ tests\ failed.*                # CTest
    )""",
    re.MULTILINE | re.VERBOSE,
)
_FAILING = re.compile(
    r"\b[1-9]\d* (?:tests )?(?:failed|failing|errors?|exceptions)\b|FAIL|(?:Failures:|Errors:|fail|failures\":) [1-9]"
)
_SOME_PASSED = re.compile(
    r"\b[1-9]\d* (?:passed|passing)|^[ =]*(?:OK|ok|BUILD|test result|\d+%)|Tests run: [1-9]|fail(?:ures\":)? 0"
)
_FAILED_TEST = re.compile(
    r"^(?:FAILED \S+::|FAIL: \w|--- FAIL: |\S+::\S+ FAILED|=+ FAILURES =+|AssertionError\b)", re.MULTILINE
)
_NEVER_STARTED = (
    *(" during collection", "ImportError while loading", "ImportError while importing", "loader._FailedTest"),
    *("no tests ran", "/ 0 selected", "ERROR: file or directory not found", "ERROR: not found"),
    *("error: unrecognized arguments", "No tests found", "No test files found", "Test suite failed to run"),
    *(
        "[build failed]",
        "[setup failed]",
        "could not compile",
        "Could not load reporter",
        "\nRun tests with Mocha\n",
        'ERROR: Unknown "reporter"',
        "COMPILATION ERROR",
    ),
)
_ALL_DESELECTED = re.compile(r"= \d+ deselected(?:, \d+ warnings?)? in")
_MISSING = (
    *("No module named", "Cannot find module", "command not found", "can't open file", ": No such file or directory"),
    *("\nImportError", "\nSyntaxError", "\nIndentationError", "ImproperlyConfigured"),
    *("Missing script", "reporter not found"),
)
CRASH = re.compile(
    r"^Traceback \(most recent call last\)|^(?:Syntax|Indentation)Error: |^panic: |^Exception in thread ", re.MULTILINE
)


def plain_tail(output: str) -> str:
    tail = output[-_TAIL:].replace("\r\n", "\n")
    return _ANSI.sub("", tail) if "\x1b" in tail else tail


def summaries(output: str) -> list[Status]:
    """One verdict for each summary line. A run in which nothing passed or failed has none."""
    lines = [match[0] for match in _SUMMARY.finditer(output)]
    failing = [(line, _FAILING.search(line)) for line in lines]
    return [Status.FAILED if fails else Status.OK for line, fails in failing if fails or _SOME_PASSED.search(line)]


def could_not_start(output: str) -> bool:
    """Whether the run broke before its tests, unless others of them ran."""
    ending = output[-1500:]
    if any(sign in output for sign in _NEVER_STARTED) or _ALL_DESELECTED.search(ending):
        ran = re.search(r"\b[1-9]\d* (?:passed|passing|failed)\b(?!, \d+ total)|^Ran (\d+) tests", output, re.MULTILINE)
        return not ran or bool(
            ran[1] and int(ran[1]) <= len(re.findall(r"^ERROR: .*_FailedTest", output, re.MULTILINE))
        )
    return any(sign in ending for sign in _MISSING) and not _SUMMARY.search(output) and not _FAILED_TEST.search(output)


def verdict_from_output(output: str) -> Status:
    """For a test whose exit code is hidden or was not logged."""
    if could_not_start(output):
        return Status.COULD_NOT_RUN
    verdicts = summaries(output)
    if verdicts:
        return Status.FAILED if Status.FAILED in verdicts else Status.OK
    return Status.FAILED if _FAILED_TEST.search(output) or CRASH.search(output) else Status.UNKNOWN
