"""What the earlier stages left, as the report reads it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from data.store import INDEX, Store
from figures.report.markup import Content, Html, folded, picture, tag
from figures.report.terms import terms_note
from trajlab import manifest
from trajlab.earlier import SCRIPT_IS_GONE
from trajlab.errors import UserError
from trajlab.job import Job
from trajlab.manifest import Rank
from trajlab.masking import mask
from trajlab.tables import read_rows

MAX_LOG = 150_000  # characters
# These stages run only when they are named. Their sections are left out until they have run.
ON_REQUEST = {
    "33_ask": "it needs a question and a model, and runs only when named",
    "42_probes": "it needs a model, and runs only when named",
    "43_steering": "it needs a model, and runs only when named",
    "58_curate": "it exports training data, and runs only when named",
    "59_validate": "it needs labels, and runs only when named",
}
_TEXT_COLUMNS = ("a", "b", "failing_tests", "evidence", "examples", "question", "answer", "label", "cause")

Row = dict[str, Any]


def grouped(rows: Iterable[Row], column: str) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[column], []).append(row)
    return groups


def _picture(file: Path) -> Html:
    return picture(file, file.stem.replace("_", " "))


class Results:
    """The earlier stages' findings, tables, figures and logs, as far as they are whole and up to date."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.store = Store(job.input(INDEX))
        self.runs = read_rows(job.input("runs.csv"))
        self.earlier = job.earlier_stages()
        self.absent: dict[str, str] = {}  # why a stage has no results, or only some
        self.pending: list[str] = []  # those of them that have yet to run on this input, and that a default run adds
        self.findings: dict[str, list[str]] = {}  # of every stage whose results stand
        for stage in sorted({*job.stage.reads, *self.earlier}):
            self._take(stage)

    def _problem_with(self, stage: str) -> str:
        if files := self._job.stage.reads.get(stage):
            try:
                self._job.why_lacking(files[0])  # Too little data is no problem: the stage's log explains it.
            except UserError as problem:
                return str(problem)
        return self.earlier[stage].problem if stage in self.earlier else ""

    def _first_to_renew(self, stage: str) -> str | None:
        """Return the stage from which a default run would renew this one's results, if they are out of date."""
        try:
            last = manifest.load(self._job.out, stage)
            # A stage that runs only when named records no recipe. Nor did the first releases, for any stage.
            is_default = last and (last.recipe or stage in self._job.stage.reads) and stage not in ON_REQUEST
            return manifest.first_stale(self._job.out, last) if last and is_default else None
        except UserError:  # A damaged manifest is named as the stage's problem.
            return None

    def _take(self, stage: str) -> None:
        problem = self._problem_with(stage)
        if not (self._job.out / manifest.FOLDER / f"{stage}.json").exists():
            self.absent[stage] = ON_REQUEST.get(stage, "it has not been run")
            if stage not in ON_REQUEST:
                self.pending.append(stage)
        elif problem and problem != SCRIPT_IS_GONE and (first := self._first_to_renew(stage)):
            self.absent[stage] = f"its results are out of date: run stage {first[:2]} and those after it again"
            self.pending.append(stage)
        elif problem:
            # The report is mailed, so it names files from the output folder on.
            self.absent[stage] = problem.removeprefix(f"{self._job.out}/")
        elif last := manifest.load(self._job.out, stage):
            self.findings[stage] = last.findings
            if last.lacking:
                self.absent[stage] = last.lacking

    def ranked(self, stage: str, *ranks: Rank) -> list[str]:
        """Return the stage's findings that have one of these ranks, in the order of the ranks."""
        if not self.findings.get(stage):
            return []
        return [finding for rank in ranks for finding in self.earlier[stage].manifest.findings_of_rank(rank)]

    def rows(self, name: str) -> list[Row]:
        if self._job.why_missing(name):
            return []
        return read_rows(self._job.input(name), text=_TEXT_COLUMNS)

    def picture(self, name: str) -> Content:
        if self._job.why_missing(name):
            return ""
        return _picture(self._job.input(name))

    def figures(self, stage: str) -> Content:
        return [_picture(self._job.out / place) for place in self.earlier[stage].figures]

    def has_marks(self, stage: str) -> bool:
        return stage in self.findings and stage in self.earlier and self.earlier[stage].has_marks

    def log(self, stage: str) -> Html:
        file = self._job.out / f"{stage}.txt"
        text = file.read_text(encoding="utf-8", errors="replace") if file.is_file() else "It has been deleted."
        if len(text) > MAX_LOG:
            whole_lines = mask(text).text[:MAX_LOG].rpartition("\n")[0]
            text = f"{whole_lines}\n[The rest is in {file.name}.]"
        return folded(f"The log of stage {stage}, with all its statistics", terms_note(text), tag("pre", text))

    def runs_by_system(self) -> dict[str, list[Row]]:
        return dict(sorted(grouped(self.runs, "agent_system").items()))
