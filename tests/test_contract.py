"""The rules that hold for every stage."""

import ast
import math
import sys
from dataclasses import replace
from importlib import import_module

import pytest

from tests.helpers import CHECKOUT, refusal, table, trajlab, write, write_runs
from trajlab.folder import locked
from trajlab.roots import FOLDERS, module_name, stage_files
from trajlab.tables import read_table, write_table

STAGES = [import_module(module_name(file)).STAGE for file in stage_files()]
LAYERS = ("trajlab", *FOLDERS)


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "import_module" and file.name != "roots.py":
            yield str(getattr(node.args[0], "value", ""))  # roots.py only starts scripts, as the runner does


def test_imports_point_one_way_and_never_to_a_stage():
    for rank, layer in enumerate(LAYERS):
        for file in (CHECKOUT / layer).rglob("*.py"):
            for name in imports_of(file):
                assert name.split(".")[0] not in LAYERS[rank + 1 :], f"{file} imports {name}"
                assert not name.rpartition(".")[2][:1].isdigit(), f"{file} imports the stage {name}"


def test_each_file_has_one_writer_and_is_read_only_by_later_stages():
    writers = {name: stage.name for stage in STAGES for name in stage.writes}
    assert len(writers) == sum(len(stage.writes) for stage in STAGES)
    for stage in STAGES:
        for earlier, names in stage.reads.items():
            assert earlier < stage.name
            assert {writers[name] for name in names} == {earlier}


def test_no_module_beside_a_script_shadows_a_library():
    from importlib.metadata import packages_distributions

    beside = {path.stem for folder in FOLDERS for path in (CHECKOUT / folder).iterdir()} - {"__pycache__", "__init__"}
    assert not beside & {*sys.stdlib_module_names, *packages_distributions(), *LAYERS}


def test_a_stage_cannot_touch_what_it_did_not_declare(tmp_path):
    for touch in (lambda job: job.read_table("runs.csv"), lambda job: job.write_table("x.csv", [])):
        stage = replace(STAGES[0], run=touch)
        with pytest.raises(LookupError, match="add it to"):
            stage.execute(stage.parser().parse_args(["--out", str(tmp_path)]))


@pytest.fixture
def out(tmp_path):
    trajlab(write_runs(tmp_path / "in", "ab"), "--out", tmp_path / "out", "--stages", "01,03")
    return tmp_path / "out"


def test_a_missing_stale_or_changed_input_names_the_stage_to_run(out, tmp_path, capsys):
    assert f"run stage 04 first (`python model/04_fingerprints.py --out {out}`)" in refusal(
        capsys, "--out", out, "--stages", "05"
    )
    write_runs(tmp_path / "in", "c")
    trajlab("--out", out, "--stages", "01")
    assert "out of date: run stage 03" in refusal(capsys, "--out", out, "--stages", "12")
    trajlab("--out", out, "--stages", "03")
    assert len(table(out, "features")) == 3
    (out / "files/features.csv").write_text("run_id\n")
    assert "was changed: run stage 03" in refusal(capsys, "--out", out, "--stages", "12")


def test_a_stage_that_crashes_leaves_the_last_results(out):
    def crash(job):
        job.write_table("features.csv", [{"half": 1}])
        raise RuntimeError("a bug")

    stage = replace(import_module("data.03_features").STAGE, run=crash)
    with pytest.raises(RuntimeError):
        stage.execute(stage.parser().parse_args(["--out", str(out)]))
    trajlab("--out", out, "--stages", "12")
    assert len(table(out, "features")) == 2


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (["no/such/folder"], "does not exist"),
        (["--stages", "77"], "names no stage"),
        (["--stages", "x"], "like 01,03-05"),
        (["--set", "folds"], "like 04:folds=stratified"),
        (["--set", "04:folds=odd"], "invalid choice"),
        (["--stages", "03", "--set", "04:folds=stratified"], "not among the stages"),
        (["--workers", "0"], "1 or more"),
        ([".", "--demo"], "leave one of them out"),
        ([".", "--stages", "03"], "add 01"),
        (["--tools", "nothing.toml"], "cannot read the tools file"),
        (["--bogus"], "unrecognized arguments"),
    ],
)
def test_a_mistake_is_one_line_with_the_cure(out, capsys, arguments, cure):
    assert cure in refusal(capsys, "--out", out, *arguments)


def test_an_unusable_output_folder_is_one_line(out, tmp_path, capsys):
    assert "cannot write to" in refusal(capsys, "--out", write(tmp_path / "file", b"x"))
    with locked(out):
        assert "another trajlab is writing" in refusal(capsys, "--out", out)


def test_recorded_inputs_are_used_again_and_the_demo_only_on_request(out):
    trajlab("--out", out, "--stages", "01")
    assert set(table(out, "runs")["agent_system"]) == {"in"}
    trajlab("--out", out, "--stages", "01", "--demo")
    assert "steady" in set(table(out, "runs")["agent_system"])


def test_tables_keep_text_as_text(tmp_path):
    texts = ["0", "NA", "", "=cmd|x", "+1", "-1", "@a", "'quoted", "\tx", 'a,\r\n"b"', "nul\0", "1e5"]
    write_table(
        tmp_path / "t.csv", [{"instance_id": text, "value": -0.1 if text else None, "id": "007"} for text in texts]
    )
    read = read_table(tmp_path / "t.csv", text=["id"])
    assert (list(read["instance_id"]), set(read["id"])) == (texts, {"007"})
    assert (read["value"][0], math.isnan(read["value"][2])) == (-0.1, True)
    assert "\n'=cmd|x,-0.1" in (tmp_path / "t.csv").read_text()
