"""A machine without OpenMP is told what to install, before any work starts."""

import subprocess
import sys
from pathlib import Path

import pytest

from model import openmp
from tests.helpers import CHECKOUT, write, write_runs
from trajlab.errors import UserError


def python(*arguments, prefix=()):
    command = [*prefix, sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)


@pytest.fixture
def without_libgomp(bubblewrap):
    """The start of a command that sees an empty file in place of the libgomp that LightGBM loads."""
    library = Path(openmp.find_spec("lightgbm").origin).parent / "lib/lib_lightgbm.so"
    linked = subprocess.check_output(["ldd", library], text=True).split()
    (libgomp,) = [Path(word).resolve() for word in linked if word.startswith("/") and "libgomp" in word]
    return ["bwrap", "--bind", "/", "/", "--dev", "/dev", "--ro-bind", "/dev/null", libgomp]


@pytest.mark.parametrize("command", ["-m trajlab --demo", "model/04_fingerprints.py", "model/50_extended.py"])
def test_without_libgomp_one_line_comes_before_any_work(command, without_libgomp, tmp_path):
    ended = python(*command.split(), "--out", tmp_path / "out", prefix=without_libgomp)
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 2
    assert "needs the OpenMP library" in line and "libgomp" in line
    assert not (tmp_path / "out").exists()


def test_stages_without_lightgbm_run_without_libgomp(without_libgomp, tmp_path):
    write_runs(tmp_path / "runs", ["demo__abacus-1"])
    options = ["--out", tmp_path / "out", "--stages", "01", "--workers", 1]
    ended = python("-m", "trajlab", tmp_path / "runs", *options, prefix=without_libgomp)
    assert ended.returncode == 0, ended.stderr


def test_the_check_of_a_sound_machine_imports_no_large_library():
    script = "import sys; from model.openmp import check_lightgbm; check_lightgbm(); print(*sys.modules)"
    imported = set(python("-c", script).stdout.split())
    assert "model.openmp" in imported
    assert not imported & {"lightgbm", "numpy"}


@pytest.mark.parametrize(
    ("platform", "manager", "cause", "advice"),
    [
        (
            "darwin",
            None,
            "dlopen(lib_lightgbm.dylib):\n Library not loaded: @rpath/libomp.dylib",
            "brew install libomp",
        ),
        ("linux", "apt-get", "libgomp.so.1: cannot open shared object file", "apt-get install libgomp1"),
        ("linux", "apk", "Error loading shared library libgomp.so.1", "apk add libgomp"),
        ("linux", None, "libgomp.so.1: cannot open shared object file", "your system's libgomp package"),
        ("linux", None, "lib_lightgbm.so:\n file too short", r"\(lib_lightgbm.so: file too short\): install it again"),
    ],
)
def test_the_advice_suits_the_system_and_the_cause(platform, manager, cause, advice, tmp_path, monkeypatch):
    write(tmp_path / "lightgbm/__init__.py", f"raise OSError({cause!r})".encode())
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    monkeypatch.setattr(openmp.shutil, "which", lambda name: name == manager)
    monkeypatch.setattr(sys, "platform", platform)
    openmp.check_lightgbm.cache_clear()
    with pytest.raises(UserError, match=advice):
        openmp.check_lightgbm()
