"""Read from a test runner's output how its run ended."""

import re

from data.record import Status
from trajlab.text import holds_any

# Matches the codes that colour a terminal.
_ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Summaries stand at the end, so only this many characters of an output are read.
_TAIL = 20_000
# An error that stops a program from starting lies within this many characters of the end.
_ENDING = 1500
# Matches the line that closes one test run, such as `== 1 failed, 4 passed in 0.2s ==`.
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
# Every summary with a verdict holds one of these, which are much quicker to look for.
_SUMMARY_WORDS = (" pass", "fail", "Fail", "FAIL", "OK", "ok ", "ok\t", " error", "exceptions", "SUCCESSFUL")
# Matches a summary in which something failed.
_FAILING = re.compile(
    r"""
      \b[1-9]\d*\ (?:tests\ )?(?:failed|failing|errors?|exceptions)\b  # 2 failed
    | FAIL
    | (?:Failures:|Errors:|fail|failures":)\ [1-9]                     # Failures: 2
    """,
    re.VERBOSE,
)
# Matches a summary in which something passed, provided that nothing in it failed.
_SOME_PASSED = re.compile(
    r"""
      \b[1-9]\d*\ (?:passed|passing)             # 4 passed
    | ^[ =]*(?:OK|ok|BUILD|test\ result|\d+%)    # OK (skipped=1)
    | Tests\ run:\ [1-9]
    | fail(?:ures":)?\ 0                         # fail 0
    """,
    re.VERBOSE,
)
# Matches the report of a single failed test, which still shows when the summary was cut off.
_FAILED_TEST = re.compile(
    r"""^(?:
      FAILED\ \S+::         # pytest's short summary
    | FAIL:\ \w             # unittest
    | ---\ FAIL:[ ]         # Go
    | \S+::\S+\ FAILED      # pytest -v
    | =+\ FAILURES\ =+      # pytest's heading
    | AssertionError\b
    )""",
    re.MULTILINE | re.VERBOSE,
)
# With these phrases a runner says that it could not start some or all of its tests.
_NEVER_STARTED = (
    " during collection",
    "ImportError while loading",
    "ImportError while importing",
    "loader._FailedTest",
    "no tests ran",
    "/ 0 selected",
    "ERROR: file or directory not found",
    "ERROR: not found",
    "error: unrecognized arguments",
    "No tests found",
    "No test files found",
    "Test suite failed to run",
    "[build failed]",
    "[setup failed]",
    "could not compile",
    "Could not load reporter",
    "\nRun tests with Mocha\n",
    'ERROR: Unknown "reporter"',
    "COMPILATION ERROR",
)
# Matches a runner's report that it found no test, or skipped all that it found. Many runners then exit with 0.
_NOTHING_RAN = re.compile(
    r"""^[ =]*(?:
      Ran\ 0\ tests.*(?:\n+OK)?                                               # unittest, Django
    | Ran\ (\d+)\ tests?\ in\ .*\n+OK\ \(skipped=\1\)
    | no\ tests\ ran                                                          # pytest
    | \d+\ (?:skipped|deselected)(?:,\ \d+\ (?:deselected|warnings?))*\ in\b
    | tests\ finished:\ 0\ passed,(?:\ \d+\ skipped,)?\ in\b                  # SymPy
    | 0\ passing\b | No\ tests\ found | Tests:\ +(\d+)\ skipped,\ \2\ total   # Mocha, Jest
    | (?:ok|\?)\ *\t.*\[no\ test(?:s\ to\ run|\ files)\]                      # Go
    | test\ result:\ ok\.\ 0\ passed                                          # Rust
    | (?:\[\w+\]\ )?Tests\ run:\ 0,                                           # Maven
    )""",
    re.MULTILINE | re.VERBOSE,
)
_NOTHING_RAN_WORDS = ("Ran 0", "skipped", "deselected", "no test", "No tests", "0 pass", "run: 0")
_ALL_DESELECTED = re.compile(r"= \d+ deselected(?:, \d+ warnings?)? in")
_TESTS_RAN = re.compile(
    r"""
      \b[1-9]\d*\ (?:passed|passing|failed)\b(?!,\ \d+\ total)  # 3 passed, but not Jest's `1 failed, 1 total`
    | ^Ran\ (\d+)\ tests                                        # unittest, with its count
    """,
    re.MULTILINE | re.VERBOSE,
)
_TESTS_RAN_WORDS = (" pass", " failed", "Ran ")
# unittest reports a module that it could not import as a test of this name.
_UNIMPORTABLE_TEST = re.compile(r"^ERROR: .*_FailedTest", re.MULTILINE)
# With these phrases any program says that something it needs is missing or broken.
_MISSING = (
    "No module named",
    "Cannot find module",
    "command not found",
    "can't open file",
    ": No such file or directory",
    "\nImportError",
    "\nSyntaxError",
    "\nIndentationError",
    "ImproperlyConfigured",
    "Missing script",
    "reporter not found",
)
CRASH = re.compile(
    r"""
      ^Traceback\ \(most\ recent\ call\ last\)  # Python
    | ^(?:Syntax|Indentation)Error:[ ]          # Python, Node
    | ^panic:[ ]                                # Go
    | ^Exception\ in\ thread[ ]                 # Java
    """,
    re.MULTILINE | re.VERBOSE,
)
_CRASH_WORDS = ("Traceback (", "Error: ", "panic: ", "Exception in thread ")


def without_colours(output: str) -> str:
    return _ANSI.sub("", output) if "\x1b" in output else output


def shows_crash(output: str) -> bool:
    return holds_any(output, _CRASH_WORDS) and bool(CRASH.search(output))


def plain_tail(output: str) -> str:
    """Return the end of an output, without colours and with plain line breaks."""
    tail = output[-_TAIL:]
    return without_colours(tail.replace("\r\n", "\n") if "\r" in tail else tail)


def summaries(output: str) -> list[Status]:
    """Return a verdict for each summary line, except those in which nothing passed or failed."""
    verdicts: list[Status] = []
    if not holds_any(output, _SUMMARY_WORDS):
        return verdicts
    for summary in _SUMMARY.finditer(output):
        if _FAILING.search(summary[0]):
            verdicts.append(Status.FAILED)
        elif _SOME_PASSED.search(summary[0]):
            verdicts.append(Status.OK)
    return verdicts


def _shows_failed_test(output: str) -> bool:
    return holds_any(output, ("FAIL", "AssertionError")) and bool(_FAILED_TEST.search(output))


def _some_tests_ran(output: str) -> bool:
    ran = _TESTS_RAN.search(output) if holds_any(output, _TESTS_RAN_WORDS) else None
    if not ran:
        return False
    unittest_count = ran[1]
    if unittest_count:
        return int(unittest_count) > len(_UNIMPORTABLE_TEST.findall(output))
    return True


def ran_no_tests(output: str) -> bool:
    """Return whether a runner says that it ran no test, and no other summary in the output says that some ran."""
    if not holds_any(output, _NOTHING_RAN_WORDS) or not _NOTHING_RAN.search(output):
        return False
    return not summaries(_NOTHING_RAN.sub("(nothing ran)", output))


def could_not_start(output: str) -> bool:
    """Return whether a program broke before it got to its work, such as running any of its tests."""
    ending = output[-_ENDING:]
    if holds_any(output, _NEVER_STARTED) or _ALL_DESELECTED.search(ending):
        return not _some_tests_ran(output)
    return holds_any(ending, _MISSING) and not _SUMMARY.search(output) and not _shows_failed_test(output)


def verdict_from_output(output: str) -> Status:
    """Return how a test ended, for one whose exit code is hidden or was not logged."""
    if could_not_start(output):
        return Status.COULD_NOT_RUN
    verdicts = summaries(output)
    if verdicts:
        return Status.FAILED if Status.FAILED in verdicts else Status.OK
    return Status.FAILED if _shows_failed_test(output) or shows_crash(output) else Status.UNKNOWN
