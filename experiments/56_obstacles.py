"""What keeps getting in the agent's way, and what should be changed?

    python experiments/56_obstacles.py

Errors, failed edits and rejected replies are grouped into templates, and ranked by the runs and the spending that
they take. Together with stage 55's causes of failure, they give each system a short list of leads on what to change.
It reads the store, and writes changes.csv, obstacles.csv, broken_tasks.csv, a figure, and marks.
"""

from collections.abc import Iterator
from typing import Any

from data.record import Grading, Run
from data.store import INDEX, Store
from experiments.obstacles import summary
from experiments.obstacles.broken_tasks import BrokenTask, Grounds, broken_tasks, grounds_of
from experiments.obstacles.changes import Lead, leads_of
from experiments.obstacles.groups import EXAMPLES, Group, System, by_template
from experiments.obstacles.hits import Walked, walk
from experiments.obstacles.unsolved import unsolved_places
from trajlab.job import Job
from trajlab.marks import Mark
from trajlab.stage import Stage
from trajlab.tables import read_rows
from trajlab.text import count, shorten

# An error that may be the agent's own work is an obstacle once it comes up in this many tasks, and in this share of
# the system's tasks. The share is needed because, among thousands of tasks, any common exception comes up thrice.
MIN_TASKS_TO_RECUR = 3
MIN_SHARE_TO_RECUR = 0.02

OBSTACLE_COLUMNS = (
    *("agent_system", "template", "runs", "steps", "cost", "example_run", "example_step", "kind", "mend", "tasks"),
    *("share_of_runs", "share_of_spending", "success_with", "success_without", "example_text"),
)
CHANGE_COLUMNS = (
    *("agent_system", "rank", "problem", "runs", "system_runs", "cost", "gain", "mend", "advice", "examples"),
    *("evidence", "most_runs_gained", "share_saved", "source", "kind"),
)
BROKEN_TASK_COLUMNS = ("task_key", "kind", "runs", "evidence", "examples")

Row = dict[str, Any]


def examine(run: Run, grading: Grading) -> tuple[Walked, Grounds]:
    return walk(run, grading.resolved), grounds_of(run, grading)


def is_obstacle(group: Group) -> bool:
    if not group.trouble.kind.must_recur:
        return True
    return group.tasks >= max(MIN_TASKS_TO_RECUR, MIN_SHARE_TO_RECUR * group.system.tasks)


def weight_of(group: Group) -> float:
    """Return the share of the runs that met an obstacle, plus the share of the spending that its steps took."""
    return len(group.hits) / len(group.system.runs) + group.share_of_spending


def obstacles_of(system: System) -> list[Group]:
    obstacles = filter(is_obstacle, by_template(system))
    return sorted(obstacles, key=lambda group: (-weight_of(group), group.trouble.template))


def obstacle_row(group: Group) -> Row:
    example = group.examples()[0]
    first_hit = group.hits[example][0]
    return {
        "agent_system": group.system.name,
        "template": group.trouble.template,
        "runs": len(group.hits),
        "steps": group.steps,
        "cost": group.cost,
        "example_run": example.run_id,
        "example_step": first_hit.step,
        "kind": group.trouble.kind.name,
        "mend": group.trouble.kind.mend.value,
        "tasks": group.tasks,
        "share_of_runs": len(group.hits) / len(group.system.runs),
        "share_of_spending": group.share_of_spending,
        "success_with": group.success_with,
        "success_without": group.success_without,
        "example_text": shorten(first_hit.trouble.quote, 300),
    }


def change_row(system: System, rank: int, lead: Lead) -> Row:
    return {
        "agent_system": system.name,
        "rank": rank,
        "problem": lead.problem,
        "runs": len(lead.runs),
        "system_runs": len(system.all_runs),
        "cost": lead.cost,
        "gain": summary.gain_in_words(lead, system),
        "mend": lead.mend,
        "advice": lead.advice,
        "examples": " ".join(lead.examples()),
        "evidence": lead.evidence,
        "most_runs_gained": lead.most_runs_gained,
        "share_saved": lead.share_saved,
        "source": lead.source,
        "kind": lead.name,
    }


def broken_task_row(task: BrokenTask) -> Row:
    examples = " ".join(run.run_id for run in task.runs[:EXAMPLES])
    row = {"task_key": task.task_key, "kind": task.kind, "evidence": task.evidence, "examples": examples}
    return row | {"runs": len(task.runs)}


def marks_of(obstacles: list[Group], broken: list[BrokenTask]) -> Iterator[Mark]:
    """Yield a mark for each step that met an obstacle, and for each run of a broken task."""
    for group in obstacles:
        score = round(weight_of(group), 4)
        text = f"{group.trouble.template} (in {count(len(group.hits), 'run')} of this system)."
        for run, hits in group.hits.items():
            for hit in hits:
                where = "Beside this step, in a reply that the log omits: " if hit.is_dropped else ""
                quote = hit.trouble.quote[:100]
                yield Mark(run.run_id, hit.step, group.trouble.kind.name, where + text, score, quote)
    for task in broken:
        for run in task.runs:
            yield Mark(run.run_id, None, "broken_task", f"The task may be broken. {task.evidence}")


def read_diagnosis(job: Job) -> tuple[dict[str, dict[str, Row]], dict[str, Row]]:
    """Return stage 55's causes by system and name, and its diagnoses by run."""
    causes: dict[str, dict[str, Row]] = {}
    for row in read_rows(job.input("causes.csv"), text=("cause", "words", "mend", "advice")):
        causes.setdefault(row["agent_system"], {})[row["cause"]] = row
    return causes, {row["run_id"]: row for row in read_rows(job.input("diagnosis.csv"), text=("cause", "basis"))}


def run(job: Job) -> None:
    store = Store(job.input(INDEX))
    examined = list(store.map_graded(job, examine, "obstacles"))
    runs = [walked for walked, _ in examined]
    broken = broken_tasks(runs, {walked.run_id: grounds for walked, grounds in examined})
    broken_keys = {task.task_key for task in broken}
    why_no_causes = job.why_missing("causes.csv") or job.why_missing("diagnosis.csv")
    causes, diagnoses = ({}, {}) if why_no_causes else read_diagnosis(job)

    runs_by_system: dict[str, list[Walked]] = {}
    for walked in runs:
        runs_by_system.setdefault(walked.agent_system, []).append(walked)
    systems = [System(name, system_runs) for name, system_runs in sorted(runs_by_system.items())]
    obstacles: list[Group] = []
    changes: list[Row] = []
    for system in systems:
        system_obstacles = obstacles_of(system)
        obstacles += system_obstacles
        leads = leads_of(system, system_obstacles, broken_keys, causes.get(system.name, {}), diagnoses)
        changes += [change_row(system, rank, lead) for rank, lead in enumerate(leads, start=1)]

    obstacle_rows = [obstacle_row(group) for group in obstacles]
    broken_rows = [broken_task_row(task) for task in broken]
    job.write_table("changes.csv", changes, CHANGE_COLUMNS)
    job.write_table("obstacles.csv", obstacle_rows, OBSTACLE_COLUMNS)
    job.write_table("broken_tasks.csv", broken_rows, BROKEN_TASK_COLUMNS)
    job.write_marks(marks_of(obstacles, broken))

    summary.log_changes(job, changes, systems, why_no_causes.replace(f"{job.out}/", ""))
    summary.log_broken_tasks(job, broken_rows)
    summary.log_unsolved(job, unsolved_places(runs))
    summary.log_obstacles(job, obstacle_rows, systems)
    if left_out := sum(not walked.steps for walked in runs):
        job.log.say(f"Not searched for obstacles: {count(left_out, 'run')} whose log lacks some or all steps.")
    summary.log_how_to_read(job)
    summary.draw(job, obstacle_rows, systems)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": (INDEX,), "55_diagnose": ("causes.csv", "diagnosis.csv")},
    writes=("changes.csv", "obstacles.csv", "broken_tasks.csv", "obstacles.png"),
    marks=True,
    quick=True,
)

if __name__ == "__main__":
    STAGE.main()
