"""Run each stage as soon as those that it reads have ended, and report on the stages in their order."""

from __future__ import annotations

import argparse
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trajlab import manifest
from trajlab.errors import UserError
from trajlab.job import Job
from trajlab.parallel import Processes, local_crew
from trajlab.reuse import watched_by
from trajlab.shipping import pack
from trajlab.stage import Stage
from trajlab.stage_loading import load_stage

if TYPE_CHECKING:
    from concurrent.futures import Future

# What the main process needs to know of a job that ran in a worker.
_OUTCOME = ("manifest", "discarded", "reused", "remark", "previous", "removed", "has_news")


@dataclass(eq=False)
class Turn:
    """One stage's part in a run."""

    stage: Stage
    args: argparse.Namespace
    code: list[str]  # the digests of its modules
    lane: str = ""
    waits_for: list[Turn] = field(default_factory=list)
    alone: bool = False  # whether it runs in the main process, with no other stage beside it
    started_at: float | None = None
    seconds: float = 0.0
    job: Job | None = None
    error: Exception | None = None

    @property
    def has_ended(self) -> bool:
        return bool(self.job or self.error)

    @property
    def stops_the_run(self) -> bool:
        """After an error or a dry run, later stages have nothing new to read."""
        return bool(self.error or (self.job and self.job.discarded))

    def job_without_work(self) -> Job:
        return Job(self.stage, self.args, self.args.out)


def _must_run_alone(turn: Turn) -> bool:
    # It reads the raw input, so it has declared nothing by which to place it.
    if not turn.stage.reads and not turn.stage.reads_all:
        return True
    # It may need all of a GPU, or the terminal to show what a paid model costs.
    if watched_by(turn.job_without_work()) is None:
        return True
    try:
        pack(turn.args)
    except (pickle.PicklingError, TypeError, AttributeError):  # An option holds an open file or a lambda.
        return True
    return False


def _stages_behind(turn: Turn, planned: set[str]) -> set[str]:
    """Return the stages that it reads. One that is not to run is stale or not by those that it has read in turn."""
    behind = set(turn.stage.reads)
    unplanned = list(behind - planned)
    while unplanned:
        with suppress(UserError):  # The stage that needs a damaged manifest reports it.
            last = manifest.load(turn.args.out, unplanned.pop())
            further = set(last.inputs if last else ()) - behind
            behind |= further
            unplanned += further - planned
    return behind


def _link(turns: Sequence[Turn]) -> None:
    """Work out which earlier stages each stage must wait for."""
    planned = {turn.stage.name for turn in turns}
    for position, turn in enumerate(turns):
        turn.alone = len(turns) == 1 or _must_run_alone(turn)
        behind = _stages_behind(turn, planned)
        for earlier in turns[:position]:
            if turn.alone or earlier.alone or turn.stage.reads_all or earlier.stage.name in behind:
                turn.waits_for.append(earlier)


def _perform_here(turn: Turn) -> None:
    turn.started_at = time.monotonic()
    turn.job = turn.stage.perform(turn.args, turn.code, reuse=not turn.args.force, lane=turn.lane)
    turn.seconds = time.monotonic() - turn.started_at


def _perform_in_worker(file: str, args: argparse.Namespace, code: list[str], lane: str) -> tuple[dict[str, Any], float]:
    turn = Turn(load_stage(Path(file)), args, code, lane)
    try:
        _perform_here(turn)
    finally:
        sys.stdout.flush()  # A stage may have printed something.
    return {name: getattr(turn.job, name) for name in _OUTCOME}, turn.seconds


class _Schedule:
    def __init__(self, turns: Sequence[Turn], crew: Processes) -> None:
        self._turns = turns
        self._crew = crew
        self.running: dict[Future[bytes], Turn] = {}

    def next_turn(self) -> Turn | None:
        """Return the first stage that can start now. Those before a failed stage still run, as with one worker."""
        for turn in self._turns:
            if turn.stops_the_run:
                break
            if turn.started_at is None and all(earlier.has_ended for earlier in turn.waits_for):
                return turn if self._crew.has_room_for_a_stage() else None
        return None

    def start(self, turn: Turn) -> None:
        turn.started_at = time.monotonic()
        if turn.alone:
            _perform_here(turn)
            return
        # This is checked here, so that a run with nothing to do starts no worker.
        try:
            if not turn.args.force:
                turn.job = turn.stage.last_job_if_it_stands(turn.args, turn.code)
            if not turn.job:
                future = self._crew.start_stage(_perform_in_worker, turn.stage.file, turn.args, turn.code, turn.lane)
                self.running[future] = turn
        except UserError as error:  # It is raised when the stages before this one have been reported.
            turn.error = error

    def wait_for_one(self) -> None:
        from concurrent.futures import FIRST_COMPLETED, wait

        future = next(iter(wait(self.running, return_when=FIRST_COMPLETED).done))
        turn = self.running.pop(future)
        try:
            outcome, turn.seconds = self._crew.end_stage(future)
        except Exception as error:  # noqa: BLE001  # It is raised when the stages before this one have ended.
            turn.error = error
            return
        turn.job = turn.job_without_work()
        vars(turn.job).update(outcome)

    def wait_for(self, turn: Turn) -> None:
        """Keep the workers busy until this stage has ended."""
        with closing(_Waiting()) as waiting:
            while not turn.has_ended:
                if ready := self.next_turn():
                    self.start(ready)
                else:
                    waiting.show(self.running.values())
                    self.wait_for_one()


class _Waiting:
    """A line in the terminal that names the stages at work, since each one's own line comes only in its order."""

    def __init__(self) -> None:
        self._line: Any = None

    def show(self, turns: Iterable[Turn]) -> None:
        from tqdm import tqdm

        if self._line is None:
            self._line = tqdm(bar_format="{desc}", leave=False, disable=not sys.stderr.isatty())
        self._line.set_description_str("working on " + ", ".join(turn.stage.name for turn in turns))

    def close(self) -> None:
        if self._line is not None:
            self._line.close()


def perform_all(turns: Sequence[Turn], report: Callable[[Job, float], None]) -> None:
    """Run the stages, and call `report` with each one's job and seconds, in order. A dry run is the last.

    The caller holds the output folder's lock, and has hired the workers.
    """
    crew = local_crew()
    schedule = _Schedule(turns, crew) if crew and crew.size > 1 else None
    if schedule:
        _link(turns)
    try:
        for turn in turns:
            if schedule:
                schedule.wait_for(turn)
            else:
                _perform_here(turn)
            if turn.error:
                raise turn.error
            assert turn.job
            report(turn.job, turn.seconds)
            if turn.job.discarded:
                return
    finally:
        # No stage may go on writing when the folder's lock is gone. After Ctrl-C, the crew kills its workers.
        while schedule and schedule.running and not isinstance(sys.exception(), KeyboardInterrupt):
            schedule.wait_for_one()
