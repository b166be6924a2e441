"""Move the results of a stage whose script is gone out of the way, so that they cannot pass for current ones."""

import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from trajlab import kept, manifest
from trajlab.files import LISTING, file_digest
from trajlab.manifest import Manifest
from trajlab.text import printable

FOLDER = "deleted_stages"


def _files_of(out: Path, gone: Manifest, taken_over: set[str]) -> Iterator[str]:
    """Yield the places of the stage's files, unless the user or another stage has since written there."""
    for place, expected in gone.outputs.items():
        file = out / place
        if place in taken_over or not file.is_file() or file_digest(file) != expected:
            continue
        if place.endswith(LISTING):
            yield from (place.removesuffix(LISTING) + name for name in json.loads(file.read_bytes()))
        yield place
    yield f"{gone.stage}.txt"
    # The manifest goes last, so that the next run finishes a move that was cut short.
    yield f"{manifest.FOLDER}/{gone.stage}.json"


def _unused_folder(out: Path, stage: str) -> Path:
    names = (stage if number == 1 else f"{stage}-{number}" for number in count(1))
    return next(out / FOLDER / name for name in names if not (out / FOLDER / name).exists())


def set_aside_deleted_stages(out: Path) -> list[str]:
    """Move each such stage's files to a folder of their own, and return a note for each stage."""
    manifests = list(manifest.readable(out))
    gone_stages = [last for last in manifests if last.script_is_gone]
    taken_over = {place for last in manifests if last not in gone_stages for place in last.outputs}
    notes = []
    for gone in gone_stages:
        folder = _unused_folder(out, Path(gone.stage).name)
        kept.file_of(out, Path(gone.stage).name).unlink(missing_ok=True)
        for place in list(_files_of(out, gone, taken_over)):
            file = (out / place).resolve()
            if file.is_file() and file.is_relative_to(out.resolve()):
                target = folder / file.relative_to(out.resolve())
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
        notes.append(printable(f"note: {gone.script} has been deleted or renamed, so its results moved to {folder}."))
    for last in manifests:
        # These results are from an older release or another machine, where the script may still exist.
        if not last.has_script and last not in gone_stages:
            notes.append(printable(f"note: {last.stage} is not among the stages, so its results may be out of date."))
    return notes
