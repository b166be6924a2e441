"""Independent stages run at the same time, and are reported as if they had run one after another."""

import os
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest

from benchmarks.yardstick import WITH_BYTECODE_CACHE
from tests.edited_checkout import copy_checkout, run_in
from tests.helpers import write, write_runs

STAGE = '''"""A stage of this test."""
import os, time
from pathlib import Path
from data.store import INDEX
from trajlab.errors import UserError
from trajlab.parallel import parallel_map
from trajlab.stage import Stage

def wait_for(file):
    for _ in range(1200):
        if Path(file).exists():
            return
        time.sleep(0.05)
    raise UserError(file + " never came")

def square(number):
    return number * number, os.getpid()

def run(job):
    {body}
    job.write_table("t{number}.csv", [dict(a=1)])
    job.finding("Finding {number}.")

STAGE = Stage(__file__, run, reads={reads}, writes=["t{number}.csv"])
'''


@pytest.fixture(scope="module")
def loaded_checkout(tmp_path_factory):
    checkout = copy_checkout(tmp_path_factory.mktemp("side"))
    run_in(checkout, write_runs(checkout / "in", "ab"), "--stages=01")
    return checkout


@pytest.fixture
def checkout(loaded_checkout):
    yield loaded_checkout
    for pattern in ("experiments/6*.py", "results/manifests/6*", "results/files/t6*", "started"):
        for file in loaded_checkout.glob(pattern):
            file.unlink()


def add_stage(checkout, number, body="pass", after=None):
    reads = f'{{"{after}_mine": ["t{after}.csv"]}}' if after else '{"01_load": [INDEX]}'
    write(checkout / f"experiments/{number}_mine.py", STAGE.format(number=number, body=body, reads=reads).encode())


def run_both(checkout, exit_code=0):
    return run_in(checkout, "--stages=60-69", "--workers=2", exit_code=exit_code)


def test_a_later_stage_can_end_first_and_is_still_reported_in_order(checkout):
    add_stage(checkout, 60, 'wait_for("results/manifests/62_mine.json")')
    add_stage(checkout, 61, 'job.input("t60.csv")', after=60)
    add_stage(checkout, 62)
    printed = run_both(checkout).stdout
    assert re.findall(r"(\d\d)_mine +done", printed) == ["60", "61", "62"]
    assert re.findall(r"Finding (\d\d)", printed) == ["60", "61", "62"]
    assert run_both(checkout).stdout.count("up to date") == 3


def test_the_first_error_in_order_is_the_one_that_is_shown(checkout):
    add_stage(checkout, 60)
    add_stage(checkout, 61, 'wait_for("started"); time.sleep(0.3); raise UserError("the first fault")')
    add_stage(checkout, 62, 'Path("started").touch(); raise UserError("the second fault")')
    add_stage(checkout, 63, after=61)
    done = run_both(checkout, exit_code=2)
    assert "60_mine" in done.stdout
    (line,) = done.stderr.splitlines()
    assert "the first fault" in line
    assert [file.name for file in checkout.glob("results/manifests/6*")] == ["60_mine.json"]


def test_a_worker_without_a_stage_helps_with_the_map_of_another(checkout):
    mapped = 'print(list(parallel_map(square, range(200), workers=2, label="")), file=open("started", "w"))'
    add_stage(checkout, 60, mapped)
    add_stage(checkout, 61, after=60)
    run_both(checkout)
    results = re.findall(r"\((\d+), (\d+)\)", (checkout / "started").read_text())
    assert [int(square) for square, _ in results] == [number * number for number in range(200)]
    assert len({process for _, process in results}) == 2


def test_a_bug_shows_its_line_and_a_dead_worker_is_one_message(checkout):
    add_stage(checkout, 60, "1 / 0")
    add_stage(checkout, 61)
    assert re.search(r'60_mine.py", line \d+, in run\n +1 / 0', run_both(checkout, exit_code=1).stderr)
    add_stage(checkout, 60, "os._exit(9)")
    (line,) = run_both(checkout, exit_code=2).stderr.splitlines()
    assert "a worker died" in line


def test_ctrl_c_ends_the_stages_at_work(checkout):
    add_stage(checkout, 60, 'Path("started").touch(); wait_for("nothing")')
    add_stage(checkout, 61, 'wait_for("nothing")')
    process = psutil.Popen(
        [sys.executable, "-m", "trajlab", "--stages=60-69", "--workers=2"],
        cwd=checkout,
        env=WITH_BYTECODE_CACHE | {"PYTHONPATH": str(checkout)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while not (checkout / "started").exists() and process.poll() is None:
        time.sleep(0.05)
    os.kill(process.pid, signal.SIGINT)
    # The pipe stays open for as long as any worker lives.
    _, errors = process.communicate(timeout=30)
    assert process.returncode == 130
    assert b"Traceback" not in errors
    assert not list(checkout.glob("results/manifests/6*"))
