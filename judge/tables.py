"""Write stage 30's two tables, and read them back as judgements."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from judge.verdicts import Category, Flag, Judgement
from trajlab.job import Job
from trajlab.tables import read_rows

FLAGS = "redundant_steps.csv"  # a row for each flagged call and judge
COVERAGE = "judged_runs.csv"  # a row for each run and judge, also where nothing was flagged
_FLAG_COLUMNS = ("run_id", "step", "judge", "category", "confidence", "evidence", "reason")
_COVERAGE_COLUMNS = ("run_id", "judge", "calls", "flagged", "unjudged", "unjudged_steps")


def _flag_rows(judged: Sequence[tuple[str, Judgement]]) -> Iterator[dict[str, Any]]:
    for judge, judgement in judged:
        for flag in judgement.flags:
            fields = {name: getattr(flag, name) for name in Flag.__slots__}  # `asdict` would copy each of them
            yield {"run_id": judgement.run_id, "judge": judge, **fields}


def _coverage_rows(judged: Sequence[tuple[str, Judgement]]) -> Iterator[dict[str, Any]]:
    for judge, judgement in judged:
        yield {
            "run_id": judgement.run_id,
            "judge": judge,
            "calls": judgement.calls,
            "flagged": len(judgement.flags),
            "unjudged": len(judgement.unjudged),
            "unjudged_steps": " ".join(map(str, judgement.unjudged)),
        }


def write_judgements(job: Job, judged: Sequence[tuple[str, Judgement]]) -> None:
    """Write both tables from pairs of a judge's name and a judgement."""
    job.write_table(FLAGS, _flag_rows(judged), _FLAG_COLUMNS)
    job.write_table(COVERAGE, _coverage_rows(judged), _COVERAGE_COLUMNS)


def read_judgements(job: Job) -> dict[str, dict[str, Judgement]]:
    """Return every judgement, by the judge's name and then by run id."""
    by_judge: dict[str, dict[str, Judgement]] = {}
    for row in read_rows(job.input(COVERAGE), text=["unjudged_steps"]):
        unjudged = [int(step) for step in row["unjudged_steps"].split()]
        by_run = by_judge.setdefault(row["judge"], {})
        by_run[row["run_id"]] = Judgement(row["run_id"], row["calls"], [], unjudged)
    for row in read_rows(job.input(FLAGS)):
        confidence = None if math.isnan(row["confidence"]) else row["confidence"]
        evidence = None if math.isnan(row["evidence"]) else row["evidence"]
        flag = Flag(row["step"], Category(row["category"]), confidence, evidence, row["reason"])
        by_judge[row["judge"]][row["run_id"]].flags.append(flag)
    return by_judge
