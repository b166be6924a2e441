import pytest

from tests.helpers import actions, interpret, shell

TRACEBACK = 'Traceback (most recent call last):\n  File "x.py", line 1\n'


def endings(command, output, exit_code):
    return [action.status for action in actions(shell(command, output, exit_code))]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("===== 5 passed in 0.1s =====", "ok"),
        ("5 passed, 0 failed", "ok"),
        ("\x1b[31m== 1 failed, 4 passed, 2 warnings in 1.20s ==\x1b[0m\r\n", "failed"),
        ("SKIPPED: No module named 'mock'\n== 4 passed, 1 skipped in 0.14 seconds ==", "ok"),
        ("!! Interrupted: 1 error during collection !!\n== 1 error in 0.2s ==", "could_not_run"),
        ("== no tests ran in 0.01s ==", "could_not_run"),
        ("== 26 deselected in 0.03s ==", "could_not_run"),
        ("/usr/bin/python: No module named pytest", "could_not_run"),
        ("Ran 3 tests in 0.1s\n\nOK (skipped=1)\nDestroying test database", "ok"),
        ("Ran 3 tests in 0.1s\n\nFAILED (failures=1)", "failed"),
        ("ERROR: x (unittest.loader._FailedTest)\nRan 1 test in 0.0s\n\nFAILED (errors=1)", "could_not_run"),
        ("== tests finished: 8 passed, 1 expected to fail, in 0.07 seconds ==", "ok"),
        ("== tests finished: 8 passed, 1 exceptions, in 0.07 seconds ==", "failed"),
        ("Tests:       1 failed, 7 passed, 8 total", "failed"),
        ("      Tests  12 passed (12)", "ok"),
        ("  9 passing (20ms)\n  2 failing", "failed"),
        ("  9 passing (20ms)", "ok"),
        ("[INFO] Tests run: 4, Failures: 0, Errors: 0, Skipped: 0", "ok"),
        ("[ERROR] Tests run: 4, Failures: 0, Errors: 2, Skipped: 0", "failed"),
        ("12 tests completed, 1 failed", "failed"),
        ("ok  \texample.org/a\t0.01s", "ok"),
        ("ok  \texample.org/a\t0.01s\nFAIL\texample.org/b\t0.02s", "failed"),
        ("FAIL\texample.org/b [build failed]", "could_not_run"),
        ("test result: ok. 3 passed; 0 failed; 0 ignored", "ok"),
        ("test result: FAILED. 2 passed; 1 failed; 0 ignored", "failed"),
        ("error: could not compile `x`", "could_not_run"),
        ("unsuccessful", "unknown"),
        ("", "unknown"),
    ],
)
def test_a_piped_test_is_judged_by_its_summary(output, expected):
    assert endings("pytest 2>&1 | tail -20", output, 0) == [expected]


@pytest.mark.parametrize(
    ("command", "output", "exit_code", "expected"),
    [
        ("pytest", "1 failed", 0, ["ok"]),
        ("pytest", "5 passed", 1, ["failed"]),
        ("pytest", TRACEBACK + "ModuleNotFoundError: No module named 'x'", 1, ["could_not_run"]),
        ("pytest", "1 failed", None, ["failed"]),
        ("pytest || true", "1 failed", 0, ["failed", "ok"]),
        ("pytest; echo done", "1 failed", 0, ["failed", "ok"]),
        ("! pytest", "1 failed", 0, ["failed"]),
        ("pytest && echo done", "", 0, ["ok", "ok"]),
        ("pytest && echo done", "", 1, ["failed", "skipped"]),
        ("pytest | grep FAILED", "", 1, ["unknown"]),
        ("set -o pipefail; pytest | tail", "", 1, ["ok", "failed"]),
        ("bash -lc 'pytest | tail'", "1 failed", 0, ["failed"]),
        ("pytest a | tail; pytest b | tail", "1 failed\n2 passed", 0, ["failed", "ok"]),
        ("sed -i s/a/b/ a.py && python repro.py", TRACEBACK + "ValueError", 1, ["ok", "failed"]),
        ("sed -i s/a/b a.py && pytest", "sed: -e expression #1, char 5: unterminated", 1, ["failed", "skipped"]),
        ("cd x && pytest", "bash: line 1: cd: x: No such file or directory", 1, ["failed", "skipped"]),
        ("cat a.py; cat b.py", "cat: a.py: No such file or directory\nx", 0, ["failed", "ok"]),
        ("foo", "bash: foo: command not found", 127, ["could_not_run"]),
        ("rg x | head", "bash: line 1: rg: command not found", 0, ["could_not_run"]),
        ("grep x a.py", "", 1, ["ok"]),
        ("bin/test a.py", "1 passed", 1, ["failed"]),
        ("mocha a.js", 'Error: Could not load reporter "x"', 1, ["could_not_run"]),
        ("sed -i s/a/b/ a.py\nls", "bash: -c: line 1: syntax error near", 2, ["unknown", "could_not_run"]),
        ("cat log.txt", "x\n" * 200 + TRACEBACK + "cat: y: No such file or directory", None, ["ok"]),
        ("python tool.py", TRACEBACK + "KeyError", None, ["failed"]),
        ("python tool.py", "unsuccessful", None, ["unknown"]),
        ("git apply f.diff", "error: patch failed: a.py:3", None, ["failed"]),
    ],
)
def test_the_exit_code_is_trusted_as_far_as_it_reaches(command, output, exit_code, expected):
    assert endings(command, output, exit_code) == expected


def test_a_timeout_is_no_verdict():
    step = shell("pytest", "....", None)
    step.timed_out = True
    (step,) = interpret(step)
    assert (step.actions[0].status, step.actions[0].reason, step.signs) == ("unknown", "timeout", ["timeout"])


def test_a_viewed_error_is_no_sign_of_a_broken_environment():
    ran, viewed = interpret(shell("python a.py", "No module named 'x'", 1), shell("cat a.py", "No module named 'x'"))
    assert (ran.signs, viewed.signs) == (["missing_module"], [])
