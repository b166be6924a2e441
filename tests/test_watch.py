"""`trajlab --watch`: its rounds, what it prints, and a real producer."""

import json
import multiprocessing
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from benchmarks.scripted_server import scripted_server
from figures.watch import rounds
from figures.watch.rounds import Watch
from tests.growing_logs import MISSING_MODULE, reading, save, watching
from tests.helpers import CHECKOUT, bash, refusal, results_of, table, trajlab, write
from trajlab.errors import UserError
from trajlab.folder import locked
from trajlab.runner import build_parser


def watch_of(*arguments):
    return closing(Watch(build_parser().parse_intermixed_args(["--workers=1", *map(str, arguments)])))


def test_each_round_tells_only_what_is_new(tmp_path):
    runs = tmp_path / "runs"
    report = tmp_path / "report.json"
    with watch_of(runs, "--eval_report", report, "--out", tmp_path / "out") as watch:
        assert watch.do_round() == [f"Waiting for {path}, which does not exist yet." for path in (runs, report)]
        runs.mkdir()
        assert watch.do_round() == ["Waiting for the first run."]
        stuck = [bash("make", "no rule")] * 4
        save(runs, "stuck", stuck[:3])
        assert watch.do_round() == ["runs: no outcome yet, 1 in progress."]
        save(runs, "stuck", stuck)
        (line,) = watch.do_round()
        assert line.startswith("Looping: stuck of runs, at step 3. It ran")

        save(runs, "stuck", stuck * 2)
        names = [f"task-{number}" for number in range(10)]
        for name in names:
            save(runs, name, [bash("python a.py", MISSING_MODULE)], "Submitted")
        write(report, {"resolved": names[:5]})
        finished, success, obstacle = watch.do_round()
        assert finished == "10 runs finished: 5 resolved, 5 failed."
        assert success == "runs: success 50% on 10 tasks (95% interval 19% to 81%), 1 in progress."
        assert obstacle.startswith("Obstacle in 10 runs of runs: ModuleNotFoundError")
        assert len(table(tmp_path / "out", "diagnosis")) == 10
        assert watch.do_round() == []


def test_a_change_during_a_round_leads_to_another_but_its_own_outputs_do_not(tmp_path, monkeypatch):
    runs = tmp_path / "runs"
    save(runs, "first", reading(1), "Submitted")
    run_quietly = rounds.run_quietly

    def with_a_late_run(*arguments):
        run_quietly(*arguments)
        if not (runs / "late").exists():
            save(runs, "late", reading(1), "Submitted")

    monkeypatch.setattr(rounds, "run_quietly", with_a_late_run)
    with watch_of(runs, "--out", runs / "results") as watch:
        for name in ("first", "late"):
            assert watch.is_due()
            assert watch.do_round()[0] == f"1 run finished: {name} (not graded)."
        assert not watch.is_due()


def test_an_error_is_told_once_and_a_dead_worker_is_replaced(tmp_path):
    for name in "ab":
        save(tmp_path / "runs", name, reading(1), "Submitted")
    others = set(multiprocessing.active_children())
    with watch_of(tmp_path / "runs", "--out", tmp_path / "out", "--workers=2") as watch:
        with locked(tmp_path / "out"):
            assert watch.do_round()[0].startswith("error: another trajlab is writing")
            assert watch.do_round() == []
        assert watch.do_round()[-1] == "That error has gone."
        worker = (set(multiprocessing.active_children()) - others).pop()
        worker.kill()
        worker.join()
        save(tmp_path / "runs", "c", reading(1), "Submitted")
        lines = watch.do_round() + watch.do_round()
    assert any("a worker died" in line for line in lines)
    assert "1 run finished: c (not graded)." in lines
    assert lines[-1] == "That error has gone."


def test_it_stops_when_its_code_changes_and_at_a_mistake_that_waiting_cannot_cure(tmp_path, capsys):
    parser = write(tmp_path / "parser.py", b"from helper_of_parser import parse\n")
    helper = write(tmp_path / "helper_of_parser.py", b"def parse(path):\n    return None\n")
    with watch_of(tmp_path / "runs", "--parser", parser, "--out", tmp_path / "out") as watch:
        watch.do_round()
        helper.write_text("def parse(path):\n    return []\n")
        with pytest.raises(UserError, match=r"helper_of_parser\.py has changed"):
            watch.do_round()
    assert "in every round" in refusal(capsys, tmp_path, "--watch", "--stages=58", "--out", tmp_path / "out")


def scripted_agent(may_go_on):
    """Return a model that imports a missing module, mends the first task, and then waits with the others."""
    calls = [
        ("bash", {"command": "python3 -c 'import no_such_module'"}),
        ("bash", {"command": "sed -i 's,//,/,' average.py"}),
        ("finish", {"summary": "Done."}),
    ]

    def reply(request):
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        if turn and "average" not in json.dumps(request["messages"][1]):
            assert may_go_on.wait(120)
        name, arguments = calls[turn]
        call = {"id": "c", "function": {"name": name, "arguments": json.dumps(arguments)}}
        return 200, {"choices": [{"message": {"content": None, "tool_calls": [call]}}], "usage": {}}

    return reply


@pytest.mark.usefixtures("bubblewrap")
def test_it_follows_stage_40_and_ends_with_a_clean_runs_results(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-a-key-of-the-tests")
    runs = tmp_path / "made/harness_runs"
    may_go_on = threading.Event()
    with (
        scripted_server(scripted_agent(may_go_on)) as (url, _),
        watching(tmp_path, runs, "--out", tmp_path / "out") as printed,
    ):
        printed.wait_for("does not exist yet")
        options = [f"--base-url={url}", "--api=chat", "--model=m", "--limit=3", f"--out={tmp_path / 'made'}"]
        with subprocess.Popen([sys.executable, CHECKOUT / "harness/40_run.py", *options]) as producer:
            try:
                printed.wait_for("success 100% on 1 task")
                assert producer.poll() is None
            finally:
                may_go_on.set()
        assert producer.returncode == 0
        printed.wait_for("success 33% on 3 tasks")
        printed.wait_for("Obstacle in 3 runs")
    assert "Skipped" not in printed.text()
    watched_results = results_of(tmp_path / "out")
    (tmp_path / "out").rename(tmp_path / "watched")
    trajlab(runs, "--out", tmp_path / "out", "--quick")
    assert results_of(tmp_path / "out") == watched_results


def test_a_rewritten_or_deleted_log_is_told_as_such(tmp_path):
    runs = tmp_path / "runs"
    logs = [save(runs, name, reading(1), "Submitted") for name in "ab"]
    with watch_of(runs, "--out", tmp_path / "out") as watch:
        watch.do_round()
        save(runs, "a", reading(2), "Submitted")
        logs[1].unlink()
        assert watch.do_round()[:2] == ["1 run changed: a (not graded).", "1 run left the results: b (not graded)."]
