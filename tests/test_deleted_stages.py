"""The results of a stage whose script is gone cannot pass for current ones, and none of them is lost."""

import json
import os
import shutil

import pytest

from tests.helpers import trajlab, write, write_runs
from trajlab import manifest
from trajlab.deleted import set_aside_deleted_stages
from trajlab.errors import UserError
from trajlab.stage import Stage


def write_two_tables(job):
    job.write_table("kept.csv", [{"a": 1}])
    job.write_table("edited.csv", [{"a": 2}])
    job.finding("There are two tables.")


def run_a_stage(script, out):
    stage = Stage(str(write(script, b"")), write_two_tables, writes=["kept.csv", "edited.csv"])
    stage.execute(stage.parser().parse_args([f"--out={out}"]))
    return script


def test_its_files_move_aside_but_for_one_that_the_user_has_changed(tmp_path):
    out = tmp_path / "out"
    script = run_a_stage(tmp_path / "60_mine.py", out)
    assert set_aside_deleted_stages(out) == []
    table = (out / "files/kept.csv").read_bytes()
    write(out / "files/edited.csv", b"my notes")
    script.unlink()
    with pytest.raises(UserError, match="deleted or renamed"):
        manifest.vouch_for(out, "60_mine", "files/kept.csv")

    (note,) = set_aside_deleted_stages(out)
    assert "deleted_stages/60_mine" in note
    assert (out / "deleted_stages/60_mine/files/kept.csv").read_bytes() == table
    assert os.listdir(out / "files") == ["edited.csv"]
    assert not (out / "60_mine.txt").exists()
    assert set_aside_deleted_stages(out) == []

    run_a_stage(script, out).unlink()
    set_aside_deleted_stages(out)
    assert sorted(os.listdir(out / "deleted_stages")) == ["60_mine", "60_mine-2"]


def test_a_manifest_that_does_not_name_its_script_gets_a_note_and_stays(tmp_path):
    run_a_stage(tmp_path / "60_mine.py", tmp_path / "out").unlink()
    file = tmp_path / "out/manifests/60_mine.json"
    older = json.loads(file.read_text())
    del older["script"]
    write(file, older)
    (note,) = set_aside_deleted_stages(tmp_path / "out")
    assert "60_mine is not among the stages" in note
    assert (tmp_path / "out/files/kept.csv").is_file()


def test_results_from_another_machine_still_open(tmp_path):
    script = run_a_stage(tmp_path / "theirs/60_mine.py", tmp_path / "out")
    shutil.rmtree(script.parent)
    (note,) = set_aside_deleted_stages(tmp_path / "out")
    assert "60_mine is not among the stages" in note
    assert manifest.vouch_for(tmp_path / "out", "60_mine", "files/kept.csv").outputs


def test_a_manifest_is_synced_and_then_its_folder(tmp_path, monkeypatch):
    file = tmp_path / "out/manifests/60_mine.json"
    synced = []
    monkeypatch.setattr(os, "fsync", lambda handle: synced.append(os.fstat(handle).st_ino))
    run_a_stage(tmp_path / "60_mine.py", tmp_path / "out")
    assert synced[-2:] == [file.stat().st_ino, file.parent.stat().st_ino]


def test_a_report_from_before_the_deletion_is_out_of_date(tmp_path, capsys):
    def printed(*arguments):
        trajlab(*arguments, "--out", tmp_path / "out")
        return capsys.readouterr().out

    printed(write_runs(tmp_path / "in", "ab"), "--stages=01")
    script = run_a_stage(tmp_path / "60_mine.py", tmp_path / "out")
    printed("--stages=90")
    script.unlink()
    assert "report.html is out of date" in printed("--stages=01")
    assert "out of date" not in printed("--stages=90")
    assert "out of date" not in printed("--stages=01")
