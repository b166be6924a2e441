"""Stage 30's two tables, written and read back."""

import math
from collections.abc import Sequence
from dataclasses import asdict

from judge.verdicts import Category, Flag, Judgement
from trajlab.job import Job
from trajlab.tables import read_rows

FLAGS, COVERAGE = "redundant_steps.csv", "judged_runs.csv"


def write_judgements(job: Job, judged: Sequence[tuple[str, Judgement]]) -> None:
    flags = ({"run_id": one.run_id, "judge": judge, **asdict(flag)} for judge, one in judged for flag in one.flags)
    job.write_table(FLAGS, flags, ("run_id", "step", "judge", "category", "confidence", "evidence", "reason"))
    coverage = (
        {
            "run_id": one.run_id,
            "judge": judge,
            "calls": one.calls,
            "flagged": len(one.flags),
            "unjudged": len(one.unjudged),
            "unjudged_steps": " ".join(map(str, one.unjudged)),
        }
        for judge, one in judged
    )
    job.write_table(COVERAGE, coverage, ("run_id", "judge", "calls", "flagged", "unjudged", "unjudged_steps"))


def read_judgements(job: Job) -> dict[str, dict[str, Judgement]]:
    """By judge and run."""
    judges: dict[str, dict[str, Judgement]] = {}
    for row in read_rows(job.input(COVERAGE), text=["unjudged_steps"]):
        unjudged = list(map(int, row["unjudged_steps"].split()))
        judges.setdefault(row["judge"], {})[row["run_id"]] = Judgement(row["run_id"], row["calls"], [], unjudged)
    for row in read_rows(job.input(FLAGS)):
        confidence, evidence = (None if math.isnan(row[name]) else row[name] for name in ("confidence", "evidence"))
        flag = Flag(row["step"], Category(row["category"]), confidence, evidence, row["reason"])
        judges[row["judge"]][row["run_id"]].flags.append(flag)
    return judges
