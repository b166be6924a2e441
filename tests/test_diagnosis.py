"""Stage 55: a run's own changes, each cause against a reference beside its innocent twin, and the choice of a cause."""

from collections import Counter
from importlib import import_module

import pytest

from data.changes import changes_of
from data.record import Grading, Run
from experiments.diagnosis.reference_patch import SOME_FILES, WRONG_CHANGE
from experiments.diagnosis.references import PassingRuns, from_patch, solution_of_run
from experiments.diagnosis.signs import Sign
from experiments.diagnosis.tally import Examined, Tally
from tests.helpers import call, interpret, shell, table, trajlab
from trajlab.marks import read_marks

stage = import_module("experiments.55_diagnose")
ALL_TARGETS_PASS = {"FAIL_TO_PASS": {"success": ["test_new"]}, "PASS_TO_PASS": {"failure": ["test_old"]}}


def diff(path, function="total", line=10, new="return sum(prices)"):
    hunk = f"@@ -{line},2 +{line},2 @@\n def {function}(prices):\n-    return 0\n+    {new}\n"
    return f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n{hunk}"


def edit(path):
    return f"sed -i s/a/b/ {path}"


def replace(path, old, new, line=10):
    arguments = {"command": "str_replace", "path": f"/testbed/{path}", "old_str": old, "new_str": new}
    return call("str_replace_editor", arguments, f"The file has been edited.\n    {line}\t{new}")


def run_of(patch, *steps, **fields):
    return Run("demo__shop-1", "test", steps=interpret(*steps), patch=patch, **fields)


CART = "shop/cart.py"
TAX = "shop/tax.py"
FIX = diff(CART)
OTHER_FIX = diff(CART, new="return max(prices)")


def diagnose(run, reference=FIX, passing=None, **grading_fields):
    """Return the run's location, and its first sign of those that come from a patch."""
    examined = stage.examine(run, Grading(False, reference_patch=reference, **grading_fields), passing)
    causes = (*stage.reference_patch.CAUSES, *stage.submission.CAUSES)
    return examined.location, next((sign for sign in examined.signs if sign.cause in causes), None)


@pytest.mark.parametrize(
    ("run", "reference", "location", "cause", "step"),
    [
        (run_of(diff(TAX), shell(f"grep x {CART}", "x"), edit(TAX)), FIX, "never_opened", "never_opened", 1),
        (run_of(diff(TAX), f"cat {CART}", edit(TAX), edit(TAX)), FIX, "edited_elsewhere", "edited_elsewhere", 1),
        (run_of(FIX, edit(CART), edit(CART)), FIX + diff(TAX), "some_files", "some_files", 1),
        (run_of(OTHER_FIX, edit(CART)), FIX + diff("docs/news.md"), "some_files", "wrong_change", 0),
        (run_of(diff(CART, "add", 20), edit(CART)), FIX, "all_files", "other_function", 0),
        (run_of(FIX, edit(CART)), FIX + diff(CART, "add", 20), "all_files", "some_functions", 0),
        (run_of(diff(CART, line=12, new="return 1"), "ls", edit(CART)), FIX, "all_files", "wrong_change", 1),
        (run_of(FIX, edit(CART)), FIX, "all_files", "same_change", 0),
        (run_of(diff(CART, new="    return sum(prices)"), edit(CART)), FIX, "all_files", "wrong_change", 0),
        (run_of(diff(CART, new="return sum( prices, )"), edit(CART)), FIX, "all_files", "same_change", 0),
        (run_of(OTHER_FIX, edit(CART)), FIX + diff("setup.cfg"), "some_files", "wrong_change", 0),
        (run_of(FIX, edit(CART)), FIX + diff("setup.cfg"), "some_files", "some_files", 0),
        (run_of(OTHER_FIX, edit(CART), f"sed -i /DEBUG/d {CART}"), FIX, "all_files", "wrong_change", 0),
        (run_of("", "ls", "ls shop"), FIX, "no_change", "no_change", 1),
        (run_of(diff("tox.ini"), edit(CART), "ls"), FIX, "no_change", "patch_lost", 0),
        # These have no patch, so their edits stand for one.
        (run_of(None, replace(CART, "return 0", "return 1")), FIX, "all_files", "wrong_change", 0),
        (run_of(None, replace(CART, "a", "b", line=400)), FIX, "all_files", "other_function", 0),
        (run_of(None, edit(CART), edit(TAX), f"git checkout {CART}"), FIX, "edited_elsewhere", "edited_elsewhere", 1),
    ],
)
def test_each_cause_is_found_at_its_step(run, reference, location, cause, step):
    its_location, sign = diagnose(run, reference)
    assert (its_location, sign.cause.name, sign.step) == (location, cause, step)


def test_the_evidence_names_the_function_the_missing_line_and_the_test():
    _, sign = diagnose(run_of(OTHER_FIX, edit(CART)), tests={"FAIL_TO_PASS": {"failure": ["t.py::test_total"]}})
    assert sign.evidence == (
        "It changed total() in shop/cart.py, as the reference patch does, but its change lacks the line "
        "`return sum(prices)`, and test_total still failed."
    )


def test_what_the_grader_saw_outranks_a_missed_file():
    run = run_of(FIX, edit(CART))
    assert diagnose(run, FIX + diff(TAX), tests=ALL_TARGETS_PASS)[1].cause.name == "broke_tests"
    assert diagnose(run, "", reason="patch not applied")[1].cause.name == "patch_not_applied"
    assert diagnose(run, "", reason="empty patch")[1].cause.name == "patch_lost"


def test_a_change_to_documents_alone_is_no_change_if_a_target_test_fails():
    documented = run_of(None, edit("docs/cart.md"))
    assert diagnose(documented, "", reason="fails a target test")[1].cause.name == "no_change"
    assert diagnose(documented, "")[1] is None
    assert diagnose(run_of(None, edit("docs/conf.py")), "", reason="fails a target test")[1] is None


def test_nothing_is_said_where_the_log_cannot_show_it():
    assert diagnose(run_of(OTHER_FIX, edit(CART)), reference="") == ("", None)
    assert diagnose(run_of(None, "ls", detail="partial")) == ("", None)
    assert diagnose(run_of(diff(TAX), edit(TAX), detail="partial")) == ("", None)


def test_docstrings_imports_and_helpers_are_no_sites():
    patch = (
        f"--- a/{CART}\n+++ b/{CART}\n"
        "@@ -1,1 +1,2 @@\n import os\n+import math\n"
        '@@ -20,3 +21,3 @@ def add(self):\n-        Adds.\n+        Add it.\n         """\n         return 1\n'
        "@@ -40,1 +41,3 @@ def add(self):\n         return 2\n+    def _round(self):\n+        return 3\n"
        "@@ -90,1 +93,1 @@ def total(self):\n-        return 0\n+        return self._round()\n"
    )
    assert [site.label for site in from_patch(patch).solution.sites] == ["total()"]


def test_a_new_method_of_a_nested_class_is_no_change_to_the_one_before():
    hunk = "@@ -9,1 +9,3 @@ def __mod__(self, rhs):\n             return 1\n"
    hunk += "+        def __add__(self, other):\n+            return 2\n"
    (site,) = from_patch(f"--- a/{CART}\n+++ b/{CART}\n{hunk}").solution.sites
    assert (site.name, site.is_new) == ("__add__", True)


def test_changes_that_the_agent_did_not_make_are_left_out():
    patch = FIX + diff("setup.py", new="pin()")
    assert list(changes_of(run_of(patch, "cat setup.py", edit(CART)))) == [CART]
    assert list(changes_of(run_of(patch, edit("shop/*.py"), edit("setup.py")))) == [CART, "setup.py"]
    # An edit of unknown files may have changed any.
    assert list(changes_of(run_of(patch, "git apply /tmp/fix.diff"))) == [CART, "setup.py"]


def test_without_a_patch_only_edits_that_lasted_count():
    failed = call("str_replace_editor", {"command": "str_replace", "path": TAX}, "No replacement was performed")
    steps = ["echo x > try.py", replace(CART, "a = 0", "a = 1"), failed, replace(CART, "a = 1", "a = 2"), "rm try.py"]
    changes = changes_of(run_of(None, *steps))
    assert list(changes) == [CART]
    assert (changes[CART].steps, changes[CART].removed, changes[CART].added) == ([1, 3], ["a = 0"], ["a = 2"])


def test_passing_runs_stand_for_a_reference_by_what_they_share():
    winners = [run_of(FIX + diff(f"shop/{name}.py"), edit("shop/*.py")) for name in ("a", "b", "c")]
    solutions = [solution_of_run(run) for run in winners]
    passing = PassingRuns(solutions)
    location, sign = diagnose(run_of(diff("shop/a.py"), edit("shop/a.py")), "", passing)
    assert (location, sign.basis) == ("never_opened", "3 passing runs")
    # A passing run is never its own reference.
    assert PassingRuns(solutions[:1]).reference(leave_out=solutions[0]) is None
    assert PassingRuns(solutions[:2]).reference(leave_out=solutions[0]).solution.files == [CART, "shop/b.py"]


@pytest.mark.parametrize(("wins_with_sign", "cause"), [(1, SOME_FILES), (5, WRONG_CHANGE)])
def test_a_sign_that_is_as_common_in_wins_is_no_cause(wins_with_sign, cause):
    signs = [Sign(WRONG_CHANGE, 0, "", ""), Sign(SOME_FILES, 0, "", "")]
    failures = [Examined("", "", "", False, None, signs=signs if number < 5 else []) for number in range(10)]
    wins = [Examined("", "", "", True, None, signs=signs if number < wins_with_sign else []) for number in range(10)]
    tally = Tally(failures + wins)
    assert stage.choose_sign(failures[0], tally, tally).cause is cause
    assert stage.choose_sign(failures[0], tally, tally).evidence.startswith("By elim") == (cause is WRONG_CHANGE)
    assert stage.choose_sign(failures[-1], tally, tally) is None


def test_the_tables_and_the_marks_agree(demo_out):
    diagnoses = table(demo_out, "diagnosis")
    failures = diagnoses[diagnoses["resolved"] == 0]
    explained = failures[failures["cause"] != "unknown"]
    assert len(diagnoses) == table(demo_out, "runs")["resolved"].notna().sum()
    assert len(explained) == table(demo_out, "causes")["caused"].sum() > 0
    assert {mark.run_id for mark in read_marks(demo_out, "55_diagnose")} == set(explained["run_id"])


def test_the_locations_of_real_runs(real_data, tmp_path):
    tasks = real_data / "tasks/swe-bench-verified.parquet"
    trajlab(real_data / "runs/mini-gemini-3-pro", "--task_table", tasks, "--out", tmp_path, "--stages", "01,55")
    diagnoses = table(tmp_path, "diagnosis")
    runs_at = Counter(zip(diagnoses["resolved"], diagnoses["location"], strict=True))
    locations = ("never_opened", "edited_elsewhere", "some_files", "all_files", "no_change")
    assert [runs_at[1, location] for location in locations] == [1, 11, 18, 341, 0]
    # One patch is empty. That of sphinx-9602 holds only the image's changes, since the run's `sed` matched nothing.
    assert [runs_at[0, location] for location in locations] == [11, 6, 34, 76, 2]
