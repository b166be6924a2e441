"""Stage 57: scores without outcomes, the choice, and what sets winners apart."""

import json
import random
from itertools import permutations

import pytest

from data.record import Message, Run, Step
from experiments.attempts import agreement, contrasts, success
from experiments.attempts.work import Work, Written, attempt_of
from tests.helpers import call, log, mini_log, run_of, shell, table, trajlab, write, write_runs
from trajlab.marks import read_marks

TASKS = [f"demo__abacus-{number}" for number in range(12)]
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def patch_of(*lines, path="abacus/parser.py"):
    added = "".join(f"+{line}\n" for line in lines)
    return f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -1,1 +1,{len(lines)} @@\n-pass\n{added}"


# The first attempt is the odd one out, so that taking the first cannot pass for choosing.
PATCHES = (
    patch_of("return sorted(items)[0]"),
    patch_of("except (KeyError, ValueError):", "    return None"),
    patch_of("except (KeyError, ValueError):", "    return default"),
)


def run_stage(folder, resolved_of):
    """Three attempts at each task, which differ only in their patches. `resolved_of` may be None for no reports."""
    for number, patch in enumerate(PATCHES):
        for task in TASKS:
            trajectory = mini_log(task)
            trajectory["info"]["submission"] = patch
            write(folder / f"runs/try-{number}/{task}.traj.json", trajectory)
        if resolved_of:
            resolved = [task for task in TASKS if resolved_of(task, number)]
            report = {"resolved_ids": resolved, "unresolved_ids": [task for task in TASKS if task not in resolved]}
            write(folder / f"runs/try-{number}/report.json", report)
    trajlab(f"my/agent={folder / 'runs'}", "--out", folder / "out", "--stages", "01,57")
    return folder / "out"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return run_stage(tmp_path_factory.mktemp("attempts"), lambda task, number: number > 0)


def described(run):
    return attempt_of(run, is_repeated=True)


def agreements_of(*runs):
    return agreement.agreements([described(run).work for run in runs])


def traits(winners, losers):
    rows = contrasts.contrast(([described(run) for run in winners], [described(run) for run in losers]))
    return [(row["side"], row.get("trait")) for row in rows]


def conversation(*steps):
    return run_of(*steps, messages=[Message(role, "Hello.", None) for role in ("user", "assistant", "user")])


def test_agreeing_patches_are_chosen(out):
    assert (table(out, "attempt_scores").groupby("task_key")["chosen"].sum() == 1).all()
    rates = table(out, "attempt_success").set_index("choice")["success"].to_dict()
    assert rates == pytest.approx({"random": 2 / 3, "fewest steps": 2 / 3, "highest score": 1, "oracle": 1})
    assert (out / "figures/attempts.png").is_file()


def test_predictions_hold_the_chosen_patches(out):
    (file,) = (out / "files/predictions").glob("*.jsonl")
    predictions = [json.loads(line) for line in file.read_text().splitlines()]
    assert sorted(row["instance_id"] for row in predictions) == sorted(TASKS)
    assert all(row["model_patch"] in PATCHES[1:] and row["model_name_or_path"] == "my/agent" for row in predictions)


def test_the_winners_trait_is_in_the_log_and_the_marks(out):
    assert "wrote `ValueError` in 2 of 2 winners and 0 of 1 losers" in log(out, 57)
    marks = [mark for mark in read_marks(out, "57_attempts") if "`ValueError`" in mark.text]
    assert len(marks) == len(TASKS) and all(mark.step is not None for mark in marks)


def test_scores_do_not_change_when_a_tasks_outcomes_do(out, tmp_path):
    flipped = run_stage(tmp_path, lambda task, number: (number > 0) != (task in TASKS[:4]))
    assert table(flipped, "runs")["resolved"].sum() < table(out, "runs")["resolved"].sum()
    assert table(flipped, "attempt_scores").equals(table(out, "attempt_scores"))


def test_runs_without_outcomes_get_the_same_scores(out, tmp_path):
    ungraded = run_stage(tmp_path, None)
    assert table(ungraded, "attempt_scores").equals(table(out, "attempt_scores"))
    assert "cannot be judged" in log(ungraded, 57)


def test_no_repeated_task_is_said(tmp_path):
    trajlab(write_runs(tmp_path / "runs", TASKS[:2]), "--out", tmp_path / "out", "--stages", "01,57")
    assert "a task that one system tried twice" in log(tmp_path / "out", 57)
    assert list(table(tmp_path / "out", "attempt_scores")["chosen"]) == [1, 1]


def test_a_run_that_broke_off_gains_nothing_by_being_short(tmp_path):
    for number, (status, tokens) in enumerate((("APIError", 1), ("Submitted", 100_000))):
        trajectory = mini_log(seed=number)
        trajectory["info"]["exit_status"] = status
        for message in trajectory["messages"]:
            if message["role"] == "assistant":
                message.setdefault("extra", {})["response"] = {"usage": {"completion_tokens": tokens}}
        write(tmp_path / f"runs/try-{number}/demo__abacus-1.traj.json", trajectory)
    trajlab(tmp_path / "runs", "--out", tmp_path / "out", "--stages", "01,57")
    assert table(tmp_path / "out", "runs")["output_tokens"].min() < 100
    scores = table(tmp_path / "out", "attempt_scores").set_index("unfinished")
    assert (scores.loc[1, "length"], scores.loc[0, "chosen"]) == (0, 1)


def test_spacing_and_comments_do_not_count_and_empty_patches_do_not_agree():
    patches = (patch_of("x = f(a, b)"), patch_of("# Call it.", "x=f(a,b)"), "", "")
    runs = [Run("task", "test", detail="partial", patch=patch) for patch in patches]
    assert agreements_of(*runs) == pytest.approx([1 / 3, 1 / 3, 0, 0])
    assert described(runs[2]).unfinished == "handed in an empty patch"


def test_runs_without_patches_are_compared_by_what_they_wrote():
    right, also_right, wrong = (run_of(shell(f"echo {move} > move.txt"), SUBMIT) for move in ("g2g4", "g2g4", "a1a2"))
    first, second, third = agreements_of(right, also_right, wrong)
    assert first == second > third
    assert traits([right, also_right], [wrong]) == [("winners", "wrote `g2g4`"), ("losers", "wrote `a1a2`")]


def test_tool_agents_are_compared_by_their_accepted_changes():
    lookup = call("get_booking", {"id": "A"}, "{}")
    refused = call("cancel_booking", {"id": "B"}, "Error: no such booking")
    leaves_it = [conversation(lookup), conversation(refused)]
    cancels = conversation(call("cancel_booking", {"id": "A"}, "done"))
    assert agreements_of(*leaves_it, cancels) == [0.5, 0.5, 0]
    assert ("losers", "called `cancel_booking`") in traits(leaves_it, [cancels])


def test_answers_are_compared_without_their_reasoning():
    replies = ("It must be. <answer>Oslo</answer>", "Final answer: oslo", r"It must be. \boxed{Bergen}")
    assert agreements_of(*(run_of(Step(0, thought=reply)) for reply in replies)) == [0.5, 0.5, 0]


def test_names_that_an_attempt_gave_itself_set_nothing_apart():
    winner, loser = (
        Run("task", "test", detail="partial", patch=patch_of(f'"""Uses {name}s."""', f"{name} = load()"))
        for name in ("total", "amount")
    )
    assert traits([winner], [loser]) == [("neither", None)]


def test_comparisons_grow_in_step_with_the_attempts(monkeypatch):
    compared = []
    monkeypatch.setattr(agreement, "jaccard", lambda first, second: compared.append(1) or 0.0)
    assert len(agreement.agreements([Work([Written("a.py", "x", "", None)])] * 1000)) == 1000
    assert len(compared) <= 1000 * agreement.PANEL


def test_noise_gains_nothing_over_a_random_choice():
    chance = random.Random(0)
    orders = list(permutations(range(4)))
    false_gains = 0
    for _ in range(100):
        tasks = []
        for _ in range(30):
            ease = chance.random()
            scores = chance.choice(orders)
            tasks.append([{"score": score, "steps": 1, "resolved": int(chance.random() < ease)} for score in scores])
        against_random = success.success_rows("s", tasks)[0]
        false_gains += not against_random["gain_low"] <= 0 <= against_random["gain_high"]
    assert false_gains <= 8


def test_real_winners_catch_the_error(real_data, tmp_path):
    tasks = {"pylint-dev__astroid-1866": "wrote `ValueError`", "pylint-dev__astroid-1196": "wrote `InferenceError`"}
    source = real_data / "runs/mini-deepseek-chat"
    for file in source.glob("dev-*/**/*.json"):
        if not file.name.endswith(".traj.json") or file.name.removesuffix(".traj.json") in tasks:
            write(tmp_path / "runs" / file.relative_to(source), file.read_bytes())
    trajlab(tmp_path / "runs", "--out", tmp_path / "out", "--stages", "01,57")
    first_traits = table(tmp_path / "out", "attempt_contrasts").groupby("task_key")["trait"].first()
    assert first_traits.to_dict() == tasks
