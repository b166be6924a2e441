"""Logs as they are while an agent is still at work, and a `trajlab --watch` that follows them."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

from tests.helpers import CHECKOUT, bash, chat, wait_until, write

MISSING_MODULE = "Traceback (most recent call last):\nModuleNotFoundError: No module named 'numpy'"


def reading(files):
    return [bash(f"cat f{number}.py", f"text {number}\n" * 60) for number in range(files)]


def save(folder, name, calls, exit_status=""):
    """Rewrite a run's whole log, as mini-swe-agent does after each step. Only the last version has an exit status."""
    log = chat(name, *calls) | {"trajectory_format": "mini-swe-agent-1.1", "info": {"exit_status": exit_status}}
    return write(folder / name / f"{name}.traj.json", log)


def age(file, seconds):
    moment = time.time() - seconds
    os.utime(file, (moment, moment))


class Printed:
    def __init__(self, process, file):
        self.process = process
        self.text = file.read_text

    def wait_for(self, words):
        wait_until(lambda: words in self.text() or self.process.poll() is not None)
        assert words in self.text()


@contextmanager
def watching(folder, *arguments):
    """Run the command, and end it with Ctrl-C, which must be a clean end."""
    file = folder / "printed.txt"
    command = [sys.executable, "-m", "trajlab", "--watch", "--workers=1", *map(str, arguments)]
    with file.open("w") as stream, subprocess.Popen(command, cwd=CHECKOUT, stdout=stream, stderr=stream) as process:
        try:
            yield Printed(process, file)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert "Stopped." in file.read_text()
    assert "Traceback" not in file.read_text()
