"""Which runs and files stage 01 takes to be still being written."""

import json

import pytest

from data.store import Store
from tests.growing_logs import age, reading, save
from tests.helpers import chat, load, log, refusal, results_of, table, trajlab, write
from trajlab.errors import UserError

LIVE = "--set=01:in_progress"
HOUR = 3600
CODEX_START = [
    {"type": "thread.started", "thread_id": "t"},
    {"type": "item.completed", "item": {"id": "1", "type": "command_execution", "command": "ls", "exit_code": 0}},
]


@pytest.fixture
def runs(tmp_path):
    save(tmp_path / "runs", "won", reading(2), "Submitted")
    return tmp_path / "runs"


def outcomes(tmp_path, *arguments):
    rows = load(tmp_path, *arguments).fillna(-1)
    return dict(zip(rows.instance_id, rows.resolved, strict=True))


def unfinished(tmp_path):
    if not (tmp_path / "out/files/in_progress.csv").exists():
        return []
    return [source.rpartition("/")[2] for source in table(tmp_path / "out", "in_progress").source]


def test_a_growing_log_is_no_failure_until_it_ends_or_goes_quiet(tmp_path, runs, capsys):
    going = save(runs, "going", reading(1))
    write(runs / "report.json", {"resolved": ["won"]})
    assert outcomes(tmp_path, runs, LIVE) == {"won": 1}
    assert "In progress, and in no result yet: 1 run" in log(tmp_path / "out", "01")
    first_id = table(tmp_path / "out", "in_progress").run_id[0]
    save(runs, "going", reading(3))
    load(tmp_path, runs, LIVE)
    assert table(tmp_path / "out", "in_progress")[["run_id", "total_steps"]].values.tolist() == [[first_id, 3]]

    # A plain run goes by the files' content alone, and warns.
    assert outcomes(tmp_path, runs) == {"won": 1, "going": 0}
    assert "1 failed or skipped log may still be growing" in capsys.readouterr().out
    plain_results = results_of(tmp_path / "out")
    age(going, HOUR)
    load(tmp_path, runs, LIVE)
    assert results_of(tmp_path / "out") == plain_results


def test_a_stream_is_in_progress_until_its_closing_event(tmp_path, runs):
    stream = write(runs / "stream.jsonl", CODEX_START)
    stream.write_bytes(stream.read_bytes() + b'{"type": "turn.comp')
    assert list(outcomes(tmp_path, f"a={runs}", LIVE)) == ["won"]
    assert (unfinished(tmp_path), len(table(tmp_path / "out", "skipped"))) == (["stream.jsonl"], 0)
    stream.write_bytes(stream.read_bytes() + b'leted"}\n')
    assert set(outcomes(tmp_path, f"a={runs}", LIVE)) == {"won", "stream"}
    assert unfinished(tmp_path) == []


@pytest.mark.parametrize(
    ("name", "content"), [("b.json", b""), ("b.json", b'{"messages": [{"ro'), (".b.json.77.part", b"{}")]
)
def test_a_half_written_file_is_damaged_only_once_it_is_quiet(tmp_path, runs, name, content):
    file = write(runs / name, content)
    load(tmp_path, runs, LIVE)
    assert (unfinished(tmp_path), len(table(tmp_path / "out", "skipped"))) == ([name], 0)
    age(file, HOUR)
    load(tmp_path, runs, LIVE)
    assert (unfinished(tmp_path), len(table(tmp_path / "out", "skipped"))) == ([], 1)


def test_whole_lines_of_a_growing_file_count_and_damage_in_its_middle_is_told(tmp_path):
    first, second, third = (json.dumps(chat(name, *reading(1))) for name in "abc")
    file = write(tmp_path / "runs.jsonl", "\n".join([first, second[:50], third, second[:70]]).encode())
    assert set(outcomes(tmp_path, file, LIVE)) == {"a", "c"}
    assert table(tmp_path / "out", "skipped").line.tolist() == [2]


def test_a_verdict_ends_a_run_unless_it_is_on_an_earlier_try(tmp_path, runs):
    save(runs, "lost", reading(1))
    report = write(runs / "report.json", {"resolved_ids": ["won"], "unresolved_ids": ["lost"]})
    assert outcomes(tmp_path, runs, LIVE) == {"won": 1, "lost": 0}
    age(report, HOUR)
    assert outcomes(tmp_path, runs, LIVE) == {"won": 1}
    assert table(tmp_path / "out", "unmatched_ids").empty


def test_a_report_of_successes_fails_only_the_runs_that_it_can_have_seen(tmp_path, runs):
    age(runs / "won/won.traj.json", 50)
    age(save(runs, "lost", reading(1), "Submitted"), 40)
    age(write(runs / "report.json", {"resolved": ["won"]}), 30)
    save(runs, "later", reading(1), "Submitted")
    assert outcomes(tmp_path, runs, LIVE) == {"won": 1, "lost": 0, "later": -1}
    for file, seconds in zip(sorted(runs.glob("*/*.json")), (HOUR, HOUR + 1, HOUR + 2), strict=True):
        age(file, seconds)
    age(runs / "report.json", 2 * HOUR)
    assert outcomes(tmp_path, runs, LIVE) == {"won": 1, "lost": 0, "later": 0}


def test_a_half_written_report_is_waited_for(tmp_path, runs):
    report = write(tmp_path / "report.json", b'{"resolved_ids": ["wo')
    assert outcomes(tmp_path, runs, "--eval_report", report, LIVE) == {"won": -1}


def test_before_any_run_has_finished_the_stages_say_so(tmp_path, capsys):
    save(tmp_path / "runs", "going", [])
    trajlab(tmp_path / "runs", "--out", tmp_path / "out", "--quick", LIVE)
    assert "needs a finished run, has 1 run in progress" in log(tmp_path / "out", "80")
    with pytest.raises(UserError, match="still in progress"):
        Store.open(tmp_path / "out")
    assert "minutes above 0" in refusal(capsys, "--out", tmp_path / "out", "--stages=01", f"{LIVE}=0")
