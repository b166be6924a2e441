"""What a solution of a task changes: as its reference patch has it, or as all its passing runs agree."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from data.actions.editors import EDITORS, WINDOW_TOOLS
from data.actions.paths import is_test_like
from data.changes import ChangedFile, changes_in, changes_of, solution_of
from data.record import Run
from experiments.diagnosis.sites import Site, changed_code, is_code, is_import, met_by, site_of_edit, sites_of
from trajlab.text import count

# No test can depend on these files, so a run that leaves them alone has missed nothing.
_PROSE = re.compile(
    r"""
      \.(?:md|mdx|rst|adoc|lock)$ | (?:^|/) package-lock\.json$
    | (?:^|/) (?:docs?|changelog|\.changeset|news|release-?notes|\.github) /
    | (?:^|/) (?:changelog|changes|news|history|authors|contributors|readme) (?:\.txt)?$
    """,
    re.VERBOSE | re.IGNORECASE,
)
REFERENCE_PATCH = "reference patch"
_WORD = re.compile(r"[A-Za-z_]\w{2,}")


class Line(NamedTuple):
    path: str
    mark: str  # "+" if it is added, and "-" if it is removed
    text: str  # without its indentation


@dataclass
class Solution:
    """The changes of one run or patch to files that existed before, in the form in which they are compared."""

    files: list[str] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)  # none for a file whose edits the log does not place
    lines: list[Line] = field(default_factory=list)  # without blank lines, comments and docstrings
    indents: list[int] = field(default_factory=list)  # of those lines, where they come from a diff

    @property
    def parts(self) -> list[object]:
        return [*self.files, *self.sites, *self.lines]


@dataclass
class Reference:
    solution: Solution
    basis: str  # "reference patch", or such as "2 passing runs"
    name: str  # how a sentence calls it, in the singular
    is_whole: bool  # whether `solution` is all of one solution, and not only what several have in common

    @property
    def is_patch(self) -> bool:
        return self.basis == REFERENCE_PATCH

    def files_to_change(self, changed: Container[str]) -> list[str]:
        """Return the files that a run is expected to change. `changed` are those that it did change.

        Prose and tests do not count. Nor does an unchanged file in which the reference only mends a docstring or
        adds a helper. If that leaves no file, they all count.
        """
        files = [path for path in self.solution.files if not _PROSE.search(path)] or self.solution.files
        files = [path for path in files if not is_test_like(path)] or files
        if not self.is_patch:
            return files
        with_sites = {site.path for site in self.solution.sites}
        with_lines = {line.path for line in self.solution.lines}
        only_imports = with_lines - {line.path for line in self.solution.lines if not is_import(line.text)}
        needed = with_sites | only_imports
        return [path for path in files if path in needed or path in changed] or files

    def attempt_in(self, changes: dict[str, ChangedFile], solution: dict[str, ChangedFile]) -> dict[str, ChangedFile]:
        """Return a run's `solution`, corrected by what this reference tells of the repository.

        A file of the reference counts even if it is named like a test. A new file counts only in a top-level folder
        of the reference's files, since one that lies anywhere else is an experiment.
        """
        folders = tuple(f"{path.partition('/')[0]}/" for path in self.solution.files)
        attempt = {path: change for path, change in solution.items() if not change.is_new or path.startswith(folders)}
        return attempt | {path: changes[path] for path in self.solution.files if path in changes}


def is_prose(path: str) -> bool:
    return bool(_PROSE.search(path))


def _sites_from_replies(run: Run, path: str, steps: Sequence[int]) -> list[Site]:
    """Return where a run without a patch edited this file, or nothing unless the reply to every edit shows it."""
    sites = []
    for number in steps:
        step = run.steps[number]
        is_one_editor_call = len(step.actions) == 1 and step.actions[0].command in (*EDITORS, *WINDOW_TOOLS)
        site = site_of_edit(path, step.result or "") if is_one_editor_call else None
        if site is None:
            return []
        sites.append(site)
    return sites


def solution_in(changes: dict[str, ChangedFile], run: Run | None = None) -> Solution:
    """Return the changes in the form in which they are compared. Changes without a diff need their `run`."""
    solution = Solution()
    for path, change in changes.items():
        if change.is_new:
            continue
        solution.files.append(path)
        if change.diff:
            code = changed_code(change.diff)
            solution.sites += sites_of(path, code)
            solution.lines += [Line(path, line.mark, line.text) for line in code]
            solution.indents += [line.indent for line in code]
        elif run:
            solution.sites += _sites_from_replies(run, path, change.steps)
            solution.lines += [Line(path, "+", line.strip()) for line in change.added if is_code(line)]
            solution.lines += [Line(path, "-", line.strip()) for line in change.removed if is_code(line)]
    return solution


def _without_helpers(solution: Solution) -> Solution:
    """Drop the sites of new functions that the solution itself calls. Another solution may well do without them."""
    uses = Counter(_WORD.findall("\n".join(line.text for line in solution.lines if line.mark == "+")))
    uses.subtract(site.name for site in solution.sites if site.is_new)  # A definition is no call.
    return replace(solution, sites=[site for site in solution.sites if not site.is_new or uses[site.name] <= 0])


def words_in(lines: Iterable[str]) -> set[str]:
    return set(_WORD.findall("\n".join(lines)))


def from_patch(patch: str) -> Reference | None:
    """Return the reference that a patch gives, or None if it changes no file that existed before."""
    changes = changes_in(patch)
    solution = _without_helpers(solution_in(changes))
    if not solution.files:
        return None
    is_whole = not any(change.is_new and not _PROSE.search(path) for path, change in changes.items())
    return Reference(solution, REFERENCE_PATCH, "the reference patch", is_whole)


def solution_of_run(run: Run) -> Solution:
    return _without_helpers(solution_in(solution_of(run, changes_of(run)), run))


@dataclass(init=False)
class PassingRuns:
    """What the passing runs of one task have in common.

    A passing run is compared with the others only. So the parts are kept that all runs have, or all but one.
    That also keeps the work for each run the same, however many attempts the task has.
    """

    _runs: int
    _candidates: Solution
    _holders: list[int]  # how many runs have each candidate, in the order of `_candidates.parts`

    def __init__(self, solutions: Sequence[Solution]) -> None:
        self._runs = len(solutions)
        # A part that at most one run lacks is in the first run or in the second.
        first_two = solutions[:2]
        self._candidates = Solution(
            files=list(dict.fromkeys(path for solution in first_two for path in solution.files)),
            sites=list(dict.fromkeys(site for solution in first_two for site in solution.sites)),
            lines=list(dict.fromkeys(line for solution in first_two for line in solution.lines)),
        )
        holders = Counter(part for solution in solutions for part in self._parts_in(solution))
        self._holders = [holders[part] for part in self._candidates.parts]

    def _parts_in(self, solution: Solution) -> set[object]:
        """Return those of the candidate files, sites and lines that this solution has."""
        parts: set[object] = set()
        parts |= set(self._candidates.files).intersection(solution.files)
        parts |= set(self._candidates.lines).intersection(solution.lines)
        parts.update(met_by(self._candidates.sites, solution.sites))
        return parts

    def reference(self, leave_out: Solution | None = None) -> Reference | None:
        """Return what every passing run changes, or None if they share no file. `leave_out` is one of these runs."""
        runs = self._runs - 1 if leave_out else self._runs
        left_out = self._parts_in(leave_out) if leave_out else set()
        holders = dict(zip(self._candidates.parts, self._holders, strict=True))

        def is_shared(part: object) -> bool:
            return holders[part] - (part in left_out) == runs

        shared = Solution(
            files=list(filter(is_shared, self._candidates.files)),
            sites=list(filter(is_shared, self._candidates.sites)),
            lines=list(filter(is_shared, self._candidates.lines)),
        )
        if not runs or not shared.files:
            return None
        name = "the one passing run of this task" if runs == 1 else f"each of the {runs:,} passing runs of this task"
        return Reference(shared, count(runs, "passing run"), name, is_whole=False)
