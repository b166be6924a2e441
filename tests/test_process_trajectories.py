import json

import atif
import pytest

from data.demo import formats
from data.process_trajectories import main
from data.store import Store
from tests.helpers import episode, load, refusal, table, write, write_runs

RECORD = {"instance_id": "x", "traj_data": {"pred_steps": [], "pred_files": ["a.py"], "pred_spans": {}}}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_runs(tmp_path / "traj/mini-swe-agent", "ab")
    write(tmp_path / "traj/output.jsonl", [formats.openhands(episode("a"), "m")])

    def run(line, code=0):
        try:
            main([*line.split(), "--workers", "1"])
            assert code == 0
        except SystemExit as stop:
            assert stop.code == code
        return capsys.readouterr()

    return run


def records(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_load_list_and_stats(cli):
    record = json.loads(cli("load traj/mini-swe-agent/a").out)
    (span,) = record["traj_data"]["pred_spans"]["abacus/parser.py"]
    assert (record["instance_id"], span["type"], span["end"] - span["start"]) == ("a", "line", 4)
    assert [len(cli(f"list traj {flag}").out.splitlines()) for flag in ("", "-r")] == [1, 3]
    assert "Instances: 3 (2 distinct)\nSteps: 3 " in cli("stats traj").out


def test_convert_and_merge(cli, tmp_path):
    cli("convert -o all.jsonl")
    assert "left out 2 runs" in cli("convert -i traj -o some.jsonl --agent openhands").err
    assert "only of mini-swe-agent, openhands" in cli("convert -o none.jsonl -a agentless", 2).err
    assert "also an input" in cli("merge all.jsonl -o all.jsonl", 2).err
    cli("merge all.jsonl some.jsonl -o both.jsonl")
    cli("merge all.jsonl some.jsonl -o once.jsonl --dedupe")
    assert len(records(tmp_path / "both.jsonl")) == 4
    kept, first = (
        [(row["instance_id"], row["traj_data"], row["model_patch"]) for row in records(tmp_path / name)]
        for name in ("once.jsonl", "all.jsonl")
    )
    assert kept == first


def test_validate_fails_empty_and_malformed_records(cli, tmp_path):
    assert cli("validate traj").out == "3 valid, 0 invalid\n"
    write(tmp_path / "p.jsonl", [RECORD, RECORD | {"traj_data": {}}, RECORD | {"traj_data": {"pred_files": "a.py"}}])
    assert cli("validate p.jsonl", 1).out == "1 valid, 2 invalid\n"


def assert_atif_round_trip(tmp_path, path):
    main(["convert", "-i", str(path), "-o", str(tmp_path / "atif"), "--to", "atif", "--workers", "1"])
    load(tmp_path / "before", path)
    load(tmp_path / "after", tmp_path / "atif")
    before = {run.run_id: run for run in Store.open(tmp_path / "before/out").runs() if run.steps}
    after = {
        run.source.rpartition("/")[2].removesuffix(".json"): run for run in Store.open(tmp_path / "after/out").runs()
    }
    assert set(after) == set(before)
    for name, run in before.items():
        atif.Trajectory.model_validate_json((tmp_path / f"atif/{name}.json").read_text())
        for step in (*run.steps, *after[name].steps):
            step.call_message = step.result_message = None
        assert after[name].steps == run.steps, name
        assert (after[name].task_key, after[name].patch, after[name].cost) == (run.task_key, run.patch, run.cost)


def test_atif_is_valid_and_reads_back_to_the_same_steps(cli, tmp_path):
    write(tmp_path / "traj/c.jsonl", formats.codex(episode()))
    write(tmp_path / "traj/d.traj", formats.swe_agent(episode(), "m"))
    assert_atif_round_trip(tmp_path, tmp_path / "traj")


def test_atif_round_trip_of_every_real_sample(real_data, tmp_path):
    assert_atif_round_trip(tmp_path, real_data / "samples")


def test_parse_custom_gets_the_whole_path(cli, tmp_path):
    assert "--parser FILE" in cli("convert -o p.jsonl --agent custom", 2).err
    code = "import os\ndef parse_custom(path):\n"
    code += f"    return [{RECORD} | {{'instance_id': n}} for n in sorted(os.listdir(path))]"
    write(tmp_path / "custom_parser.py", code.encode())
    cli("convert -i traj/mini-swe-agent -o p.jsonl --agent custom")
    assert [(row["instance_id"], row["traj_data"]["pred_files"]) for row in records(tmp_path / "p.jsonl")] == [
        ("a", ["a.py"]),
        ("b", ["a.py"]),
    ]


def test_a_parser_runs_in_workers_and_its_failures_are_listed(tmp_path, capsys):
    code = "def parse(path):\n    number = int(path.read_text())\n"
    code += "    return {'id': path.stem, 'messages': [{'role': 'assistant', 'content': 'x'}] * number}"
    parser = write(tmp_path / "mine.py", code.encode())
    for name, content in {"a.own": b"2", "b.own": b"3", "bad.own": b"many", "r.json": {"resolved_ids": ["a"]}}.items():
        write(tmp_path / "in" / name, content)
    runs = load(tmp_path, tmp_path / "in", "--parser", parser, "--workers", 2)
    assert runs[["total_steps", "resolved"]].to_numpy().tolist() == [[2, 1], [3, 0]]
    (reason,) = table(tmp_path / "out", "skipped")["reason"]
    assert reason.startswith("the parser failed: ValueError")
    write(parser, code.replace("* number", "* 1").encode())
    assert list(load(tmp_path)["total_steps"]) == [1, 1]
    for broken, complaint in ((b"def parse(:", "SyntaxError"), (b"x = 1", "must define parse")):
        assert complaint in refusal(capsys, "--out", tmp_path / "out", "--parser", write(parser, broken))
