import math

import pytest

from data.features import FEATURE_NAMES, features, text_length
from data.record import Step
from tests.helpers import interpret, shell


def test_the_twelve_features_of_a_run_worked_out_on_paper():
    commands = ["ls", "cat a.py", "cat a.py", "sed -n 1,5p a.py", "sed -i s/a/b/ a.py"]
    rejected = Step(0, thought="two commands", executed=False)
    steps = interpret(*commands, shell("pytest | tail", "1 failed"), rejected, "git status")
    lengths = [len(command) for command in [*commands, "pytest | tail", "git status"]]
    found = features(steps)
    assert list(found) == FEATURE_NAMES
    assert found == pytest.approx(
        {
            "total_steps": 8,
            "mean_action_length": sum(lengths) / 7,
            "max_action_length": 18,
            "file_search_count": 1 / 8,
            "file_view_count": 3 / 8,
            "file_edit_count": 1 / 8,
            "test_execution_count": 1 / 8,
            "action_entropy": -sum(n / 8 * math.log2(n / 8) for n in (1, 3, 1, 1, 2)),
            "consecutive_repetition_max": 3,
            "unique_action_ratio": 6 / 7,
            "error_flag_count": 2 / 8,
            "step_velocity": 4 / 8,
        }
    )
    assert text_length(steps) == sum(lengths) + len("two commands")


def test_a_step_that_writes_and_tests_counts_for_both():
    found = features(interpret("echo x > a.py && pytest"))
    assert (found["file_edit_count"], found["test_execution_count"], found["action_entropy"]) == (1, 1, 0)


def test_a_run_without_steps_is_never_a_data_point():
    with pytest.raises(ValueError, match="without steps"):
        features([])
