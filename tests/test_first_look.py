"""What --quick does after more runs have arrived: it works on those alone, and shows nothing stale."""

import re

from data import store
from data.demo.corpus import corpus_files
from tests.helpers import results_of, table, trajlab, write

SYSTEMS = ("looping", "erratic", "unlucky")  # Between them they have shortcuts, obstacles and shared tasks.
STALE = "its results are out of date: run stage 51 and those after it again"


def all_results(out):
    more = [*out.glob("figures/*"), *out.glob("marks/*")]
    return results_of(out) | {file.relative_to(out).as_posix(): file.read_bytes() for file in more}


def note_work(patch):
    """Return a dict that fills with the ids of the runs that each map works on, by the map's label."""
    worked_on = {}
    parallel_map = store.parallel_map

    def noting_map(function, items, *shared, label, **options):
        worked_on.setdefault(label, set()).update(entry.run_id for batch, _ in items for entry in batch)
        return parallel_map(function, items, *shared, label=label, **options)

    patch.setattr(store, "parallel_map", noting_map)
    return worked_on


def test_after_new_runs_only_they_are_worked_on_and_the_results_are_a_clean_runs(tmp_path, monkeypatch):
    out = tmp_path / "out"
    paths = [tmp_path / system for system in SYSTEMS]
    files = {name: log for name, log in corpus_files() if name.startswith(SYSTEMS) and not re.search("-1[3-7]", name)}
    late = [name for name in files if name.startswith("looping/trajs/")][-5:]
    for name in files.keys() - set(late):
        write(tmp_path / name, files[name])
    trajlab(*paths, "--quick", "--stages", "51", "--out", out)
    earlier_ids = set(table(out, "runs")["run_id"])
    assert '<section id="failures">' in (out / "report.html").read_text()

    for name in late:
        write(tmp_path / name, files[name])
    with monkeypatch.context() as patch:
        worked_on = note_work(patch)
        trajlab(*paths, "--quick", "--out", out)

    runs = table(out, "runs")
    new_runs = runs[~runs["run_id"].isin(earlier_ids)]
    assert len(new_runs) == 5
    for label in ("inspecting", "integrity", "settings", "obstacles", "secrets"):
        assert worked_on[label] == set(new_runs["run_id"]), label
    # A new winner is a reference for the other runs of its task.
    of_their_tasks = set(runs["run_id"][runs["task_key"].isin(new_runs["task_key"])])
    assert set(new_runs["run_id"]) <= worked_on["diagnosis"] | worked_on["passing runs"] <= of_their_tasks

    report = (out / "report.html").read_text()
    left_out = report.partition('<section id="absent">')[2].partition("</section>")[0]
    assert "without <code>--quick</code>" in left_out
    assert "What did the grader see?" in left_out
    assert STALE in left_out
    assert set(re.findall(r'href="#([\w-]+)"', report)) <= set(re.findall(r'id="([\w-]+)"', report))

    # Stage 51's old files are still there. Only the reason for its absence may tell that it ever ran.
    trajlab(*paths, "--quick", "--out", tmp_path / "clean")
    assert len(table(out, "integrity")) and len(table(out, "obstacles"))
    results = all_results(out)
    for name, content in all_results(tmp_path / "clean").items():
        assert results[name].replace(STALE.encode(), b"it has not been run") == content, name
