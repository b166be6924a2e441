""".ci/versions fails on an error or a warning of the demo, and on nothing else."""

import os
import subprocess

import pytest

from tests.helpers import CHECKOUT

# A real install takes minutes. This uv makes an environment whose `trajlab` runs $DEMO, and does nothing else.
UV = """#!/bin/sh
[ "$1" = venv ] || exit 0
for venv; do :; done
mkdir -p "$venv/bin"
echo "$DEMO" >"$venv/bin/trajlab"
echo "echo Python" >"$venv/bin/python"
chmod +x "$venv"/bin/*
"""


@pytest.mark.parametrize(
    ("demo", "status", "verdict"),
    [
        ("echo '54_early_warning done'", 0, "passed"),
        ("echo 'fit.py:3: FutureWarning: C was deprecated' >&2", 1, "the demo printed these warnings"),
        ("echo '[LightGBM] [Warning] No further splits'", 1, "the demo printed these warnings"),
        ("exit 1", 1, "the demo failed"),
    ],
)
def test_each_end_gets_its_verdict(tmp_path, demo, status, verdict):
    (tmp_path / "uv").write_text(UV)
    (tmp_path / "uv").chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "DEMO": demo, "VERSIONS_DIR": str(tmp_path / "work")}
    done = subprocess.run([CHECKOUT / ".ci/versions"], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert f"lowest: {verdict}" in done.stdout
    assert f"newest: {verdict}" in done.stdout
