import json
import os
import re
import shutil

import pytest

from data.demo import formats
from data.loading import all_inputs
from data.loading.inputs import given_inputs
from data.record import Action, Message, Step
from data.rows import RunRow
from data.store import Store
from tests.helpers import CHECKOUT, episode, load, log, mini_log, read_run, refusal, table, trajlab, write, write_runs

WHOLE = json.dumps(mini_log(), indent=1).encode()
BAD_FILES = {
    "cut.json": (WHOLE[:900], "truncated"),
    "comma.json": (b'{"a": 1,}', "invalid JSON"),
    "empty.traj": (b"", "empty file"),
    "binary.json": (bytes(range(256)) * 9, "undecodable"),
    "latin.json": (WHOLE.replace(b"limit", b"l\xefmit"), "undecodable"),
    "pointer.traj": (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "Git LFS pointer"),
    "other.json": (b'{"hello": 1}', "unknown format"),
    "notes.txt": (b"dear diary\n", "unknown format"),
    "deep.json": (b"[" * 100_000, "nested too deeply"),
    "hollow.json": (mini_log() | {"messages": []}, "no steps"),
    "wrong.json": (mini_log() | {"messages": [1]}, "malformed mini-swe-agent"),
}


def test_every_bad_file_is_named_and_the_rest_goes_on(tmp_path):
    folder = write_runs(tmp_path / "in", "ab")
    for name, (content, _) in BAD_FILES.items():
        write(folder / name, content)
    write(folder / "LICENSE", b"MIT")
    write(folder / "preds.json", {"a": {"model_patch": "x"}})
    os.symlink("nowhere", folder / "dangling.json")
    os.symlink(folder, folder / "a" / "loop")
    os.mkfifo(folder / "pipe")
    out = tmp_path / "out"
    trajlab(folder, "--out", out, "--stages", "00-02")
    skipped = {os.path.basename(row.source): row.reason for row in table(out, "skipped").itertuples()}
    assert set(skipped) == {*BAD_FILES, "dangling.json", "loop", "pipe"}
    for name, (_, reason) in BAD_FILES.items():
        assert reason in skipped[name]
        assert name in log(out, "01")
    assert table(out, "sources")["role"].value_counts().to_dict() == {
        "skipped": len(BAD_FILES),
        "runs": 2,
        "side file": 1,
        "predictions": 1,
    }
    assert table(out, "health")[["runs", "empty", "skipped"]].to_numpy().tolist() == [[2, 1, len(skipped) - 1]]


@pytest.mark.parametrize("bad_line", [1, 2, 3])
def test_a_bad_jsonl_line_costs_only_itself(tmp_path, bad_line):
    lines = [json.dumps(formats.openhands(episode(name), "m")) for name in "abc"]
    lines[bad_line - 1] = lines[bad_line - 1][:200]
    assert len(load(tmp_path, write(tmp_path / "output.jsonl", "\n".join(lines).encode()))) == 2
    assert list(table(tmp_path / "out", "skipped")["line"]) == [bad_line]


def test_no_readable_run_is_a_mistake_and_keeps_earlier_results(tmp_path, capsys):
    load(tmp_path, write_runs(tmp_path / "good", "a"))
    bad = write(tmp_path / "bad/x.json", b"{").parent
    assert "no readable run" in refusal(capsys, bad, "--out", tmp_path / "out")
    assert len(list(Store.open(tmp_path / "out").runs())) == 1


def test_systems_are_named_after_paths_folders_or_scaffold_and_model(tmp_path):
    write_runs(tmp_path / "all/alpha/deep", "ab", "m1")
    write_runs(tmp_path / "all/mixed", "cd", "org/m2")
    write_runs(tmp_path / "all/mixed", "ef", "m3")

    def systems(*paths):
        return load(tmp_path, *paths)["agent_system"].value_counts().to_dict()

    assert systems(tmp_path / "all") == {"alpha": 2, "mini-swe-agent/m2": 2, "mini-swe-agent/m3": 2}
    assert systems(f"one={tmp_path / 'all'}") == {"one": 6}
    assert systems(f"x={tmp_path / 'all/alpha'}", f"x={tmp_path / 'all/mixed'}") == {"x": 6}
    twins = [write_runs(tmp_path / parent / "runs", "a", seed=parent) for parent in ("old", "new")]
    assert systems(*twins) == {"old/runs": 1, "new/runs": 1}
    assert systems(write_runs(tmp_path / "lr=0.1", "a")) == {"lr=0.1": 1}


def test_run_ids_are_safe_and_depend_on_neither_name_nor_place(tmp_path):
    names = ["../../x", "-rf", "it's $(id)", "0", "NA", "=1+1", "\u65e5\u672c"]
    for number, name in enumerate(names):
        write(tmp_path / f"in/{number}.json", mini_log(name))
    first = load(tmp_path, tmp_path / "in")
    shutil.move(tmp_path / "in", tmp_path / "moved")
    assert list(load(tmp_path, f"other={tmp_path / 'moved'}")["run_id"]) == list(first["run_id"])
    assert all(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", run_id) for run_id in first["run_id"])
    assert list(first["instance_id"]) == names


def test_a_file_is_read_once_and_a_copy_is_marked(tmp_path):
    folder = write_runs(tmp_path / "in", "a")
    assert len(load(tmp_path, folder, folder / "a")) == 1
    shutil.copytree(folder / "a", folder / "backup")
    runs = load(tmp_path, folder)
    assert (runs["run_id"].nunique(), list(runs["copy_of"])) == (2, ["", runs["run_id"][0]])
    assert "exact copies" in log(tmp_path / "out", "01")


def test_the_store_gives_back_what_was_read(tmp_path, monkeypatch):
    monkeypatch.setattr("data.files.shards._ROW_GROUP_BYTES", 8000)
    lines = [formats.openhands(episode(f"t{number}"), "m") for number in range(9)]
    load(tmp_path, write(tmp_path / "output.jsonl", lines))
    store = Store.open(tmp_path / "out")
    for stored, line in zip(store.runs(), lines, strict=True):
        fresh = read_run(write(tmp_path / "one.json", line))
        assert (stored.run_id, stored.steps, stored.messages, stored.patch) == (
            fresh.run_id,
            fresh.steps,
            fresh.messages,
            fresh.patch,
        )
        assert store.run(stored.run_id) == stored


def test_only_what_changed_is_parsed_again(tmp_path, capsys):
    folder = write_runs(tmp_path / "in", "abc")

    def reused(*arguments):
        load(tmp_path, *arguments)
        return "".join(re.findall(r"(\d+ of \d+) sources? were in the store", capsys.readouterr().out))

    assert reused(folder) == ""
    write(folder / "r.json", {"resolved_ids": ["a"]})
    assert reused(f"renamed={folder}") == "3 of 4"
    write_runs(folder, "b", seed=1)
    shutil.rmtree(folder / "c")
    assert reused() == "2 of 3"
    assert len(list((tmp_path / "out/store/shards").glob("*.parquet"))) == 2
    assert reused("--tools", write(tmp_path / "t.toml", b'[tools]\nx = "view"')) == ""


def test_an_output_folder_inside_the_input_is_not_read_back(tmp_path):
    folder = write_runs(tmp_path / "in", "a")
    for _ in range(2):
        trajlab(folder, "--out", folder / "results", "--stages", "01")
    assert (len(table(folder / "results", "runs")), len(table(folder / "results", "skipped"))) == (1, 0)


def test_no_credential_reaches_an_output(tmp_path):
    run = mini_log()
    run["info"]["config"]["model"]["model_kwargs"] = {"api_key": "sk-SECRET", "temperature": 0.5}
    trajlab(write(tmp_path / "a.json", run), "--out", tmp_path / "out", "--stages", "00-02")
    (stored,) = Store.open(tmp_path / "out").runs()
    assert stored.settings["model.model_kwargs.temperature"] == 0.5
    assert "SECRET" not in repr(stored)
    assert not [file for file in (tmp_path / "out").rglob("*.*") if file.is_file() and b"SECRET" in file.read_bytes()]


def test_runs_beside_old_results_are_read_and_a_path_without_runs_is_named(tmp_path):
    folder = write_runs(tmp_path / "in/old", "ab")
    trajlab(folder / "a", "--out", folder, "--stages", "01")
    assert len(load(tmp_path, tmp_path / "in", write(tmp_path / "none/README", b"x").parent)) == 2
    assert f"No run was read from {tmp_path / 'none'}" in log(tmp_path / "out", "01")


def test_format_1_stores_these_fields_by_position():
    """Stores that users have depend on this order. A new field goes at the end."""
    stored = {
        Message: "role text position demonstration token_ids",
        Action: "kind command subcommand args paths lines change cwd status reason",
        Step: "turn thought tool arguments command call_id result exit_code is_error timed_out clipped executed "
        "by_scaffold cwd input_tokens output_tokens cost call_message result_message actions signs",
    }
    for part, names in stored.items():
        assert list(part.__slots__[: len(names.split())]) == names.split()


def test_a_loaded_row_has_exactly_the_typed_keys(tmp_path):
    inputs = given_inputs([str(write_runs(tmp_path / "in", "a"))], [], [], None, tmp_path)
    (row,) = all_inputs.load(inputs, tmp_path, workers=1, hold=id).runs
    assert type(row) is dict
    # Only a task table gives the first of these, and only the store the others.
    assert set(row) == set(RunRow.__annotations__) - {"task", "digest", "stored_at"}


def test_the_parts_of_data_import_one_way():
    parts = ["files", "actions", "readers", "outcomes", "loading"]
    for rank, part in enumerate(parts):
        for file in (CHECKOUT / "data" / part).rglob("*.py"):
            imported = set(re.findall(r"(?:from|import) data\.(\w+)", file.read_text()))
            assert imported.isdisjoint(parts[rank + 1 :]), file
