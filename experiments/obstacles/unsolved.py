"""Find repositories in which no run solves any task. A broken grader looks like that, and so does a hard repository."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

from experiments.obstacles.hits import Walked
from metrics.resampling import ALPHA

MIN_TASKS = 5  # graded ones in the repository, and as many that its systems ran elsewhere


@dataclass(frozen=True)
class Unsolved:
    place: str  # a repository or a domain
    tasks: int
    runs: int
    solved_elsewhere: float  # the share of the same systems' other tasks that some run solves
    is_beyond_chance: bool  # whether it stands out after correcting for the number of places


def _tasks_by_place(runs: list[Walked]) -> Counter[str]:
    return Counter(place for place, _ in {(run.place, run.task_key) for run in runs})


def unsolved_places(runs: list[Walked]) -> list[Unsolved]:
    """Return the places without a resolved run in which, at the rate of other tasks, one was to be expected."""
    graded = [run for run in runs if run.resolved is not None]
    tested = {place: tasks for place, tasks in _tasks_by_place(graded).items() if place and tasks >= MIN_TASKS}
    solved_places = {run.place for run in graded if run.resolved}
    runs_at: dict[str, list[Walked]] = {}
    tasks_of: dict[str, set[str]] = {}  # This and the next are by system.
    solved_by: dict[str, set[str]] = {}
    for run in graded:
        runs_at.setdefault(run.place, []).append(run)
        tasks_of.setdefault(run.agent_system, set()).add(run.task_key)
        if run.resolved:
            solved_by.setdefault(run.agent_system, set()).add(run.task_key)

    @cache  # Most places were run by the same systems.
    def tried_and_solved(systems: frozenset[str]) -> tuple[int, int]:
        tried = set().union(*(tasks_of[system] for system in systems))
        solved = set().union(*(solved_by.get(system, ()) for system in systems))
        return len(tried), len(solved)

    unsolved = []
    for place in sorted(tested.keys() - solved_places):
        # Only the systems that ran here count, so that a weak system's repositories do not stand out.
        tried, solved = tried_and_solved(frozenset(run.agent_system for run in runs_at[place]))
        other_tasks = tried - tested[place]
        if other_tasks < MIN_TASKS:
            continue
        rate = solved / other_tasks
        chance = (1 - rate) ** tested[place]
        if chance < ALPHA:
            unsolved.append(Unsolved(place, tested[place], len(runs_at[place]), rate, chance < ALPHA / len(tested)))
    return unsolved
