"""Steps of the real sample files, against plain counts that share no code with the readers."""

import gzip
import json
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from tests.helpers import CHECKOUT, load, table


def values(file):
    if file.suffix == ".eval":
        with zipfile.ZipFile(file) as archive:
            return [json.loads(archive.read(name)) for name in archive.namelist() if name.startswith("samples/")]
    text = file.read_text()
    return [json.loads(line) for line in text.splitlines() if line] if file.suffix == ".jsonl" else [json.loads(text)]


def in_chat(messages):
    return sum(len(message.get("tool_calls") or [1]) for message in messages if message["role"] in ("assistant", "ai"))


def in_atif(log):
    return sum(
        len(step.get("tool_calls") or [1])
        for step in log["steps"]
        if step["source"] == "agent" and not step.get("is_copied_context")
    )


def in_claude(lines):
    calls = Counter()
    for message in (line["message"] for line in lines if line["type"] == "assistant"):
        calls[message["id"]] += sum(block["type"] == "tool_use" for block in message["content"])
    return sum(max(number, 1) for number in calls.values())


def in_rollout(lines):
    kinds = [
        item.get("role", item["type"])
        for item in (line["payload"] for line in lines if line["type"] == "response_item")
    ]
    kinds = [kind for kind in kinds if kind != "reasoning"]
    return kinds.count("function_call") + sum(
        pair[0] == "assistant" and pair[1] not in ("assistant", "function_call")
        for pair in zip(kinds, [*kinds[1:], ""], strict=True)
    )


def in_events(events):
    return sum(event["source"] == "agent" and event.get("action") not in (None, "system") for event in events)


COUNTS = {
    "atif": lambda logs: in_atif(logs[0]),
    "claude-code": in_claude,
    "codex/exec-json": lambda lines: sum(
        line["type"] == "item.completed" and line["item"]["type"] != "reasoning" for line in lines
    ),
    "codex/rollout-redacted": in_rollout,
    "hf-nebius": lambda logs: sum(in_chat(row["trajectory"]) for row in logs[0]),
    "hf-swe-smith": lambda logs: sum(in_chat(row["messages"]) for row in logs[0]),
    "inspect": lambda logs: sum(in_chat(sample["messages"]) for sample in logs[0].get("samples", logs)),
    "openhands-events": lambda logs: sum(in_events(log if isinstance(log, list) else log["history"]) for log in logs),
    "openhands-sdk-events": lambda events: sum(
        event["source"] == "agent" and event["kind"] in ("ActionEvent", "MessageEvent") for event in events
    ),
    "sweagent-0x": lambda logs: len(logs[0]["trajectory"]),
    "sweagent-1x_swesmith/tests/test_logs/trajectories": lambda logs: len(logs[0]["trajectory"]),
    "sweagent-checkpoints": len,
}


@pytest.mark.parametrize("name", COUNTS)
def test_steps_of_each_sample_folder(real_data, tmp_path, name):
    folder = real_data / "samples" / name
    expected = sum(COUNTS[name](values(file)) for file in folder.rglob("*.*") if file.is_file())
    assert load(tmp_path, folder)["total_steps"].sum() == expected > 0
    assert len(table(tmp_path / "out", "skipped")) == 0


def test_only_single_lines_cut_from_rollouts_are_skipped(real_data, tmp_path):
    runs = load(tmp_path, real_data / "samples")
    assert {Path(source).parent.name for source in table(tmp_path / "out", "skipped")["source"]} == {"rollout-lines"}
    by_format = runs.groupby("format")["total_steps"].apply(list)
    assert (by_format["agentless"], by_format["openhands-completions"]) == ([0, 0], [2, 1])
    assert by_format["swe-agent-checkpoints"] == [7, 6, 8, 2, 10, 7, 2, 11, 3]


def test_tau_runs(real_data, tmp_path):
    runs = load(tmp_path, real_data / "tau")
    first = sum(
        in_chat(run["traj"]) for file in (real_data / "tau/tau-bench").glob("*.json") for run in values(file)[0]
    )
    second = sum(
        in_chat(run["messages"])
        for file in (real_data / "tau/tau2-bench").glob("*.json")
        for run in values(file)[0]["simulations"]
    )
    assert (runs["resolved"].count(), runs["total_steps"].sum()) == (504, first + second)


def test_the_moatless_example(real_data, tmp_path):
    runs = load(tmp_path, real_data / "moatless", "--parser", CHECKOUT / "examples/moatless.py")
    assert runs.groupby("agent_system")["resolved"].agg(["size", "sum"]).T.to_dict("list") == {
        "claude-3.5-sonnet": [291, 80],
        "gpt-4o": [300, 74],
    }
    assert (len(table(tmp_path / "out", "skipped")), runs["unclassified_calls"].sum()) == (0, 0)


def test_compressing_every_file_changes_no_run(real_data, tmp_path):
    packed = shutil.copytree(real_data / "samples", tmp_path / "samples")
    for file in [file for file in packed.rglob("*") if file.is_file() and file.suffix != ".eval"]:
        file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes(), 1))
        file.unlink()
    plain, compressed = (
        load(tmp_path, path).set_index("run_id").sort_index() for path in (real_data / "samples", packed)
    )
    assert plain[["total_steps", "resolved"]].equals(compressed[["total_steps", "resolved"]])
    assert all(Path(source).is_file() for source in compressed["source"])
