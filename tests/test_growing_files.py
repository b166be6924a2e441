"""A JSONL file of runs is parsed and stored line by line, with the results that parsing it whole gives."""

import codecs
import gzip
import json
import shutil
from itertools import count

import pytest

from data.actions.tool_rules import load_rules
from data.demo import formats
from data.files import jsonl_lines, limits
from data.files.shards import read_rows
from data.loading import one_reader, summaries
from data.loading.all_inputs import load, store_of
from data.loading.bundles import Source
from data.loading.inputs import given_inputs
from data.loading.shard_cache import ingest
from data.store import Store
from tests.helpers import episode, results_of, table, trajlab, write, write_runs

PARSER = b"""
import json

def parse(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
"""


def line(value):
    return json.dumps(value).encode() + b"\n"


def run_line(name):
    """A run that states no task, so that its id depends on its line's number."""
    call = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": json.dumps({"command": "ls"})}}
    messages = [
        {"role": "user", "content": f"Find {name}."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": f"{name}.py"},
    ]
    return line({"messages": messages})


def runs(names):
    return b"".join(run_line(name) for name in names)


@pytest.fixture
def parsed(monkeypatch):
    """The line of each run that is parsed in this process."""
    numbers = []
    complete = one_reader.complete

    def counting(transcript, name, entries, number, rules):
        numbers.append(number)
        return complete(transcript, name, entries, number, rules)

    monkeypatch.setattr(one_reader, "complete", counting)
    monkeypatch.setattr(summaries, "code_key", lambda rules, parser: "code")  # It is slow, and is tested elsewhere.
    return numbers


@pytest.fixture
def lines_parsed(tmp_path, monkeypatch, parsed):
    """Load the file with this content, check the results against parsing it whole, and return the lines parsed."""
    clean_folders = (tmp_path / f"clean-{number}" for number in count())

    def results(out, parser, force=False):
        loaded = load(given_inputs([str(tmp_path / "in")], [], [], parser, out), out, workers=1, force=force)
        rows = [run | {"stored_at": None} for run in loaded.runs]
        store = store_of(loaded.runs, out)
        stored = [(run, store.grading(run.run_id)) for run in store.runs()]
        side_files = [summary.side_files for summary in loaded.summaries]
        return rows, stored, loaded.skipped, json.dumps(loaded.reports), side_files

    def after(content=None, name="runs.jsonl", parser=None, force=False):
        if content is not None:
            write(tmp_path / "in" / name, content)
        with monkeypatch.context() as patch:
            patch.setattr(summaries, "lines_to_parse", lambda source, size: [])
            whole = results(next(clean_folders), parser)
        parsed.clear()
        assert results(tmp_path / "out", parser, force) == whole
        return list(parsed)

    return after


@pytest.mark.parametrize(
    "saved",
    [bytes, lambda text: codecs.BOM_UTF8 + text, lambda text: text.replace(b"\n", b"\r\n")],
    ids=["plain", "bom", "crlf"],
)
def test_a_grown_file_costs_only_its_new_lines(lines_parsed, saved):
    assert lines_parsed(saved(runs(range(40)))) == list(range(1, 41))
    assert lines_parsed() == []
    assert lines_parsed(saved(runs(range(43)))) == [41, 42, 43]
    assert lines_parsed(force=True) == list(range(1, 44))


def test_an_unchanged_file_is_not_opened(lines_parsed, monkeypatch):
    lines_parsed(runs("abc"))
    monkeypatch.setattr("data.loading.by_line.lines_of", None)
    assert lines_parsed() == []


def test_a_half_written_line_is_read_once_it_is_whole(lines_parsed):
    assert lines_parsed(runs("a")) == [None]  # A single line is a document.
    assert lines_parsed(runs("ab")[:-30]) == [1]
    assert lines_parsed(runs("ab")[:-1]) == [2]
    assert lines_parsed(runs("abc")) == [2, 3]


def test_an_edited_or_shortened_file_costs_the_lines_that_changed_or_moved(lines_parsed):
    names = list(range(48))
    lines_parsed(runs(names))
    names[20] = "a longer name"
    assert lines_parsed(runs(names)) == [21]
    assert lines_parsed(runs(names[:44])) == []
    assert lines_parsed(runs(names[:40] + names[41:44])) == [41, 42, 43]
    assert lines_parsed(runs("xy")) == [1, 2]


def test_bad_lines_keep_their_numbers_and_their_order(lines_parsed):
    without_steps = line({"messages": [{"role": "user", "content": "Hello."}]})
    several = line([json.loads(run_line("c")), {"what": 1}, json.loads(run_line("d"))])
    content = b"\n" + runs("a") + b"{broken\n\n" + without_steps + b'{"a": "\xff"}\n' + several + runs("aa")
    assert lines_parsed(content) == [2, 5, 7, 7, 8, 9]
    assert lines_parsed(content + line({"n_total_trials": 3}) + runs("e")) == [11]


@pytest.mark.parametrize(
    "other",
    [
        line({"instance_id": "runs-1", "resolved": True}),
        line({"instance_id": "runs-1", "model_patch": "diff"}),
        b"".join(map(line, formats.codex(episode()))),
    ],
    ids=["verdict", "patch", "session"],
)
def test_a_file_with_lines_that_are_no_runs_is_parsed_whole(lines_parsed, other):
    lines_parsed(runs("ab"))
    assert {1, 2} <= set(lines_parsed(runs("ab") + other))
    assert lines_parsed() == []
    assert {1, 2} <= set(lines_parsed(runs("ab") + other + runs("c")))


@pytest.mark.parametrize(
    "saved",
    [gzip.compress, lambda text: text.decode().encode("utf-16"), lambda text: b"Warning: no GPU\n" + text],
    ids=["gzip", "utf-16", "warning"],
)
def test_a_file_that_does_not_open_with_a_plain_run_is_parsed_whole(lines_parsed, saved):
    lines_parsed(saved(runs("ab")))
    assert len(lines_parsed(saved(runs("abc")))) == 3


def test_a_users_parser_gets_the_whole_file(lines_parsed, tmp_path):
    parser = str(write(tmp_path / "mine.py", PARSER))
    lines_parsed(runs("ab"), parser=parser)
    assert lines_parsed(runs("abc"), parser=parser) == [1, 2, 3]


def test_a_large_file_is_read_by_line_whatever_its_name(lines_parsed, monkeypatch):
    monkeypatch.setattr("data.loading.by_line._WORTH_A_LOOK", 100)
    lines_parsed(runs("ab"), "train.json")
    assert lines_parsed(runs("abc"), "train.json") == [3]


@pytest.mark.parametrize("beyond", [b"\n" * 11, run_line("x" * 1000)], ids=["blank", "long"])
def test_the_limits_hold(lines_parsed, monkeypatch, beyond):
    monkeypatch.setattr(limits, "MAX_BLANK_LINES", 10)
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 1000)
    assert lines_parsed(runs("ab") + beyond + runs("c")) == [1, 2]


def test_a_file_that_is_rewritten_while_it_is_read_leaves_no_wrong_line_behind(tmp_path, monkeypatch, lines_parsed):
    file = write(tmp_path / "in/runs.jsonl", runs("abc"))
    lines_to_parse = summaries.lines_to_parse

    def then_rewritten(source, size):
        lines = lines_to_parse(source, size)
        file.write_bytes(runs("axc"))
        return lines

    with monkeypatch.context() as patch:
        patch.setattr(summaries, "lines_to_parse", then_rewritten)
        loaded = load(given_inputs([str(file)], [], [], None, tmp_path), tmp_path / "out", workers=1)
    assert [run.steps[0].result for run in store_of(loaded.runs, tmp_path / "out").runs()] == ["a.py", "x.py", "c.py"]
    assert lines_parsed(runs("abc")) == [2]


def test_the_rest_of_a_line_that_is_being_written_is_no_new_line(tmp_path):
    file = write(tmp_path / "a.jsonl", b'{"a": 1}\n{"a"')
    lines = jsonl_lines.lines_of(file)
    assert [next(lines).size, next(lines).size] == [9, 4]
    file.write_bytes(b'{"a": 1}\n{"a": 2}\n')
    assert list(lines) == []


@pytest.mark.parametrize("pattern", ["*.parquet", "?" * 32 + ".json"])
def test_a_damaged_shard_costs_only_its_own_lines(lines_parsed, tmp_path, pattern):
    lines_parsed(runs(range(32)))
    next((tmp_path / "out/store/shards").glob(pattern)).write_bytes(b"[]")
    assert len(lines_parsed()) == 2


def test_several_workers_share_one_file(tmp_path, parsed):
    file = write(tmp_path / "runs.jsonl", runs(range(40)) + b"{broken\n")
    trajlab(file, "--stages", "01", "--out", tmp_path / "two", "--workers", 2)
    assert parsed == []
    trajlab(file, "--stages", "01", "--out", tmp_path / "one")
    assert results_of(tmp_path / "two") == results_of(tmp_path / "one")
    assert list(table(tmp_path / "two", "skipped")["line"]) == [41]

    write(file, runs(range(42)))
    parsed.clear()
    trajlab(file, "--stages", "01", "--out", tmp_path / "two", "--workers", 2)
    assert parsed == [41, 42]  # So little is not worth a worker's start.


def test_sources_share_a_shard_and_a_deleted_one_leaves_it(tmp_path, parsed):
    folder = write_runs(tmp_path / "in", [f"t{number:02}" for number in range(48)])
    shards = tmp_path / "out/store/shards"
    trajlab(folder, "--stages", "01", "--out", tmp_path / "out")
    assert len(list(shards.iterdir())) == 2 * 16
    before = list(Store.open(tmp_path / "out").runs())

    shutil.rmtree(folder / "t00")
    parsed.clear()
    trajlab(folder, "--stages", "01", "--out", tmp_path / "out")
    assert parsed == []
    assert list(Store.open(tmp_path / "out").runs()) == before[1:]
    assert len(list(shards.iterdir())) == 2 * 16
    assert not any(b"t00" in file.read_bytes() for file in shards.iterdir())


def test_one_source_is_ingested_under_its_own_key(tmp_path):
    arguments = (Source((write(tmp_path / "a.jsonl", runs("ab")),)), tmp_path / "shards", load_rules(), None, "code")
    first = ingest(*arguments)
    again = ingest(*arguments)
    assert (first.reused, again.reused, ingest(*arguments, force=True).reused) == (False, True, False)
    rows = read_rows(tmp_path / f"shards/{again.key}.parquet", [run["row"] for run in again.runs], ["run"])
    assert [row["run"]["instance_id"] for row in rows] == ["a-1", "a-2"]
