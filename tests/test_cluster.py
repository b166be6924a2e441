"""With a real Dask scheduler and two workers, on loopback."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests.helpers import CHECKOUT, refusal, results_of, table, trajlab, wait_until, write, write_runs

STAGES = "01,03,13,20,21,30,32,52"
# The first worker to see a run of z kills itself. Any other process reads it as usual.
FATAL = b"""import os, pathlib
def parse(path):
    mark = pathlib.Path(os.environ.get("DIES_ONCE", "/"))
    if path.name.startswith("z") and not mark.exists():
        mark.write_text(str(os.getpid()))
        os.kill(os.getpid(), 9)
"""
WITH_HELPER = b"""import helper
def parse(path):
    return {"model": helper.MODEL, "messages": [{"role": role, "content": "hi"} for role in ("user", "assistant")]}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    from distributed import Client

    folder = tmp_path_factory.mktemp("cluster")
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0", "--scheduler-file=address.json"]
    options = {"cwd": folder, "env": os.environ | {"DIES_ONCE": str(folder / "died")}, "stderr": subprocess.DEVNULL}
    commands = [["scheduler", "--port=0"], *[["worker", "--no-nanny", "--nthreads=2"]] * 2]
    processes = [subprocess.Popen([sys.executable, "-m", "dask", *command, *local], **options) for command in commands]
    try:
        wait_until(lambda: (folder / "address.json").exists() and (folder / "address.json").stat().st_size)
        address = json.loads((folder / "address.json").read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, folder / "died", processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_the_same_results_as_a_local_run_though_a_worker_is_killed(cluster, tmp_path, monkeypatch):
    address, died, workers = cluster
    monkeypatch.chdir(tmp_path)  # the workers are elsewhere, and the paths relative
    write_runs(tmp_path / "in", [*"abcdefghijkl", "z"])
    write(tmp_path / "fatal.py", FATAL)
    common = "in", "--parser", "fatal.py", "--stages", STAGES
    trajlab(*common, "--out", "local")
    trajlab(*common, "--out", "remote", "--scheduler", address)
    assert [worker.pid for worker in workers if worker.poll() is not None] == [int(died.read_text())]
    assert results_of(tmp_path / "remote") == results_of(tmp_path / "local")
    script = [sys.executable, CHECKOUT / "experiments/52_integrity.py", "--out=remote", "--scheduler", address]
    assert subprocess.check_output(script) == (tmp_path / "local/52_integrity.txt").read_bytes()


def test_workers_see_an_edit_beside_the_parser(cluster, tmp_path):
    write(tmp_path / "in/a.mine", b"hello")
    for folder, model in (("one", "old"), ("one", "newer"), ("two", "another")):
        write(tmp_path / folder / "helper.py", f"MODEL = {model!r}".encode())
        parser = write(tmp_path / folder / "reader.py", WITH_HELPER)
        trajlab(
            tmp_path / "in", "--parser", parser, "--out", tmp_path / "out", "--stages=01", "--scheduler", cluster[0]
        )
        assert list(table(tmp_path / "out", "runs")["model"]) == [model]


def test_workers_with_another_trajlab_are_refused(cluster, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("trajlab.cluster._package_digest", lambda: "edited")
    runs = write_runs(tmp_path / "in", "a")
    assert "restart it" in refusal(capsys, runs, "--out", tmp_path / "out", "--stages=01", "--scheduler", cluster[0])


def test_an_unreachable_scheduler_is_one_line(tmp_path, capsys):
    with socket.socket() as silent:  # bound, so that no other program has the port, but not listening
        silent.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{silent.getsockname()[1]}"
        causes = {
            f"tcp://{place}": "no Dask scheduler answers",
            f"tls://{place}": "needs certificates",
            f"nonsense://{place}": "is no address",
            "tcp://127.0.0.1:abc": "is no address",
        }
        for address, cause in causes.items():
            assert cause in refusal(capsys, "--out", tmp_path, "--scheduler", address)
