"""Set an agent to work, grade the work, and save it so that stage 01 reads it. Importing this loads no torch."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from data.actions.tool_rules import load_rules
from data.files.json_values import Entry, parse_json
from data.loading.found import FoundRun
from data.loading.one_reader import read_runs
from data.readers.harness import FORMAT, FORMAT_VERSION
from data.readers.registry import reader_for
from harness import captures
from harness.agent.episode import Episode, Limits
from harness.agent.prompts import TOOLS
from harness.agent.tools import Tools
from harness.environment.grading import ERROR, Verdict, grade
from harness.environment.sandbox import Box
from harness.environment.tasks import Task
from trajlab.files import write_durably
from trajlab.text import shorten

MAX_OUTPUT = 32_000  # characters of one result, or the context's size in tokens if that is less
OUT_OF_MEMORY = "out_of_memory"
_MAX_REASON = 400  # characters of an error's message


class Workplace(Protocol):
    """A task's repository, in a local sandbox or in a Docker container."""

    @property
    def box(self) -> Box:
        """Where the agent's commands run."""

    def patch(self) -> bytes:
        """Return all that the agent has changed, as a diff."""

    def run_tests(self, patch: bytes) -> bytes:
        """Apply a patch to a clean copy, run the hidden tests there, and return their report."""


OpenWorkplace = Callable[[Task], AbstractContextManager[Workplace]]


def graded_work(
    task: Task,
    workplace: OpenWorkplace,
    limits: Limits,
    work: Callable[[Episode, Tools, str], str],
    ending_after: Callable[[Exception], str],
) -> tuple[dict[str, Any], captures.Capture]:
    """Let the agent work on a task, and grade its patch. Return the run's record and its capture.

    `work` gets an empty episode, the tools and the repository's folder, and returns why the run ended.
    A crash is the harness's failure, not the model's, so the run is kept as far as it got, with the verdict ERROR.
    `ending_after` names the ending of such a run.
    """
    episode = Episode()
    root = ""
    patch = None
    ending = ""
    try:
        with workplace(task) as place:
            root = place.box.root
            with closing(Tools(place.box, min(MAX_OUTPUT, limits.max_context))) as tools:
                ending = work(episode, tools, root)
            patch = place.patch()
            verdict = grade(task, patch, place.run_tests)
    except Exception as error:  # noqa: BLE001 - one task must not end a batch that takes days
        ending = ending or ending_after(error)
        verdict = Verdict(ERROR, shorten(f"{type(error).__name__}: {error}", _MAX_REASON))
    record = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "instance_id": task.instance_id,
        "repository": task.repository,
        "root": root,
        "finish_reason": ending,
        **asdict(verdict),
        "patch": None if patch is None else patch.decode(errors="replace"),
        "steered_positions": [],
        **episode.notes,
        "tools": TOOLS,
        "messages": episode.messages,
    }
    return record, episode.capture


def run_id_of(content: bytes, file: Path) -> str:
    """Return the run_id that stage 01 will give this run, or an empty string if the run has no steps."""
    value = parse_json(content)
    reader = reader_for(value)
    assert reader
    reading = next(read_runs(reader, [Entry(value, file)], load_rules()))
    return reading.run.run_id if isinstance(reading, FoundRun) else ""


def save(out: Path, file: Path, record: dict[str, Any], capture: captures.Capture) -> None:
    """Save the capture and then the run. The run's file comes last, because it marks the attempt as done."""
    content = json.dumps(record).encode()
    slot = file.relative_to(out).as_posix()
    if capture.points:
        about = {
            "run_id": run_id_of(content, file),
            "instance_id": record["instance_id"],
            "origin": "live",
            "slot": slot,
            **record["provenance"],
            "variant": record.get("variant", ""),
        }
        captures.save(captures.file_for(out, record["instance_id"], slot), capture, about)
    write_durably(file, content)
