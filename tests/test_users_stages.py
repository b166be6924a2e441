"""A stage that a user adds, copies or gets wrong either works, or stops with a line that names the cause."""

import json
import shutil

import pytest

from tests.edited_checkout import copy_checkout, run_in
from tests.helpers import log, trajlab, write, write_runs
from trajlab import manifest
from trajlab.marks import Mark, all_marks
from trajlab.stage import Stage

DETECTOR = '''"""What did I see?"""
from data.ingest import Summary  # an old path
from data.store import INDEX, Store
from trajlab.marks import Mark
from trajlab.stage import Stage

def run(job):
    first = min(Store(job.input(INDEX)).listed)
    job.write_marks([Mark(first, None, "whole", "<b>all of it"), Mark(first, 999, "far", "past the end"),
                     Mark("no-such-run", 0, "stray", "lost")])

STAGE = Stage(__file__, run, reads={"01_load": [INDEX]}, marks=True)
'''


@pytest.fixture(scope="module")
def loaded_checkout(tmp_path_factory):
    checkout = copy_checkout(tmp_path_factory.mktemp("stages"))
    run_in(checkout, write_runs(checkout / "in", "ab"), "--stages=01,52")
    return checkout


@pytest.fixture
def checkout(loaded_checkout):
    yield loaded_checkout
    for file in loaded_checkout.glob("experiments/6*.py"):
        file.unlink()


def refusal(checkout, *arguments, script=None):
    (line,) = run_in(checkout, *arguments, script=script, exit_code=2).stderr.splitlines()
    return line


def test_a_plain_script_is_not_run(checkout):
    write(checkout / "experiments/60_mine.py", b"open('it_ran', 'w')\nraise SystemExit(3)\n")
    printed = run_in(checkout, "--stages=55-99").stdout
    assert "experiments/60_mine.py declares no STAGE" in printed
    assert "90_report" in printed
    assert "experiments/60_mine.py declares no STAGE" in refusal(checkout, "--stages=60")
    assert not (checkout / "it_ran").exists()


def test_a_copied_stage_cannot_overwrite_the_original(checkout):
    copy = shutil.copy(checkout / "experiments/52_integrity.py", checkout / "experiments/62_copy.py")
    original = (checkout / "results/files/integrity.csv").stat().st_ino
    clash = "experiments/52_integrity.py and experiments/62_copy.py both write files/integrity.csv"
    assert clash in refusal(checkout)
    assert clash in refusal(checkout, "--stages=62")
    assert clash in refusal(checkout, script="experiments/62_copy.py")
    assert (checkout / "results/files/integrity.csv").stat().st_ino == original
    copy.write_text(copy.read_text().replace('"integrity.csv', '"mine.csv').replace('"integrity_succ', '"my_succ'))
    run_in(checkout, "--stages=52,62")
    assert (checkout / "results/files/mine.csv").is_file()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def run(job):", "def run(job)", "experiments/60_mine.py, line 7 (SyntaxError"),
        ("import Mark", "import Marc", "experiments/60_mine.py, line 4 (ImportError"),
        ("[INDEX]", '("runs.csv")', 'line 12 (TypeError: a STAGE lists its files: write ["runs.csv"]'),
        ("[INDEX]", '["features.csv"]', "reads features.csv from 01_load, which writes no such file"),
        ("STAGE = Stage", "STAGE = 'dev'\nStage", "must be a `trajlab.stage.Stage`"),
        ("first, 999", "first, 'three'", "made a mark whose step is 'three'"),
    ],
)
def test_a_mistake_in_a_stage_is_one_line(checkout, old, new, cause):
    write(checkout / "experiments/60_mine.py", DETECTOR.replace(old, new).encode())
    assert cause in refusal(checkout, "--stages=01,60")


def test_the_report_follows_a_detector_from_its_first_run_to_its_removal(checkout):
    def report(stages):
        printed = run_in(checkout, f"--stages={stages}").stdout
        return printed, (checkout / "results/report.html").read_text()

    file = write(checkout / "experiments/60_mine.py", DETECTOR.encode())
    _, page = report("01,60,90")
    assert "&lt;b&gt;all of it" in page
    assert "past the end" in page
    assert "1 mark whose run_id is no loaded run&#39;s, such as no-such-run" in page
    assert report("01,60,90")[0].count("up to date") == 3

    with (checkout / "data/loading/shard_cache.py").open("a") as moved_module:
        moved_module.write("\n")
    assert "up to date" not in report("60")[0]

    file.write_text(DETECTOR.replace("past the end", "reworded"))
    assert "reworded" in report("60,90")[1]

    write_runs(checkout / "in", "c")
    _, page = report("01,90")
    assert "reworded" not in page
    assert "run stage 60" in page
    marks, problems = all_marks(checkout / "results")
    assert not marks
    assert any("60_mine.csv is out of date" in problem for problem in problems)

    assert "reworded" in report("60,90")[1]
    file.unlink()
    # A script moves nothing, but does not show the deleted stage's marks either.
    run_in(checkout, script="figures/90_report.py")
    assert "its script has been deleted" in (checkout / "results/report.html").read_text()
    printed, page = report("90")
    assert "experiments/60_mine.py has been deleted or renamed" in printed
    assert "60_mine" not in page
    assert "reworded" in (checkout / "results/deleted_stages/60_mine/marks/60_mine.csv").read_text()


def test_marks_are_read_back_as_they_were_made(tmp_path):
    made = [Mark("007", None, "1", "=cmd", None, ""), Mark("NA", 0, "k", "two\nlines", 0.5, "42")]
    stage = Stage(str(write(tmp_path / "60_mine.py", b"")), lambda job: job.write_marks(made), marks=True)
    stage.execute(stage.parser().parse_args([f"--out={tmp_path}"]))
    marks, problems = all_marks(tmp_path)
    assert not problems
    assert [(mark.run_id, mark.step, mark.kind, mark.text, mark.score, mark.quote, mark.source) for mark in marks] == [
        ("007", None, "1", "=cmd", None, "", "60_mine"),
        ("NA", 0, "k", "two\nlines", 0.5, "42", "60_mine"),
    ]


def test_a_lack_of_data_is_said_once_with_the_stage_where_it_began(tmp_path, capsys):
    out = tmp_path / "out"
    trajlab(write_runs(tmp_path / "in", "ab"), "--out", out, "--stages", "01-06")
    assert "Not done in 04, 05, 06: not enough data" in capsys.readouterr().out
    assert log(out, "06").count("(from stage 04)") == 1

    # A manifest of version 1 has only the sentence.
    file = out / "manifests/05_bcm.json"
    fields = json.loads(file.read_text())
    cause = fields.pop("lacking_cause")
    del fields["lacking_origin"], fields["title"]
    write(file, fields | {"format_version": 1})
    upgraded = manifest.load(out, "05_bcm")
    assert (upgraded.lacking_cause, upgraded.lacking_origin) == (cause, "04")
    assert "(from stage" not in cause
