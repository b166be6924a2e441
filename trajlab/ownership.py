"""Tell trajlab's files in an output folder from the user's, who may keep runs there in a folder called `files`."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from trajlab import manifest
from trajlab.errors import UserError
from trajlab.files import LISTING
from trajlab.folder import OUTPUTS, WORK_FOLDER

# No manifest lists the files in these folders, and an interrupted stage leaves them behind.
_ALWAYS_OURS = (
    WORK_FOLDER,
    "store/shards",
    "store/unpacked",
    "store/per_run",
    "judgements/answers",
    "store/hub",
    "judgements/cache",
    "judgements/verdicts",
    "demo_corpus",
    "deleted_stages",
)
# The folders that a stage fills by itself, by its number. They are trajlab's only where that stage has run.
_FILLED_BY = {
    "30": ("judgements",),
    "31": ("judgements",),
    "40": ("captures", "predictions"),
    "41": ("captures",),
    "42": ("probes",),
}
_SHARED = ("files", "figures", "marks", manifest.FOLDER)  # These may be left empty.
_UNFINISHED = re.compile(r"\..+\.\d+\.part")  # what `atomic` leaves when it is killed


def _places_of(out: Path, stage: str) -> Iterator[str]:
    """Yield the files and folders under `out` that the stage has written."""
    yield f"{stage}.txt"
    yield f"{manifest.FOLDER}/{stage}.json"
    yield from _FILLED_BY.get(stage[:2], ())
    last = manifest.load(out, stage)
    for place in last.outputs if last else ():
        yield place
        if place.endswith(LISTING) and (out / place).is_file():
            folder = place.removesuffix(LISTING)
            yield from (folder + name for name in json.loads((out / place).read_bytes()))


class OutputFolder:
    """A folder to which trajlab has written."""

    def __init__(self, out: Path) -> None:
        self._out = out

    @cached_property
    def _ours(self) -> set[str]:
        places = set(_ALWAYS_OURS)
        try:
            for file in (self._out / manifest.FOLDER).glob("[0-9][0-9]_*.json"):
                places.update(_places_of(self._out, file.stem))
        except (UserError, ValueError, OSError):
            # With a damaged record, only the names are left to go by. Results must never be read back as runs.
            return {entry.name for entry in self._out.iterdir() if OUTPUTS.fullmatch(entry.name)}
        return places

    @cached_property
    def _above_ours(self) -> set[str]:
        return {*_SHARED, *(str(folder) for place in self._ours for folder in PurePosixPath(place).parents)}

    def users_part(self, place: str) -> list[Path]:
        """Return the user's files and folders at or below this place, which is relative to the output folder."""
        path = self._out / place
        if place in self._ours or _UNFINISHED.fullmatch(path.name):
            return []
        if place not in self._above_ours:
            return [path]
        try:
            names = sorted(entry.name for entry in path.iterdir())
        except OSError:  # The caller meets the same error, and reports it.
            return [path]
        return [part for name in names for part in self.users_part(f"{place}/{name}")]


def without_outputs(folder: Path, names: list[str]) -> tuple[list[Path], list[Path]]:
    """Split a folder's entries into the paths that may hold input, and those that hold only trajlab's outputs."""
    if WORK_FOLDER not in names:
        return [folder / name for name in names], []
    output_folder = OutputFolder(folder)
    inputs = []
    outputs = []
    for name in names:
        if users_part := output_folder.users_part(name):
            inputs += users_part
        else:
            outputs.append(folder / name)
    return inputs, outputs
