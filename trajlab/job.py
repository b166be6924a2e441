"""One execution of one stage: its only door to the output folder."""

from __future__ import annotations

import argparse
import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from trajlab import manifest, plots
from trajlab.earlier import EarlierStage, earlier_stages
from trajlab.errors import EarlierStageLacked, UserError
from trajlab.files import LISTING, digest, file_digest, listing_of, move_files, write_atomically
from trajlab.folder import locked
from trajlab.log import Log
from trajlab.manifest import Rank
from trajlab.marks import Mark, marks_place, write_marks
from trajlab.masking import mask
from trajlab.parallel import parallel_map
from trajlab.tables import Row, read_table, write_masked_table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from numpy.typing import NDArray

    from trajlab.stage import Stage

Result = TypeVar("Result")


def place_of(name: str) -> str:
    """Return where a declared file lies under the output folder. A name that ends in "/" is a folder of files."""
    if "/" in name or name.endswith(".html"):
        return name
    return f"figures/{name}" if name.endswith((".png", ".svg")) else f"files/{name}"


class Job:
    def __init__(self, stage: Stage, args: argparse.Namespace, scratch: Path, lane: str = "") -> None:
        self.stage = stage
        self.args = args
        self.out: Path = args.out
        self.log = Log()
        self.manifest = manifest.Manifest(stage.name, dict(vars(args)), getattr(args, "seed", None), title=stage.title)
        self.discarded = False
        self.reused = False
        self.remark = ""  # printed beside the stage's name, and kept in no result
        # `commit` sets these three.
        self.previous: manifest.Manifest | None = None  # of the stage's last run
        self.removed: list[str] = []  # the files of that run which this one did not make again
        self.has_news = False  # whether its files or findings differ from that run's
        self._lane = lane
        self._held = ExitStack()
        self._scratch = scratch
        self._after_commit: list[Callable[[], None]] = []

    def _writer_of(self, name: str) -> manifest.Manifest:
        writers = [stage for stage, names in self.stage.reads.items() if name in names]
        if not writers:
            raise LookupError(f"{self.stage.name} reads {name}: add it to `reads` in its STAGE")
        place = place_of(name)
        try:
            earlier = manifest.vouch_for(self.out, writers[0], place)
        except UserError:
            self.manifest.did_without = sorted({*self.manifest.did_without, writers[0]})
            raise
        self.manifest.inputs.setdefault(earlier.stage, {})[place] = earlier.outputs.get(place)
        self.manifest.synthetic |= earlier.synthetic
        return earlier

    def _lack_of(self, name: str) -> EarlierStageLacked | None:
        earlier = self._writer_of(name)
        if place_of(name) in earlier.outputs:
            return None
        if earlier.lacking_origin:
            return EarlierStageLacked(earlier.lacking_cause, earlier.lacking_origin)
        return EarlierStageLacked(earlier.lacking or f"not enough data for {name}", earlier.stage)

    def why_lacking(self, name: str) -> str:
        """Return why an earlier stage ran without writing `name`, or nothing if the file is there."""
        return str(self._lack_of(name) or "")

    def why_missing(self, name: str) -> str:
        """Like `why_lacking`, for a file that the stage can do without: it may also be unmade or out of date."""
        try:
            return self.why_lacking(name)
        except UserError as problem:
            return str(problem)

    def state_of_input(self, name: str) -> str | None:
        """Return the digest of a file that the stage reads, or why there is none."""
        return self.why_missing(name) or self._writer_of(name).outputs[place_of(name)]

    def input(self, name: str) -> Path:
        """Return the path of a declared file, once it is certain to be whole and up to date."""
        if lack := self._lack_of(name):
            raise lack
        return self.out / place_of(name)

    def earlier_stages(self) -> dict[str, EarlierStage]:
        """Return the findings, figures and marks of every lower-numbered stage that has any, by name."""
        if not self.stage.reads_all:
            raise LookupError(f"{self.stage.name} reads every earlier stage: add `reads_all=True` to its STAGE")
        stages = earlier_stages(self.out, self.stage.name)
        self.manifest.summed_up = list(stages)
        return stages

    def output(self, name: str) -> Path:
        """Return where to write a declared file. It moves into place when the stage has ended well."""
        if name not in self.stage.writes:
            raise LookupError(f"{self.stage.name} writes {name}: add it to `writes` in its STAGE")
        path = self._scratch / place_of(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def read_table(self, name: str) -> pd.DataFrame:
        return read_table(self.input(name))

    def write_table(self, name: str, table: pd.DataFrame | Iterable[Row], columns: Sequence[str] = ()) -> None:
        write_masked_table(self.output(name), table, columns)

    def write_marks(self, marks: Iterable[Mark]) -> None:
        """Say something about steps or runs. The report and the viewer show it. Call this once, with all marks."""
        if not self.stage.marks:
            raise LookupError(f"{self.stage.name} writes marks: add `marks=True` to its STAGE")
        write_marks(self._scratch, self.stage.name, marks)

    def read_array(self, name: str) -> NDArray[Any]:
        import numpy as np

        array: NDArray[Any] = np.load(self.input(name), allow_pickle=False)
        return array

    def write_array(self, name: str, array: NDArray[Any]) -> None:
        import numpy as np

        content = io.BytesIO()
        np.save(content, array, allow_pickle=False)
        self.output(name).write_bytes(content.getvalue())

    @property
    def vector_places(self) -> dict[str, str]:
        """Return, for each declared PNG, where its copy as PDF or SVG lies. It is empty if none was asked for."""
        file_format = getattr(self.args, "figure_format", None)
        if file_format not in plots.VECTOR_FORMATS:
            return {}
        pictures = [name for name in self.stage.writes if name.endswith(".png")]
        places = {name: place_of(name).removesuffix("png") + file_format for name in pictures}
        # A stage that declares such a file draws it by itself.
        return {name: place for name, place in places.items() if place not in self.stage.places}

    def write_figure(self, name: str, figure: Figure) -> None:
        """Write a declared PNG, which the report embeds, and beside it a copy in the format of --figure_format."""
        self.output(name).write_bytes(plots.render(figure, self.manifest.synthetic))
        if place := self.vector_places.get(name):
            (self._scratch / place).write_bytes(plots.render_vector(figure, self.args.figure_format))

    def map(self, function: Callable[..., Result], items: Sequence[Any], *shared: Any, label: str) -> Iterator[Result]:
        return parallel_map(function, items, *shared, workers=self.args.workers, label=label)

    def finding(self, sentence: str, rank: Rank = Rank.NORMAL) -> None:
        """Say it in the log, and again in the report and the summary that ends a run, where `rank` sets its place."""
        sentence = mask(sentence).text
        self.log.say(sentence)
        self.manifest.findings.append(sentence)
        if rank != Rank.NORMAL:
            self.manifest.ranks[sentence] = Rank(rank).value

    def discard(self) -> None:
        """End as a dry run: the last results, log and manifest stay as they are."""
        self.discarded = True

    def hold_folder(self) -> None:
        """Wait for the lock of the whole folder. One --shard of a batch needs it to write what all shards share."""
        if self._lane:
            self._held.enter_context(locked(self.out, wait=True))
            self._lane = ""

    def close(self) -> None:
        self._held.close()

    def after_commit(self, tidy: Callable[[], None]) -> None:
        self._after_commit.append(tidy)

    def _given_up(self, previous: dict[str, str], declared: Sequence[str]) -> set[str]:
        """Return the files that the stage no longer declares, unless the user or another stage has taken them over."""
        undeclared = {place for place in previous if place not in declared and not place.endswith(LISTING)}
        if not undeclared:
            return set()
        for file in (self.out / manifest.FOLDER).glob("*.json"):
            if file.stem != self.stage.name:
                undeclared -= manifest.outputs_of(self.out, file.stem).keys()
        untouched = set()
        for place in undeclared:
            file = (self.out / place).resolve()
            if self.out.resolve() in file.parents and file.is_file() and file_digest(file) == previous[place]:
                untouched.add(place)
        return untouched

    def _prepare_folders(self, places: Sequence[str]) -> None:
        """Make the folders of these places, and stop before any file has moved if one cannot be written to."""
        for folder in {(self.out / place).parent for place in places}:
            with suppress(FileExistsError):  # A file in the folder's place is refused below.
                folder.mkdir(parents=True, exist_ok=True)
            if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
                raise UserError(f"cannot write to {folder}: make it a writable folder, or choose another --out")

    def commit(self, log_text: str) -> None:
        """Move the results into place. All is written first, so a full disk leaves the last results as they were."""
        self.hold_folder()
        with suppress(manifest.Damaged):  # It is replaced below.
            self.previous = manifest.load(self.out, self.stage.name)
        previous = self.previous.outputs if self.previous else {}
        declared = [place_of(name) for name in self.stage.writes]
        declared += self.vector_places.values()
        if self.stage.marks:
            declared.append(marks_place(self.stage.name))
        folders = [place for place in declared if place.endswith("/")]
        made = [place for place in declared if place not in folders and (self._scratch / place).exists()]

        self.manifest.outputs = {place: file_digest(self._scratch / place) for place in made}
        for folder in folders:
            self.manifest.outputs[folder + LISTING] = digest(listing_of(self._scratch / folder))
        self.manifest.versions = manifest.versions_in_use()
        log_file = f"{self.stage.name}.txt"
        write_atomically(self._scratch / log_file, log_text.encode())
        manifest.save(self._scratch, self.manifest)

        # The manifest moves last, because it is what vouches for the others.
        moves = [*made, log_file, f"{manifest.FOLDER}/{self.stage.name}.json"]
        self._prepare_folders([*moves, *(folder + LISTING for folder in folders)])
        removed = []
        for folder in folders:
            removed += move_files(self._scratch / folder, self.out / folder)
        # A file that only an earlier run made would pass for this run's.
        not_made_again = set(declared).intersection(previous) - set(made)
        for place in not_made_again | self._given_up(previous, declared):
            with suppress(FileNotFoundError):
                (self.out / place).unlink()
                removed.append(self.out / place)
        self.removed = sorted(file.relative_to(self.out).as_posix() for file in removed)
        previous_findings = manifest.ranked_findings([self.previous]) if self.previous else []
        has_new_findings = previous_findings != manifest.ranked_findings([self.manifest])
        self.has_news = previous != self.manifest.outputs or has_new_findings
        for place in moves:
            (self._scratch / place).replace(self.out / place)
        for tidy in self._after_commit:
            tidy()
