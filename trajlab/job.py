"""One execution of one stage: its only door to the output folder."""

from __future__ import annotations

import argparse
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from trajlab import manifest, plots
from trajlab.errors import NotEnoughData, UserError
from trajlab.files import LISTING, file_digest, move_files, write_atomically
from trajlab.log import Log
from trajlab.parallel import parallel_map
from trajlab.tables import Row, read_table, write_table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from numpy.typing import NDArray

    from trajlab.stage import Stage

Result = TypeVar("Result")


def place_of(name: str) -> str:
    """Where a declared file lies under the output folder. A name that ends in "/" is a folder of files."""
    if "/" in name or name.endswith(".html"):
        return name
    return f"figures/{name}" if name.endswith((".png", ".svg")) else f"files/{name}"


class Job:
    def __init__(self, stage: Stage, args: argparse.Namespace, scratch: Path) -> None:
        self.stage = stage
        self.args = args
        self.out: Path = args.out
        self.log = Log()
        self.manifest = manifest.Manifest(stage.name, dict(vars(args)), getattr(args, "seed", None))
        self.discarded = False
        self._scratch = scratch
        self._after_commit: list[Callable[[], None]] = []

    def _writer_of(self, name: str) -> manifest.Manifest:
        writers = [stage for stage, names in self.stage.reads.items() if name in names]
        if not writers:
            raise LookupError(f"{self.stage.name} reads {name}: add it to `reads` in its STAGE")
        place = place_of(name)
        earlier = manifest.vouch_for(self.out, writers[0], place)
        self.manifest.inputs.setdefault(earlier.stage, {})[place] = earlier.outputs.get(place)
        self.manifest.synthetic |= earlier.synthetic
        return earlier

    def why_lacking(self, name: str) -> str:
        """Why an earlier stage ran without writing `name`; empty if the file is there."""
        earlier = self._writer_of(name)
        if place_of(name) in earlier.outputs:
            return ""
        reason = earlier.lacking or f"not enough data for {name}"
        return reason if "(from stage" in reason else f"{reason} (from stage {earlier.stage[:2]})"

    def why_missing(self, name: str) -> str:
        """For a file that the stage can do without: also if it was never made, or is out of date."""
        try:
            return self.why_lacking(name)
        except UserError as problem:
            return str(problem)

    def input(self, name: str) -> Path:
        if reason := self.why_lacking(name):
            raise NotEnoughData(reason)
        return self.out / place_of(name)

    def output(self, name: str) -> Path:
        """Where to write a declared file. It moves into place when the stage has ended well."""
        if name not in self.stage.writes:
            raise LookupError(f"{self.stage.name} writes {name}: add it to `writes` in its STAGE")
        path = self._scratch / place_of(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def read_table(self, name: str) -> pd.DataFrame:
        return read_table(self.input(name))

    def write_table(self, name: str, table: pd.DataFrame | Iterable[Row], columns: Sequence[str] = ()) -> None:
        write_table(self.output(name), table, columns)

    def read_array(self, name: str) -> NDArray[Any]:
        import numpy as np

        array: NDArray[Any] = np.load(self.input(name), allow_pickle=False)
        return array

    def write_array(self, name: str, array: NDArray[Any]) -> None:
        import numpy as np

        content = io.BytesIO()
        np.save(content, array, allow_pickle=False)
        self.output(name).write_bytes(content.getvalue())

    def write_figure(self, name: str, figure: Figure) -> None:
        self.output(name).write_bytes(plots.render(figure, self.manifest.synthetic))

    def map(self, function: Callable[..., Result], items: Sequence[Any], *shared: Any, label: str) -> Iterator[Result]:
        return parallel_map(function, items, *shared, workers=self.args.workers, label=label)

    def finding(self, sentence: str) -> None:
        """Say it in the log, and again in the summary that ends a run."""
        self.log.say(sentence)
        self.manifest.findings.append(sentence)

    def discard(self) -> None:
        """For a dry run: the last results, log and manifest stay as they are."""
        self.discarded = True

    def after_commit(self, tidy: Callable[[], None]) -> None:
        self._after_commit.append(tidy)

    def commit(self, log_text: str) -> None:
        previous = manifest.load(self.out, self.stage.name)
        for place in map(place_of, self.stage.writes):
            made, target = self._scratch / place, self.out / place
            if place.endswith("/"):
                self.manifest.outputs[place + LISTING] = move_files(made, target)
            elif made.exists():
                self.manifest.outputs[place] = file_digest(made)
                target.parent.mkdir(parents=True, exist_ok=True)
                made.replace(target)
            elif previous and place in previous.outputs:
                target.unlink(missing_ok=True)  # or an earlier run's file would pass for this run's
        write_atomically(self.out / f"{self.stage.name}.txt", log_text.encode())
        self.manifest.versions = manifest.versions_in_use()
        manifest.save(self.out, self.manifest)
        for tidy in self._after_commit:
            tidy()
