"""What the stages before one have to say, for a stage that sums up all the others."""

from dataclasses import dataclass
from pathlib import Path

from trajlab import manifest
from trajlab.errors import UserError
from trajlab.manifest import Manifest
from trajlab.marks import Mark, marks_place, read_marks

SCRIPT_IS_GONE = "its script has been deleted or renamed"


@dataclass
class EarlierStage:
    out: Path
    manifest: Manifest
    problem: str = ""  # why its results must not be shown; empty if they stand

    @property
    def has_marks(self) -> bool:
        return marks_place(self.manifest.stage) in self.manifest.outputs

    @property
    def figures(self) -> list[str]:
        """Return where its pictures lie under the output folder."""
        return [place for place in self.manifest.outputs if place.endswith(".png")]

    @property
    def shown_files(self) -> list[str]:
        if self.has_marks:
            return [*self.figures, marks_place(self.manifest.stage)]
        return self.figures

    def marks(self) -> list[Mark]:
        return read_marks(self.out, self.manifest.stage)


def _problem_with(earlier: EarlierStage) -> str:
    name = earlier.manifest.stage
    if not earlier.manifest.has_script:
        return SCRIPT_IS_GONE
    try:
        for place in (f"{name}.txt", *earlier.shown_files):
            manifest.vouch_for(earlier.out, name, place)
    except UserError as problem:
        return str(problem)
    return ""


def earlier_stages(out: Path, before: str) -> dict[str, EarlierStage]:
    """Return, by name, the stages with a lower number than `before` that have left findings or marks in `out`."""
    stages = {}
    for file in sorted((out / manifest.FOLDER).glob("*.json")):
        name = file.stem
        if name[:2] >= before[:2]:
            continue
        try:
            last = manifest.load(out, name)
        except manifest.Damaged as problem:
            stages[name] = EarlierStage(out, Manifest(name, {}), str(problem))
            continue
        if last is None:
            continue
        earlier = EarlierStage(out, last)
        if last.findings or earlier.has_marks:
            earlier.problem = _problem_with(earlier)
            stages[name] = earlier
    return stages
