"""Bring the quick stages up to date whenever the input changes, until Ctrl-C."""

import argparse
import math
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from data.loading.all_inputs import NoLogs
from figures.watch.inputs import Followed, missing_paths, without_missing
from figures.watch.news import News
from trajlab import manifest
from trajlab.errors import UserError
from trajlab.folder import WORK_FOLDER
from trajlab.parallel import hire
from trajlab.roots import command_for
from trajlab.runner import plan, run_quietly
from trajlab.text import printable

PAUSE_SECONDS = 0.5  # between two looks at the input
MAX_SHARE_LOOKING = 0.2  # of the time. A look at 100,000 files takes seconds, so the pause grows with it.
RECHECK_SECONDS = 60  # A log that has gone quiet changes no file, so runs in progress get a round this often.
FIRST_RETRY_SECONDS = 2  # after an error. The wait doubles while the error stays.
LAST_RETRY_SECONDS = 300


def say(lines: Sequence[str]) -> None:
    """Print one round's lines, with the time before the first."""
    margin = time.strftime("%H:%M:%S")
    for line in lines:
        print(f"{margin}  {printable(line)}", flush=True)
        margin = " " * len(margin)


def _lines_about(error: Exception) -> list[str]:
    if isinstance(error, NoLogs):
        return ["Waiting for the first run."]
    if isinstance(error, UserError | OSError):
        return [f"error: {error}", "Still watching."]
    return [*"".join(traceback.format_exception(error)).splitlines(), "Still watching."]


class Watch:
    def __init__(self, args: argparse.Namespace) -> None:
        # The option goes first, so that the user's own value for it wins.
        self._args = argparse.Namespace(**vars(args) | {"quick": True, "set": ["01:in_progress", *args.set]})
        planned = plan(self._args)  # A mistake in the arguments ends the command, since no waiting can cure it.
        for stage, _ in planned:
            if not stage.by_default:
                raise UserError(f"--watch would run {stage.name} in every round: run that stage by itself")
        quiet_minutes = next(stage_args.in_progress for stage, stage_args in planned if stage.name == "01_load")
        self._recheck_seconds = min(RECHECK_SECONDS, quiet_minutes * 60)
        self._followed = Followed(args, [Path(__file__), *(Path(stage.file) for stage, _ in planned)])
        self._news = News(args.out)
        self._state = ""  # of the input, before the last round began
        self._due_at = 0.0  # when there is a round even if the input stays as it is
        self._retry_seconds = FIRST_RETRY_SECONDS
        self._error: Exception | None = None  # of the last round
        self._missing: list[str] = []
        self._crew = ExitStack()
        self._has_crew = False
        # The output folder may lie within the input, where its first appearance would pass for a change.
        with suppress(OSError):  # The first round reports that.
            (args.out / WORK_FOLDER).mkdir(parents=True, exist_ok=True)

    def close(self) -> None:
        """Dismiss the workers. A further round hires new ones."""
        self._crew.close()
        self._has_crew = False

    def is_due(self) -> bool:
        """The state is noted before the round, so that a change during the round leads to another."""
        last_state = self._state
        self._state = self._followed.input_state()
        return self._state != last_state or time.monotonic() >= self._due_at

    def _run_stages(self, args: argparse.Namespace) -> Exception | None:
        """Return the error that ended the round, if one did."""
        try:
            if not self._has_crew:
                self._crew.enter_context(hire(args.workers, args.scheduler, args.out))
                self._has_crew = True
            run_quietly(args, self._followed.code)
        except Exception as error:  # noqa: BLE001  # It is printed, and the next change may well cure it.
            self.close()  # A worker may have died.
            return error
        self._args.force = False  # Only the first round has earlier results to distrust.
        return None

    def _missing_lines(self) -> list[str]:
        newly_missing = [text for text in missing_paths(self._args) if text not in self._missing]
        self._missing += newly_missing
        return [f"Waiting for {text}, which does not exist yet." for text in newly_missing]

    def _error_lines(self, error: Exception | None) -> list[str]:
        """Return an error's lines when it first comes up, and a line when it has gone."""
        last_error = self._error
        self._error = error
        if error:
            is_the_same = last_error is not None and str(last_error) == str(error)
            return [] if is_the_same else _lines_about(error)
        return ["That error has gone."] if last_error and not isinstance(last_error, NoLogs) else []

    def _schedule_next(self, error: Exception | None) -> None:
        if error and not isinstance(error, NoLogs):  # Its cure may lie outside the input, as that of a full disk does.
            self._due_at = time.monotonic() + self._retry_seconds
            self._retry_seconds = min(2 * self._retry_seconds, LAST_RETRY_SECONDS)
            return
        self._retry_seconds = FIRST_RETRY_SECONDS
        self._due_at = time.monotonic() + self._recheck_seconds if self._news.depends_on_time else math.inf

    def do_round(self) -> list[str]:
        """Run the stages once, and return the lines to print."""
        self._followed.require_same_code()
        lines = self._missing_lines()
        args = without_missing(self._args)
        if self._args.paths and not args.paths:
            self._due_at = math.inf
            return lines
        started = time.time_ns()
        error = self._run_stages(args)
        # A later stage's error does not hold the news back. After one in stage 01, the folder may be another input's.
        if not error or _has_loaded_since(started, args.out):
            try:
                lines += self._news.lines()
            except (UserError, OSError) as problem:  # Another trajlab has begun to write to the folder.
                error = error or problem
        self._schedule_next(error)
        return [*lines, *self._error_lines(error)]

    def run(self) -> None:
        while True:
            started = time.monotonic()
            if self.is_due():
                say(self.do_round())
                started = time.monotonic()
            time.sleep(max(PAUSE_SECONDS, (time.monotonic() - started) / MAX_SHARE_LOOKING))


def _has_loaded_since(moment_ns: int, out: Path) -> bool:
    file = out / manifest.FOLDER / "01_load.json"
    return file.is_file() and file.stat().st_mtime_ns >= moment_ns


def watch(args: argparse.Namespace) -> None:
    with suppress(KeyboardInterrupt), closing(Watch(args)) as its_watch:  # Ctrl-C is the usual way to stop.
        say([f"Watching. {args.out / 'report.html'} follows along, and Ctrl-C stops."])
        its_watch.run()
    print()
    say([f"Stopped. When the evaluation has ended, `{command_for(args.out)}` runs all stages."])
