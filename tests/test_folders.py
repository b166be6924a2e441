"""Backups among the inputs, runs in an output folder, and results that a rerun removes or leaves out of date."""

import shutil
from pathlib import Path

import pytest

from data.loading.discovery import discover
from tests.helpers import CHECKOUT, load, table, trajlab, write, write_runs

CASES = CHECKOUT / "tests/cases/folders"


def names_of(listing):
    return [file.name for source in listing.sources for file in source.files]


def test_backups_are_not_runs(tmp_path):
    assert len(load(tmp_path, CASES / "backups")) == 2
    assert len(table(tmp_path / "out", "skipped")) == 0
    assert table(tmp_path / "out", "sources")["role"].value_counts().to_dict() == {"runs": 2, "side file": 3}


def test_backups_of_each_kind_in_a_folder_and_an_archive(tmp_path):
    backups = ["a.json.~2~", "#a.json#", "a.json.orig", "a.json.BAK", "a.json.bak-20250131", ".a.json.47.part"]
    logs = ["a.json", "a.old.json", "b.part.1.jsonl", "tmp"]
    for name in (*backups, *logs, "alone.json.bak"):
        write(tmp_path / "in" / name, b"{}")
    for path in (tmp_path / "in", Path(shutil.make_archive(tmp_path / "in", "zip", tmp_path / "in"))):
        listing = discover(path, tmp_path / "out")
        assert names_of(listing) == logs
        assert set(listing.side_folders) == {path / name for name in backups}
        assert [skip.source for skip in listing.skipped] == [str(path / "alone.json.bak")]
    assert names_of(discover(tmp_path / "in/a.json.orig", tmp_path / "out")) == ["a.json.orig"]


@pytest.mark.parametrize("name", ["predictions", "files", "store", "graphs", "manifests"])
def test_runs_in_a_folder_with_an_outputs_name_are_read(tmp_path, name):
    project = shutil.copytree(CASES / "hidden-by-out", tmp_path / "project")
    (project / "predictions").rename(project / name)
    trajlab(project / "other", "--out", project, "--stages", "01,13,20,30")
    assert len(load(tmp_path, project)) == 4
    assert len(table(tmp_path / "out", "skipped")) == 0
    write_runs(project / name, ["added"])
    assert len(load(tmp_path, project)) == 5


def test_results_with_a_damaged_manifest_are_not_read_as_runs(tmp_path):
    folder = write_runs(tmp_path / "in", "a")
    trajlab(folder, "--out", folder / "results", "--stages", "01,13")
    write(folder / "results/manifests/13_context.json", b"{")
    assert names_of(discover(folder, tmp_path / "out")) == ["a.traj.json"]


def test_a_rerun_names_what_it_removes(tmp_path, capsys):
    def printed(path, *settings):
        trajlab(path, "--out", tmp_path, "--stages", "01,20,30,32", *settings)
        return capsys.readouterr().out

    assert "removed" not in printed(CASES / "plain", "--set", "32:prune")
    without_option = printed(CASES / "plain")
    assert "stage 32 removed files/pruned.jsonl" in without_option
    assert "had the option `prune`" in without_option
    assert "stage 20 removed graphs/" in printed(CASES / "plain/task-0.json")


def test_a_report_that_is_out_of_date_is_named(tmp_path, capsys):
    def printed(*arguments):
        trajlab(*arguments, "--out", tmp_path)
        return capsys.readouterr().out

    assert "out of date" not in printed(CASES / "plain", "--stages", "01,02,90")
    assert "out of date" not in printed("--stages", "01", "--force")
    assert "report.html is out of date" in printed("--stages", "52")  # The report says that this stage has not run.
    after_new_input = printed(CASES / "plain/task-0.json", "--stages", "01")
    assert "report.html is out of date" in after_new_input
    assert "--stages 02,52,90`" in after_new_input
    assert "out of date" not in printed("--stages", "02,52,90")


def test_the_notes_command_also_renews_a_stage_that_did_without_a_stale_table(tmp_path, capsys, monkeypatch):
    def printed(*arguments):
        trajlab(*arguments, "--out", tmp_path / "out")
        return capsys.readouterr().out

    monkeypatch.setenv("TRAJLAB_COMMAND", "./run.sh")
    printed(write_runs(tmp_path / "in", "ab"), "--stages", "01,55")
    write_runs(tmp_path / "in", "c")
    assert f"`./run.sh --out {tmp_path / 'out'} --stages 55,56,90`" in printed("--stages", "01,56,90")
    assert "--stages 56,90`" in printed("--stages", "55")
    assert "out of date" not in printed("--stages", "56,90")
