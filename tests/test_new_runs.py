"""The stages on context, graphs, waste, failures and attempts work only on new runs, and find what a clean run does."""

from data import store
from tests.helpers import bash, chat, trajlab, write, write_runs

STAGES = "01,13,20,21,30,31,32,51,57"


def results_in(out):
    files = [file for folder in ("files", "graphs", "marks") for file in (out / folder).rglob("*") if file.is_file()]
    return {file.relative_to(out): file.read_bytes() for file in files}


def test_only_new_runs_are_worked_on(tmp_path, monkeypatch):
    logs = write_runs(tmp_path / "in", "ab")
    for attempt in (1, 2):
        write(logs / f"talk{attempt}.json", chat("talk", ("book_room", {"ids": [attempt]}, "{}"), "Thanks."))
    arguments = [f"agent={logs}", "--stages", STAGES, "--set", "31:plants=1", "--set", "20:format=svg"]
    trajlab(*arguments, "--out", tmp_path / "grown")

    for attempt in (1, 2):  # A task that is tried twice changes what stage 57 knows of all runs.
        write(logs / f"more{attempt}.json", chat("new", bash(f"cat {attempt}.py", "text"), bash("ls")))
    worked_on = []
    apply = store._apply

    def noting_runs(item, *shared):
        worked_on.extend(entry.source.rpartition("/")[2] for entry in item[0])
        return apply(item, *shared)

    monkeypatch.setattr(store, "_apply", noting_runs)
    trajlab(*arguments, "--out", tmp_path / "grown")
    assert worked_on == ["more1.json", "more2.json"] * 8

    trajlab(*arguments, "--out", tmp_path / "clean")
    assert results_in(tmp_path / "grown") == results_in(tmp_path / "clean")
