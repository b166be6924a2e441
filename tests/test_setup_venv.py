"""setup_venv.sh chooses an installer, installs once, and stamps only what succeeded."""

import shutil
import subprocess

import pytest

from tests.helpers import CHECKOUT

# It stands in for both Python and uv, since a real install takes minutes. It notes each call, fails the one that
# contains $FAILING, and leaves the files that setup_venv.sh looks for.
STAND_IN = """#!/bin/sh
call="${0##*/} $*"
venv=$CHECKOUT/.venv
case $call in
  "python3 -c "*) echo "$0"; exit ;;
  *"pip show torch") test -f "$venv/torch"; exit ;;
esac
echo "$call" >>"$CHECKOUT/calls"
case $call in
  *"$FAILING"*) echo "the installer's reason" >&2; exit 1 ;;
  "uv venv "* | *" -m venv "*) rm -rf "$venv"; mkdir -p "$venv/bin"; cp "$0" "$venv/bin/python" ;;
  *ensurepip* | *" pip") cp "$0" "$venv/bin/pip" ;;
  *torch==*) : >"$venv/torch" ;;
esac
"""
SYSTEM_PROGRAMS = ("bash", "cksum", "cp", "dirname", "grep", "mkdir", "rm")


class Machine:
    """A checkout, and a path that holds only the system's programs and those that a test adds."""

    def __init__(self, folder):
        self.checkout, self.bin = folder / "my checkout", folder / "my bin"
        self.checkout.mkdir()
        self.bin.mkdir()
        for name in ("setup_venv.sh", "pyproject.toml", "requirements.txt"):
            shutil.copy(CHECKOUT / name, self.checkout)
        for name in SYSTEM_PROGRAMS:
            (self.bin / name).symlink_to(shutil.which(name))

    def add(self, *programs):
        for name in programs:
            (self.bin / name).write_text(STAND_IN)
            (self.bin / name).chmod(0o755)

    def prepare(self, *extras, **variables):
        """Return the finished process, and the calls that it made."""
        calls = self.checkout / "calls"
        calls.write_text("")
        environment = {"PATH": str(self.bin), "CHECKOUT": str(self.checkout), "FAILING": "no call"} | variables
        script = 'set -euo pipefail; source "$CHECKOUT/setup_venv.sh"; prepare "$@"'
        done = subprocess.run(["bash", "-c", script, "bash", *extras], env=environment, capture_output=True, text=True)
        return done, calls.read_text().splitlines()

    def installs(self, *extras, **variables):
        """Return the installer and the requirement of each install, in a run that must succeed."""
        done, calls = self.prepare(*extras, **variables)
        assert done.returncode == 0, done.stderr
        assert done.stdout == ""
        return [("uv" if call.startswith("uv") else "pip", call.split()[-1]) for call in calls if "pip install" in call]

    def stamps(self):
        return {file.name.removeprefix(".installed-") for file in self.checkout.glob(".venv/.installed-*")}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_pip_installs_once_and_again_after_the_requirements_change(machine):
    machine.add("python3")
    assert machine.installs() == [("pip", ".")]
    assert machine.installs() == []
    (machine.checkout / "pyproject.toml").write_text("changed")
    assert machine.installs() == [("pip", ".")]


def test_uv_is_used_unless_pip_is_asked_for_and_each_takes_over_the_others_venv(machine):
    machine.add("python3", "uv")
    assert machine.installs() == [("uv", "pip"), ("uv", ".")]
    assert machine.installs("cluster", TRAJLAB_INSTALLER="pip") == [("pip", ".[cluster]")]
    assert machine.installs("test", "lint") == [("uv", ".[test,lint]")]
    assert machine.stamps() == {"core", "cluster", "test", "lint"}


def test_torch_comes_through_pip_and_only_if_there_is_none(machine):
    machine.add("python3", "uv")
    machine.installs()
    (pinned,) = (line for line in (CHECKOUT / "requirements.txt").read_text().splitlines() if line.startswith("torch"))
    assert machine.installs("harness") == [("pip", pinned), ("uv", ".[harness]")]
    assert machine.installs("harness", "test") == [("uv", ".[harness,test]")]


def test_uv_compiles_where_python_would_not_keep_its_bytecode(machine):
    machine.add("python3", "uv")
    _, calls = machine.prepare()
    assert "--compile-bytecode" not in calls[-1]
    _, calls = machine.prepare("cluster", PYTHONDONTWRITEBYTECODE="1")
    assert "--compile-bytecode" in calls[-1]


@pytest.mark.parametrize(
    ("installer", "failing", "message"),
    [
        ("pip", "-m venv", "Could not make"),
        ("pip", "ensurepip", "install python3-venv"),
        ("pip", " -e ", "Could not install trajlab's packages with pip"),
        ("uv", "uv venv", "Could not make"),
        ("uv", "torch==", "Could not install torch"),
        ("uv", " -e ", "Could not install trajlab's packages with uv"),
    ],
)
def test_a_failed_install_is_explained_and_not_stamped(machine, installer, failing, message):
    machine.add("python3", "uv")
    done, _ = machine.prepare("harness", TRAJLAB_INSTALLER=installer, FAILING=failing)
    assert done.returncode == 2
    assert "the installer's reason" in done.stderr
    assert message in done.stderr
    assert machine.stamps() == set()
    assert machine.installs("harness", TRAJLAB_INSTALLER=installer)[-1] == (installer, ".[harness]")


def test_a_venv_whose_python_has_gone_is_made_again(machine):
    machine.add("python3")
    machine.installs("cluster")
    (machine.checkout / ".venv/bin/python").unlink()
    assert machine.installs() == [("pip", ".")]
    assert machine.stamps() == {"core"}


def test_uv_is_asked_for_a_python_only_if_none_is_found_or_named(machine):
    machine.add("uv")
    done, calls = machine.prepare(PYTHON="missing")
    assert (done.returncode, calls) == (2, [])
    _, calls = machine.prepare()
    assert "--python 3.13 " in calls[0]


@pytest.mark.parametrize(
    ("installer", "message"),
    [("", "needs Python 3.11 or newer"), ("uv", "not on the path"), ("conda", "must be uv or pip")],
)
def test_what_is_missing_is_named(machine, installer, message):
    done, calls = machine.prepare(TRAJLAB_INSTALLER=installer)
    assert (done.returncode, calls) == (2, [])
    assert message in done.stderr
