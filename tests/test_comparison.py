import json
import shutil
import subprocess
import sys
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from benchmarks import null_comparison as null
from data.demo import behaviour
from experiments import fairness
from experiments.comparison import wording
from metrics.paired import (
    Tally,
    paired_difference,
    paired_effects,
    pass_at,
    permutation_p,
    repeat_flip_rate,
    sign_flip_p,
    success_difference,
    tasks_needed,
)
from metrics.resampling import holm, success_rate, success_rate_by_task
from tests.helpers import CHECKOUT, log, table, trajlab, write, write_runs
from trajlab.log import Log
from trajlab.roots import FOLDERS

TASKS = [f"demo__abacus-{number}" for number in range(30)]


def simulate(random, tasks, attempts=(3, 3), gain=0.0):
    chance = random.beta(0.6, 0.6, tasks)
    a, b = (random.binomial(n, np.minimum(1, chance + more)) / n for n, more in zip(attempts, (0, gain), strict=True))
    return b - a


def test_without_repeats_the_test_is_mcnemars():
    assert sign_flip_p(np.array([1.0] * 27 + [-1.0] * 21 + [0.0] * 200)) == pytest.approx(binomtest(21, 48).pvalue)


def test_with_repeats_it_equals_trying_every_flip():
    differences = np.array([1 / 3, 2 / 3, -1 / 2, 1, 0, 1 / 6, 1 / 3, -1 / 3, 1 / 2, 1])
    sums = np.abs(np.array(list(product((-1, 1), repeat=10))) @ differences)
    assert sign_flip_p(differences) == pytest.approx((sums >= differences.sum() - 1e-9).mean())


def test_the_permutation_equals_trying_every_labelling():
    tasks = [([0], [1, 1, 0]), ([0, 0], [1]), ([1], [1, 0]), ([0, 0, 1], [1, 1]), ([0], [1, 0, 0, 1])]
    possible = []
    for runs_a, runs_b in tasks:
        runs = np.array(runs_a + runs_b)
        labellings = [np.isin(range(len(runs)), to_a) for to_a in combinations(range(len(runs)), len(runs_a))]
        possible.append([runs[~is_a].mean() - runs[is_a].mean() for is_a in labellings])
    totals = np.array(list(product(*possible))).sum(axis=1)
    a, b = (Tally(np.array([*map(sum, side)]), np.array([*map(len, side)])) for side in zip(*tasks, strict=True))
    assert permutation_p(a, b) == pytest.approx(2 * (totals >= totals[0] - 1e-9).mean())


@pytest.mark.parametrize("flips", [(27, 21), (1600, 1500)])  # the second is beyond the exact grid
def test_the_permutation_of_single_attempts_is_mcnemars_test(flips):
    wins_b = np.repeat([1.0, 0.0], flips)
    once = np.ones(len(wins_b))
    expected = binomtest(flips[0], sum(flips)).pvalue
    assert permutation_p(Tally(1 - wins_b, once), Tally(wins_b, once)) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("world", "tasks", "attempts", "fooled"),
    [(null.fixed(0.1, 0.1), 20, (1, 10), "sign flip alone"), (null.own_strengths, 20, (5, 5), "permutation alone")],
)
def test_equal_systems_are_seldom_called_different_where_one_test_alone_is_fooled(world, tasks, attempts, fooled):
    shares = null.success(200, world, tasks, attempts, 0)
    assert shares["found"] <= 0.08 < shares[fooled]  # 5%, and two standard errors of 200 draws


@pytest.mark.parametrize(("chances", "tasks", "attempts"), [((0.05, 0.95), 30, (1, 1)), ((0.1, 0.7), 10, (1, 10))])
def test_a_large_lead_is_found_and_covered(chances, tasks, attempts):
    shares = null.success(150, null.fixed(*chances), tasks, attempts, chances[1] - chances[0])
    assert shares["found"] > 0.8 and shares["covered"] >= 0.93


def test_ten_wins_of_ten_leave_room_for_a_smaller_lead():
    ten = np.ones(10)
    mean, low, high, p_value = success_difference(Tally(0 * ten, ten), Tally(ten, ten))
    assert (mean, high, p_value) == pytest.approx((1, 1, 2 / 2**10))
    assert 0.3 < low < 0.6


def test_behaviour_with_unequal_attempts_differs_only_where_planted():
    noise = null.behaviour(100, 20, (1, 10))
    assert noise["found"] <= 0.065 < noise["sign flip alone"]
    assert min(noise["event covered"], noise["count covered"], noise["cost covered"]) >= 0.93
    assert null.behaviour(30, 40, (1, 10), shift=2.2)["found"] > 0.7


def test_process_measures_differ_only_where_planted():
    noise = null.process(100, 100, 3, 0.1)
    assert max(noise["found"], noise["found at equal length"]) <= 0.065
    assert null.process(30, 100, 1, 0.5, shift=3.0)["found at equal length"] > 0.7


def test_the_rate_by_task_counts_each_task_once():
    tasks = [*range(10), *[10] * 9, 11]
    outcomes = [*[1] * 10, *[0] * 9, np.nan]
    assert success_rate(outcomes, tasks)[0] == pytest.approx(10 / 19)
    assert success_rate_by_task(outcomes, tasks)[0] == pytest.approx(10 / 11)
    exact = binomtest(10, 10).proportion_ci()
    assert success_rate_by_task(outcomes[:10], tasks[:10]) == pytest.approx((1, exact.low, exact.high))


@pytest.mark.parametrize(("attempts", "truth"), [([1] * 10, 0.015), ([1] * 17 + [20] * 3, 0.3)])
def test_success_rates_are_covered(attempts, truth):
    assert min(null.rate(300, attempts, truth, 0.6).values()) >= 0.93


def test_the_interval_agrees_with_the_test():
    random = np.random.default_rng(1)
    is_clear = []
    for _ in range(150):
        mean, low, high, p_value = paired_difference(simulate(random, 30, random.integers(1, 4, 2), 0.15))
        assert low <= mean <= high
        assert (p_value < 0.05) == (low > 0 or high < 0)
        is_clear.append(p_value < 0.05)
    assert 0.1 < np.mean(is_clear) < 0.9


def test_the_tasks_needed_give_about_80_percent_power():
    chances = [0.1, 0.7, 0.2]
    needed = tasks_needed(np.repeat([-1.0, 0.0, 1.0], [10, 70, 20]), 0.1)
    draws = np.random.default_rng(2).choice([-1.0, 0.0, 1.0], (400, needed), p=chances)
    assert np.mean([sign_flip_p(draw) < 0.05 for draw in draws]) == pytest.approx(0.8, abs=0.08)


def test_at_one_attempt_any_and_all_are_the_same_number():
    successes = np.repeat([1.0, 0.0], [39, 41])  # The rate lies halfway between two printed values.
    assert pass_at(successes, np.ones(80), 1) == (0.4875, 0.4875)


def test_pass_at_k_and_the_noise_floor_by_hand():
    successes = np.array([0.0, 1, 2, 3])
    attempts = np.full(4, 3.0)
    assert pass_at(successes, attempts, 2) == pytest.approx(((2 / 3 + 2) / 4, (1 / 3 + 1) / 4))
    assert repeat_flip_rate(successes, attempts) == pytest.approx(1 / 3)


def test_behaviour_differs_where_planted_and_not_in_heavy_tailed_noise():
    random = np.random.default_rng(3)
    assert np.mean([min(holm(paired_effects(random.standard_t(2, (40, 30)))[3])) < 0.05 for _ in range(300)]) <= 0.065
    planted = random.normal(size=(40, 30)) + 1.2 * (np.arange(30) == 7)
    assert np.flatnonzero(np.array(holm(paired_effects(planted)[3])) < 0.05).tolist() == [7]


def system(folder, tasks, resolved, ungraded=(), **options):
    write_runs(folder, tasks, **options)
    failed = [task for task in tasks if task not in [*resolved, *ungraded]]
    write(folder / "report.json", {"resolved_ids": resolved, "unresolved_ids": failed, "error_ids": list(ungraded)})
    return f"{folder.name}={folder}"


def compare(tmp_path, *systems):
    trajlab(*systems, "--out", tmp_path / "out", "--stages", "01,03,53")
    return tmp_path / "out"


def test_the_better_system_is_found_with_its_flips_settings_and_habits(tmp_path):
    old = system(tmp_path / "old", TASKS, TASKS[:10], style=behaviour.erratic)
    out = compare(tmp_path, old, system(tmp_path / "new", TASKS, TASKS[1:22], model="other"))
    (row,) = table(out, "comparison").to_dict("records")
    assert (row["system_a"], row["verdict"], row["difference"]) == ("old", "B better", pytest.approx(11 / 30))
    assert set(table(out, "flipped_tasks")["task_key"]) == {TASKS[0], *TASKS[10:22]}
    assert ["model", "m", "other"] in table(out, "comparison_fairness")[["name", "a", "b"]].to_numpy().tolist()
    assert (table(out, "behaviour_differences")["p_corrected"] < 0.05).any()
    assert "Over 30 shared tasks, new is better than old: 70.0% against 33.3%" in log(out, "53")


def test_a_verdict_that_rests_on_ungraded_runs_says_so(tmp_path):
    new = system(tmp_path / "new", TASKS, TASKS[:15], ungraded=TASKS[15:], seed=1)
    out = compare(tmp_path, system(tmp_path / "old", TASKS, TASKS), new)
    (row,) = table(out, "comparison").to_dict("records")
    assert (row["shared_tasks"], row["verdict"]) == (15, "no clear difference")
    assert row["depends_on"].startswith("ungraded as failed")


def graded_runs(tasks, resolved):
    return pd.DataFrame({"task_key": tasks, "resolved": resolved, "state": "complete"})


def test_tasks_that_a_system_never_attempted_change_no_verdict():
    countings = list(fairness.other_countings(graded_runs(TASKS, 1.0), graded_runs(TASKS[:12], 1.0), 0))
    assert {counting["tasks"] for counting in countings} == {12}
    assert fairness.dissenting_countings(countings) == []


def test_other_countings_are_corrected_like_the_verdict():
    def countings(*p_values):
        return [{"counting": "other", "difference": 0.1, "p_value": p, "verdict": "B better"} for p in p_values]

    pairs = [countings(0.06, 0.04), countings(0.001, 0.5), countings(0.9, 0.9)]
    fairness.correct_countings(pairs)
    assert [fairness.dissenting_countings(pair) for pair in pairs] == [[], ["other"], []]


def verdict_row(name, p_value, **more):
    numbers = {"shared_tasks": 40, "difference": 0.2, "ci_low": 0.0, "ci_high": 0.4, "success_a": 0.3, "success_b": 0.5}
    row = {"system_a": "base", "system_b": name, "p_value": p_value, "p_corrected": p_value, **numbers}
    return row | {"unfinished": [], "depends_on": "", "in_doubt": {}} | more


def test_every_clear_pair_is_a_finding_and_the_others_share_one():
    unclear = [verdict_row(f"same{number}", 0.5, in_doubt={"same0": 2}) for number in range(6)]
    clear = [verdict_row(f"better{number}", 0.01) for number in range(7)]
    findings = wording.findings([*unclear, verdict_row("shaky", 0.001, in_doubt={"shaky": 3}), *clear], [], 3)
    assert len(findings) == 9
    assert all(f"better{number} is better than base" in findings[number] for number in range(7))
    assert findings[7].endswith("Beware: shaky is in doubt (3 runs may have been misread).")
    assert findings[8].startswith("6 pairs show no clear difference") and "same0 is in doubt" in findings[8]


def test_a_system_in_doubt_is_named_in_the_finding_and_the_caveats(tmp_path):
    old = system(tmp_path / "old", TASKS, TASKS[:10])
    new = system(tmp_path / "new", TASKS[1:], TASKS[1:22], seed=1)
    events = [
        {"type": "thread.started", "thread_id": "t"},
        {"type": "turn.started"},
        {"type": "item.completed", "item": {"id": "1", "type": "agent_message", "text": "Looking."}},
    ]
    (tmp_path / "new" / f"{TASKS[0]}.jsonl").write_text("\n".join(map(json.dumps, events)))
    said = " ".join(log(compare(tmp_path, old, new), "53").split())
    assert "Beware: new is in doubt (1 run may have been misread)" in said
    assert "new: 1 of its logs end without their closing event" in said


def test_systems_without_a_shared_task_get_no_verdict(tmp_path):
    out = compare(tmp_path, system(tmp_path / "a", TASKS[:15], TASKS[:15]), system(tmp_path / "b", TASKS[15:], []))
    assert "needs two systems with a shared task" in log(out, "53")
    assert "better than" not in log(out, "53")


def edited_checkout(tmp_path, name, edit):
    """Copy the code and edit one file, as a user would. Returns a function that runs the copy's pipeline."""
    checkout = tmp_path / "checkout"
    for folder in ("trajlab", *FOLDERS):
        shutil.copytree(CHECKOUT / folder, checkout / folder, ignore=shutil.ignore_patterns("__pycache__"))
    (checkout / name).write_text(edit((checkout / name).read_text()))

    def run(*arguments):
        command = [sys.executable, "-W", "error::RuntimeWarning", "-m", "trajlab", "--workers=1", *arguments]
        subprocess.run(command, cwd=checkout, check=True)

    return run


def test_alpha_sets_the_table_the_verdict_and_the_finding_alike(tmp_path):
    # Seven flips in one direction give p = 0.016.
    systems = system(tmp_path / "old", TASKS, TASKS[:10]), system(tmp_path / "new", TASKS, TASKS[:17], seed=1)
    usual = compare(tmp_path, *systems)
    (row,) = table(usual, "comparison").to_dict("records")
    assert row["verdict"] == "B better" and row["ci_low"] > 0
    assert "new is better than old" in log(usual, "53")

    run = edited_checkout(tmp_path, "metrics/resampling.py", lambda code: code.replace("ALPHA = 0.05", "ALPHA = 0.01"))
    strict = tmp_path / "strict"
    run(*systems, "--out", strict, "--stages=01,03,53")
    (row,) = table(strict, "comparison").to_dict("records")
    assert row["verdict"] == "no clear difference" and row["ci_low"] <= 0
    assert "new and old show no clear difference" in log(strict, "53")
    assert "its own p_value is under 0.01." in log(strict, "53")


def test_the_log_counts_a_difference_in_behaviour_by_alpha(monkeypatch):
    entry = dict.fromkeys(("measure", "mean_a", "mean_b", "difference", "ci_low", "ci_high", "effect_size", "run_b"), 1)
    for alpha, clear in ((0.05, 1), (0.01, 0)):
        monkeypatch.setattr(wording, "ALPHA", alpha)
        written = Log()
        wording.log_behaviour(written, [entry | {"p_corrected": 0.03}], 8)
        assert written.text().startswith(f"{clear} of 1 measures")


MORE_FEATURES = """
_twelve = features
for _name in ("never_known", "sometimes_known", "minus_steps", "minus_one"):
    FEATURES[_name] = ("a user's own", "low", "high")
    FEATURE_NAMES.append(_name)


def features(steps):
    length = sum(len(step.command) for step in steps)
    return _twelve(steps) | {
        "never_known": math.nan,
        "sometimes_known": length if length % 4 else math.nan,
        "minus_steps": -len(steps),
        "minus_one": -(length % 2),
    }
"""


def test_a_users_features_may_be_missing_or_negative(tmp_path):
    old = system(tmp_path / "old", TASKS, TASKS[:10], style=behaviour.erratic)
    new = system(tmp_path / "new", TASKS, TASKS[1:22])
    run = edited_checkout(tmp_path, "data/features.py", lambda code: code + MORE_FEATURES)
    out = tmp_path / "out"
    run(old, new, "--out", out, "--stages=01,03,53,54")

    differences = table(out, "behaviour_differences").set_index("measure")
    assert "never_known" not in differences.index
    assert 10 <= differences.at["sometimes_known", "tasks"] < len(TASKS)
    mirrored = -differences.loc["total_steps", ["ci_high", "difference", "ci_low"]].to_numpy(float)
    assert abs(mirrored[1]) > 1  # so an interval that was bounded as a share's would not match
    assert differences.loc["minus_steps", ["ci_low", "difference", "ci_high"]].tolist() == pytest.approx(mirrored)
    assert table(out, "early_warning")["auc"].between(0, 1).all()
    assert table(out, "stopping_rules")["steps_saved"].between(0, 1).all()
