"""Stages 50, 51 and 54."""

from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from benchmarks import null_comparison as null
from data.record import Grading
from experiments.savings import at_random_row, savings_of, savings_row
from experiments.stopping import Prefixes, Runs, by_prediction
from metrics.auc import auc, bootstrap_auc
from metrics.delong import auc_with_interval
from metrics.folds import assign_folds
from model.anchored import Table, fit_and_score, out_of_fold
from model.extended_features import step_features
from tests.helpers import run_of, shell, table

failures = import_module("experiments.51_failures")
early = import_module("experiments.54_early_warning")


def world(seed, effect, tasks=200):
    """Three attempts a task, which share their outcome and most of their features."""
    random = np.random.default_rng(seed)
    task = np.repeat(np.arange(tasks), 3)
    outcomes = random.integers(0, 2, tasks)[task].astype(float)
    values = random.normal(size=(tasks, 30))[task] + 0.1 * random.normal(size=(len(task), 30))
    values[:, 5:10] += effect * outcomes[:, None]
    features = pd.DataFrame(np.exp(values), columns=["text_length", *map(str, range(29))])
    return Table.of(features, task % 2), outcomes, assign_folds(outcomes, task, 5, seed)


def test_the_predictor_finds_a_planted_effect_and_nothing_in_repeated_noise():
    def score(seed, effect):
        features, outcomes, folds = world(seed, effect)
        return auc(outcomes, out_of_fold(features, outcomes, folds)[0], features.systems)

    assert score(0, 1.0) > 0.8
    assert np.mean([score(seed, 0.0) for seed in range(12)]) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(("effect", "least", "most"), [(2.0, 0.7, 1.0), (0.0, 0.0, 0.15)])
def test_a_stopping_rule_keeps_its_promise_on_held_out_runs(effect, least, most):
    lost = []
    caught = []
    # The threshold rests on a few successes, so one world says little: the share caught varies from 0.4 to 0.98.
    for seed in range(6):
        features, outcomes, folds = world(seed, effect)
        runs = Runs(outcomes, np.full(len(folds), 20.0), features.systems, folds)
        is_stopped = by_prediction(runs, {5: Prefixes(np.arange(len(folds)), features)}, 0.05)[0] < 20
        lost.append(is_stopped[outcomes == 1].mean())
        caught.append(is_stopped[outcomes == 0].mean())
    assert np.mean(lost) < 0.08
    assert least <= np.mean(caught) <= most


def test_delongs_interval_agrees_with_resampling_the_tasks():
    features, outcomes, _ = world(0, 0.5)
    scores = features.values[:, 5].round(1)  # with ties
    tasks = np.repeat(np.arange(200), 3)
    resampled = bootstrap_auc(outcomes, scores, tasks, features.systems, 0)
    value, low, high = auc_with_interval(outcomes, scores, tasks, features.systems, 0.05)
    assert value == pytest.approx(resampled.value)
    assert (high - low) / 2 == pytest.approx(1.96 * resampled.resampled.std(), rel=0.1)


def test_early_warning_finds_a_planted_signal_and_none_in_noise():
    assert null.warning(2, 50)["found"] == null.stopping(4, 50)["found"] == 0
    assert null.warning(1, 100, shift=2.0)["found"] == null.stopping(1, 100, shift=2.0)["found"] == 1


def test_savings_are_means_over_the_splits_and_stand_beside_chance():
    runs = Runs(np.array([1.0, 1, 0, 0]), np.full(4, 10.0), np.zeros(4, int), np.arange(4))
    used = [[step**2 for step in range(11)]] * 4
    stopped = np.array([[10, 10, 5, 5], [10, 5, 5, 10]])
    row = savings_row("predictor", savings_of(stopped, runs, np.arange(4), used), 4)
    assert [row[name] for name in ("steps_saved", "tokens_saved", "successes_lost")] == [0.25, 0.375, 0.25]
    assert row["net_gain_low"] < 0 < row["net_gain"] == 0.125
    assert at_random_row(row)["tokens_saved"] == 0.25


@pytest.mark.parametrize(
    ("over_random", "over_cap", "verdict"),
    [
        (-0.1, 0.0, "is worse than stopping at random"),
        (0.01, 0.1, "is not clearly better than stopping at random"),
        (0.1, -0.1, "but is worse than a plain step cap"),
        (0.1, 0.01, "but not clearly a plain step cap"),
        (0.1, 0.1, "beats both"),
    ],
)
def test_the_stopping_verdict_follows_its_intervals(over_random, over_cap, verdict):
    row = {"tokens_saved": 0.1, "successes_lost": 0.05}
    for name, gain in (("net_gain", over_random), ("over_cap", over_cap)):
        row |= {f"{name}_low": gain - 0.05, f"{name}_high": gain + 0.05}
    assert verdict in early.stopping_finding([row, row], 0.05)


@pytest.mark.parametrize(
    ("raw_p", "adjusted_p", "words"),
    [
        (0.5, 0.5, "no clear difference"),
        (0.01, 0.5, "With length ignored, they differ in 1 of 1"),
        (0.01, 0.01, "lower loop count in a"),
    ],
)
def test_the_process_finding_follows_its_tests(raw_p, adjusted_p, words):
    row = {"agent_system": "a", "measure": "loop_count", "adjusted_difference": -1}
    contrasts = pd.DataFrame([row | {"p_corrected": raw_p, "adjusted_p_corrected": adjusted_p}])
    assert words in import_module("graphs.21_patterns").contrasts_finding(contrasts)


def test_later_steps_change_no_prefix_feature():
    start = ["ls", "echo x > check.py", "python check.py", "sed -i 's/a/b/' src/a.py", "cat src/a.py"]
    later = ["rm check.py", "git checkout src/a.py", shell("pytest", "1 failed", 1), "echo y > src/a.py"] * 2
    idle = early.prefix_features(run_of(*start, *["ls"] * 8))
    busy = early.prefix_features(run_of(*start, *later))
    assert (idle[3], idle[5]) == (busy[3], busy[5])
    assert idle[10] != busy[10]
    assert list(early.prefix_features(run_of(*start))) == [3]  # a run that has ended at 5 is not still going


def test_only_whole_words_count_as_doubt():
    first, second = run_of("ls", "ls").steps
    steps = [
        replace(first, thought="Wait, BUT: await the button, maybe_not, débuté, hmm"),
        replace(second, thought="but"),
    ]
    assert step_features(steps)["doubt_words"] == 4


def test_a_system_without_training_runs_or_spread_gets_no_score_from_its_features():
    features, outcomes, _ = world(0, 1.0)
    systems = np.arange(len(outcomes)) % 3
    values = np.where(systems[:, None] == 1, 0.1, features.values)
    values[::7, 5] = np.nan
    scores, _ = fit_and_score(Table(values, features.anchor, systems), outcomes, systems != 2)
    assert not scores[systems > 0].any()
    assert auc(outcomes[systems == 0], scores[systems == 0]) > 0.7


def test_a_large_corpus_gets_fewer_fold_seeds_and_the_log_says_so():
    extended = import_module("model.50_extended")
    said = []
    job = SimpleNamespace(log=SimpleNamespace(say=said.append))
    assert (extended.count_fold_seeds(job, 10_000), said) == (10, [])
    assert extended.count_fold_seeds(job, 10_001) == 4
    assert "4 splits" in said[0]


def test_no_extended_feature_comes_from_the_grading(demo_out):
    features = table(demo_out, "extended_features")
    others = features.drop(columns=["run_id", "agent_system", "resolved"])
    assert others.loc[:, others.nunique() > 1].corrwith(features["resolved"]).abs().max() < 0.9
    assert len(table(demo_out, "extended_fingerprints")) == len(features)


def graded(passed=(), failed=(), broken=(), **fields):
    tests = {"FAIL_TO_PASS": {"success": list(passed), "failure": list(failed)}, "PASS_TO_PASS": {"failure": [*broken]}}
    return Grading(**{"resolved": False, "tests": tests, **fields})


@pytest.mark.parametrize(
    ("fields", "grading", "kind"),
    [
        ({"patch": ""}, Grading(resolved=False), "no_patch"),
        ({"exit_status": "LimitsExceeded"}, graded(failed="a"), "cut_off"),
        ({"exit_status": "RateLimitError"}, graded(failed="a"), "no_target_passed"),
        ({"exit_status": "VerifierTimeoutError"}, Grading(resolved=False), "no_detail"),
        ({}, graded("a", "b"), "partial_fix"),
        ({}, graded("a", broken="c"), "regression"),
        ({}, Grading(resolved=False), "no_detail"),
        ({}, Grading(False, "fails a target test"), "target_failed"),
        ({}, Grading(False, "no test log"), "no_test_log"),
        ({}, Grading(False, checks={"parts": {"DB": 0.0, "COMMUNICATE": 1.0}}), "failed_check"),
    ],
)
def test_each_kind_of_failure(fields, grading, kind):
    assert failures.examine(run_of("ls", **fields), grading)["kind"] == kind


def test_failing_tests_are_named_and_disagreements_told():
    run = run_of("ls", patch="diff")
    assert failures.examine(run, graded("a", "b", "c"))["failing_tests"] == "b; c"
    assert not failures.disagreement(run, graded("a", resolved=True))
    assert "1 failing test" in failures.disagreement(run, graded("a", "b", resolved=True))
    assert "patch is empty" in failures.disagreement(replace(run, patch=""), graded("a", resolved=True))


def test_the_finding_on_failures_claims_no_reason_that_it_lacks():
    def finding(*kinds):
        return failures.kinds_finding([{"kind": kind} for kind in kinds])

    assert finding("no_detail", "no_detail").startswith("No reason is known for 2 failed runs")
    assert finding("no_detail", "no_detail", "cut_off") == (
        "Of 3 failed runs, 1 hit a limit. For the other 2, the reports have no results by test."
    )
