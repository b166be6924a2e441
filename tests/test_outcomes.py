import pytest

from data.store import Store
from tests.helpers import load, log, mini_log, refusal, write, write_runs


def outcomes(runs, column="instance_id"):
    return dict(zip(runs[column], runs["resolved"].astype(object).fillna("?"), strict=True))


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (
            {"resolved_ids": ["a"], "unresolved_ids": ["b"], "empty_patch_ids": ["c"], "error_ids": ["d"]},
            [1, 0, 0, "?", "?"],
        ),
        (
            {"resolved_ids": [], "unresolved_ids": ["a", "b"], "infra_failure_ids": ["b"], "incomplete_ids": ["c"]},
            [0, "?", "?", "?", "?"],
        ),
        (
            {"resolved": ["a"], "unresolved_ids": ["b"], "empty_error_patch_ids": ["c"], "resolved_instances": 9},
            [1, 0, 0, "?", "?"],
        ),
        ({"resolved": ["a"], "no_generation": ["b"], "no_logs": ["c"]}, [1, 0, "?", 0, 0]),
        (
            {
                "resolved": ["a"],
                "generated": list("abcd"),
                "with_logs": list("abc"),
                "no_apply": ["b"],
                "install_fail": ["c"],
            },
            [1, 0, "?", "?", 0],
        ),
        ({"resolved": 1, "total": 2, "ids_resolved": ["a"], "ids_unresolved": ["b"]}, [1, 0, "?", "?", "?"]),
        (
            {"instances": [{"instance_id": "a", "resolved": True}, {"instance_id": "b", "resolved": False}]},
            [1, 0, "?", "?", "?"],
        ),
        ({"b": {"resolved": False, "patch_successfully_applied": False}}, ["?", 0, "?", "?", "?"]),
        ({"instance_id": "c", "resolved": True, "passed_tests": []}, ["?", "?", 1, "?", "?"]),
    ],
)
def test_every_shape_of_report(tmp_path, report, expected):
    write(write_runs(tmp_path / "in", "abcde") / "any-name.json", report)
    assert list(outcomes(load(tmp_path, tmp_path / "in")).values()) == expected


def test_a_flat_report_takes_its_id_from_its_folder_and_keeps_its_tests(tmp_path):
    tests = {"FAIL_TO_PASS": {"success": ["t1"], "failure": []}}
    write_runs(tmp_path / "in" / "trajs", "ab")
    write(
        tmp_path / "in/logs/a/report.json",
        {"resolved": True, "patch_successfully_applied": False, "tests_status": tests},
    )
    write(tmp_path / "in/trajs/nearer.json", {"resolved_ids": ["a"], "unresolved_ids": []})
    runs = load(tmp_path, tmp_path / "in")
    grading = Store.open(tmp_path / "out").grading(runs["run_id"][0])
    assert (outcomes(runs), grading.resolved, grading.tests) == ({"a": 1, "b": "?"}, True, tests)


def test_repeats_get_their_own_reports_and_never_a_neighbours(tmp_path):
    for seed, batch in enumerate(("one", "two", "ungraded")):
        write_runs(tmp_path / "in" / batch, "a", seed=seed)
    write(tmp_path / "in/one/r.json", {"resolved_ids": ["a"], "unresolved_ids": []})
    write(tmp_path / "in/two/r.json", {"resolved_ids": [], "unresolved_ids": ["a"]})
    runs = load(tmp_path, tmp_path / "in")
    assert outcomes(runs, "batch") == {"one": 1, "two": 0, "ungraded": "?"}
    assert list(runs["attempt"]) == [1, 2, 3]


def test_a_per_instance_report_wins_a_tie_and_other_conflicts_are_unknown(tmp_path):
    folder = write_runs(tmp_path / "in", "ab")
    write(folder / "r1.json", {"resolved_ids": ["a", "b"], "unresolved_ids": []})
    write(folder / "r2.json", {"resolved_ids": [], "unresolved_ids": ["a", "b"]})
    write(folder / "logs/a/report.json", {"a": {"resolved": True}})
    assert outcomes(load(tmp_path, folder)) == {"a": 1, "b": "?"}
    assert "Reports disagree on 1 run, such as b" in log(tmp_path / "out", "01")


def test_eval_report_wins_and_can_be_for_one_system(tmp_path, capsys):
    for seed, name in enumerate("xy"):
        write(write_runs(tmp_path / name, "a", seed=seed) / "r.json", {"resolved_ids": [], "unresolved_ids": ["a"]})
    report = write(tmp_path / "better.json", {"resolved_ids": ["a"]})
    paths = tmp_path / "x", tmp_path / "y"
    assert outcomes(load(tmp_path, *paths, "--eval_report", f"y={report}"), "agent_system") == {"x": 0, "y": 1}
    assert outcomes(load(tmp_path, *paths, "--eval_report", report), "agent_system") == {"x": 1, "y": 1}
    assert "grades 2 runs that share tasks" in log(tmp_path / "out", "01")
    common = *paths, "--out", tmp_path / "out", "--stages", "01", "--eval_report"
    assert "use one of: x, y" in refusal(capsys, *common, f"z={report}")
    assert "is not a report" in refusal(capsys, *common, write(tmp_path / "odd.json", {"x": 1}))


def test_an_empty_patch_fails_only_among_graded_runs(tmp_path):
    empty = mini_log("a")
    empty["info"]["submission"] = ""
    folder = write(tmp_path / "in/a.json", empty).parent
    assert outcomes(load(tmp_path, folder)) == {"a": "?"}
    write(folder / "r.json", {"resolved_ids": ["other"], "unresolved_ids": []})
    assert outcomes(load(tmp_path, folder)) == {"a": 0}


def test_a_list_of_one_systems_successes_does_not_fail_another(tmp_path):
    write_runs(tmp_path / "in/x", "ab", model="x")
    write_runs(tmp_path / "in/y", "cd", model="y")
    write(tmp_path / "in/x_results.json", {"resolved": ["a"]})
    assert outcomes(load(tmp_path, tmp_path / "in")) == {"a": 1, "b": 0, "c": "?", "d": "?"}


def test_equal_reports_linked_to_one_file_each_grade_their_task(tmp_path):
    folder, blob = write_runs(tmp_path / "in", "ab"), write(tmp_path / "blob", {"resolved": True})
    for name in "ab":
        (folder / name / "report.json").symlink_to(blob)
    (folder / "latest").symlink_to(folder / "b")
    assert load(tmp_path, folder)[["instance_id", "resolved"]].to_numpy().tolist() == [["a", 1], ["b", 1]]
