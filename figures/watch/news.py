"""Read the output folder after a round, and say what was not so after the round before."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from data.loading.in_progress import NOT_YET_GRADED
from data.record import Run
from data.store import IN_PROGRESS_INDEX, Store
from experiments.diagnosis import stops
from experiments.diagnosis.signs import Sign
from figures.leaderboard.scores import success_of
from metrics.resampling import ALPHA, MIN_TASKS
from trajlab import manifest
from trajlab.tables import is_missing, read_rows
from trajlab.text import count, shorten

MIN_RUNS_TO_RECUR = 3  # An obstacle is told once it has come up in this many runs of a system.
MAX_NAMED = 3  # Each round names this many runs, obstacles and loops, and counts the rest.
_TEMPLATE_WIDTH = 100

Row = dict[str, Any]


def _table(out: Path, stage: str, name: str) -> list[Row]:
    """Return the rows of a stage's table, or none if the stage has not written it or it is out of date."""
    last = manifest.load(out, stage)
    if not last or f"files/{name}" not in last.outputs or manifest.first_stale(out, last):
        return []
    return read_rows(out / "files" / name, text=("template",))


def _outcome(run: Row) -> str:
    if is_missing(run["resolved"]):
        return "not graded"
    return "resolved" if run["resolved"] else "failed"


def _place(run: Row) -> tuple[str, str, str]:
    """Return what stays the same when a run's log is written anew, as its id does not."""
    return run["agent_system"], run["source"], run["task_key"]


def _runs_line(runs: Sequence[Row], verb: str) -> str:
    if len(runs) <= MAX_NAMED:
        details = [f"{run['task_key']} ({_outcome(run)})" for run in runs]
    else:
        details = [f"{number:,} {outcome}" for outcome, number in Counter(map(_outcome, runs)).most_common()]
    return f"{count(len(runs), 'run')} {verb}: {', '.join(details)}."


def _success_words(runs: Sequence[Row]) -> str:
    """Return the success as the leaderboard gives it, where each task counts once."""
    graded = [run for run in runs if not is_missing(run["resolved"])]
    if not graded:
        return "no outcome yet"
    score = success_of(graded)
    interval = f"{1 - ALPHA:.0%} interval {score['ci_low']:.0%} to {score['ci_high']:.0%}"
    if is_missing(score["ci_low"]):
        interval = f"an interval needs {MIN_TASKS}"
    return f"success {score['success']:.0%} on {count(score['tasks'], 'task')} ({interval})"


def _system_line(system: str, runs: Sequence[Row], in_progress: int) -> str:
    others = {"not graded": sum(is_missing(run["resolved"]) for run in runs), "in progress": in_progress}
    parts = [_success_words(runs), *(f"{number:,} {what}" for what, number in others.items() if number)]
    return f"{system}: {', '.join(parts)}."


def loop_of(run: Run) -> Sign | None:
    """Return the sign by which stage 55 would say that the run was going in circles, if it ended now."""
    steps = run.steps
    if steps and steps[-1].is_call and steps[-1].result is None:  # That call is still running.
        steps = steps[:-1]
    signs = stops.signs(replace(run, steps=steps, exit_status=""))
    return next((sign for sign in signs if sign.cause is stops.STUCK_IN_LOOP), None)


def _first_few(lines: Sequence[str], noun: str, where: str) -> list[str]:
    if len(lines) <= MAX_NAMED + 1:
        return list(lines)
    return [*lines[:MAX_NAMED], f"And {count(len(lines) - MAX_NAMED, 'more ' + noun)}{where}."]


class News:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._told: set[Hashable] = set()
        self._runs: dict[str, Row] = {}  # the finished runs of the round before, by id
        self._outcomes: dict[str, Counter[str]] = {}  # of each system, when its line was last printed
        self._examined: dict[str, str] = {}  # the digest of each run in progress, when it was last searched for a loop
        self.depends_on_time = False  # whether a run or a file is set aside that will count once it is quiet

    def _is_new(self, *fact: Hashable) -> bool:
        is_new = fact not in self._told
        self._told.add(fact)
        return is_new

    def _run_lines(self, runs: Sequence[Row]) -> Iterator[str]:
        before = self._runs
        self._runs = {run["run_id"]: run for run in runs}
        arrived = [run for run in runs if run["run_id"] not in before]
        gone = [run for run_id, run in before.items() if run_id not in self._runs]
        rewritten = set(map(_place, arrived)) & set(map(_place, gone))
        runs_by_verb = {
            "finished": [run for run in arrived if _place(run) not in rewritten],
            "changed": [run for run in arrived if _place(run) in rewritten],
            "left the results": [run for run in gone if _place(run) not in rewritten],
        }
        return (_runs_line(its_runs, verb) for verb, its_runs in runs_by_verb.items() if its_runs)

    def _success_lines(self, runs: Sequence[Row], in_progress: Counter[str]) -> Iterator[str]:
        runs_by_system: dict[str, list[Row]] = {system: [] for system in in_progress}
        for run in runs:
            runs_by_system.setdefault(run["agent_system"], []).append(run)
        for system, its_runs in sorted(runs_by_system.items()):
            outcomes = Counter(map(_outcome, its_runs))
            if outcomes != self._outcomes.get(system):
                self._outcomes[system] = outcomes
                yield _system_line(system, its_runs, in_progress[system])

    def _obstacle_lines(self) -> Iterator[str]:
        obstacles = _table(self._out, "56_obstacles", "obstacles.csv")
        for row in sorted(obstacles, key=lambda row: -row["runs"]):
            if row["runs"] >= MIN_RUNS_TO_RECUR and self._is_new("obstacle", row["agent_system"], row["template"]):
                template = shorten(row["template"], _TEMPLATE_WIDTH)
                yield f"Obstacle in {count(row['runs'], 'run')} of {row['agent_system']}: {template}"

    def _loop_lines(self) -> Iterator[str]:
        store = Store(self._out / IN_PROGRESS_INDEX)
        digests = {run_id: entry.digest for run_id, entry in store.listed.items()}
        grown = {run_id for run_id, run_digest in digests.items() if run_digest != self._examined.get(run_id)}
        self._examined = digests
        for run in store.runs_of(grown):
            loop = loop_of(run)
            if loop and self._is_new("loop", run.run_id):
                yield f"Looping: {run.task_key} of {run.agent_system}, at step {len(run.steps) - 1}. {loop.evidence}"

    def _skip_lines(self) -> Iterator[str]:
        skips = _table(self._out, "01_load", "skipped.csv")
        new_skips = [skip for skip in skips if self._is_new("skip", skip["source"], str(skip["line"]))]
        if new_skips:
            others = f", and {len(new_skips) - 1:,} more in files/skipped.csv" if len(new_skips) > 1 else ""
            yield f"Skipped {new_skips[0]['source']} ({new_skips[0]['reason']}){others}."

    def lines(self) -> list[str]:
        """Return what has not been told yet."""
        runs = _table(self._out, "01_load", "runs.csv")
        unfinished = _table(self._out, "01_load", "in_progress.csv")
        self.depends_on_time = bool(unfinished) or any(run["outcome_reason"] == NOT_YET_GRADED for run in runs)
        lines = list(self._run_lines(runs))
        lines += self._success_lines(runs, Counter(row["agent_system"] for row in unfinished if row["run_id"]))
        lines += _first_few(list(self._obstacle_lines()), "obstacle", ", in 56_obstacles.txt")
        if unfinished:
            lines += _first_few(list(self._loop_lines()), "looping run", "")
        return [*lines, *self._skip_lines()]
