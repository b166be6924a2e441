"""What a stage read and wrote. It is committed last, so a file counts only if its manifest vouches for it."""

import json
import platform
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from trajlab.errors import UserError
from trajlab.files import file_digest, write_durably
from trajlab.roots import script_of, stage_files

FORMAT_VERSION = 3  # Version 2 added `title`, `lacking_cause` and `lacking_origin`, and version 3 added the rest.
FOLDER = "manifests"
_LIBRARIES = ("numpy", "pandas", "scipy", "sklearn", "lightgbm", "shap", "umap", "pyarrow", "matplotlib")
# A new release of one of these may change a result. Each is the start of an installed package's folder name.
DISTRIBUTIONS = (*_LIBRARIES, "scikit_learn-", "numba-", "tree_sitter")


class Damaged(UserError):
    """A manifest cannot be read. Running its stage again mends that."""


class Rank(StrEnum):
    """How early a finding comes where the findings of all stages are summed up. The first rank comes first."""

    HEADLINE = "headline"  # a main result
    ACTION = "action"  # something that the reader could change
    NORMAL = "normal"  # never left out of the closing findings, so it is the rank for a doubt about the input
    SECONDARY = "secondary"  # a result that can wait for the report
    DETAIL = "detail"  # a null result, a self-test, or another thing for the reader who studies that stage


@dataclass
class Manifest:
    stage: str
    arguments: dict[str, Any]
    seed: int | None = None
    versions: dict[str, str] = field(default_factory=dict)
    # stage -> file -> digest, which is None for a file that the stage lacked the data to write
    inputs: dict[str, dict[str, str | None]] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    lacking: str = ""  # why the stage stopped for want of data, as a sentence; empty if it did not
    synthetic: bool = False
    findings: list[str] = field(default_factory=list)
    # These two digests tell whether the results can be reused: see reuse.py.
    recipe: str = ""
    kept: str = ""
    format_version: int = FORMAT_VERSION
    title: str = ""  # the first line of the stage's docstring
    # If it stopped only because an earlier stage had: that stage's reason, and its name.
    lacking_cause: str = ""
    lacking_origin: str = ""
    ranks: dict[str, str] = field(default_factory=dict)  # by finding; one that is not here has the normal rank
    script: str = ""  # the whole path of the stage's file
    did_without: list[str] = field(default_factory=list)  # the stages whose files were unmade or out of date
    summed_up: list[str] = field(default_factory=list)  # with `reads_all`, the stages that had findings or marks

    @property
    def has_script(self) -> bool:
        """Whether the stage can still be run, from this checkout or from where it last ran."""
        return Path(self.script).is_file() or any(file.stem == self.stage for file in stage_files())

    @property
    def script_is_gone(self) -> bool:
        """Whether it is certain that the stage was deleted or renamed. Results from another machine cannot tell."""
        return bool(self.script) and Path(self.script).parent.is_dir() and not self.has_script

    def findings_of_rank(self, rank: Rank) -> list[str]:
        return [finding for finding in self.findings if self.ranks.get(finding, Rank.NORMAL) == rank]


def ranked_findings(manifests: Sequence[Manifest]) -> list[tuple[Rank, str, str]]:
    """Return every finding as its rank, its stage and its sentence.

    Within a rank, the stages keep their order. Among headlines the last comes first, since it builds on the others.
    """
    findings = []
    for rank in Rank:
        for manifest in reversed(manifests) if rank is Rank.HEADLINE else manifests:
            findings += [(rank, manifest.stage, finding) for finding in manifest.findings_of_rank(rank)]
    return findings


def versions_in_use() -> dict[str, str]:
    from importlib.metadata import version

    loaded = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    return {"python": platform.python_version(), "trajlab": version("trajlab"), **loaded}


def save(out: Path, manifest: Manifest) -> None:
    content = json.dumps(asdict(manifest), indent=2, default=str)
    write_durably(out / FOLDER / f"{manifest.stage}.json", content.encode())


def _upgraded(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept the cause and the origin of a lack of data in one sentence."""
    if fields["format_version"] == 1:
        parts = re.fullmatch(r"(.*) \(from stage (\d\d)\)", fields.get("lacking", ""), re.DOTALL)
        if parts:
            return fields | {"lacking_cause": parts[1], "lacking_origin": parts[2]}
    return fields


def load(out: Path, stage: str) -> Manifest | None:
    path = out / FOLDER / f"{stage}.json"
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise UserError(f"{out} was written by a newer trajlab: upgrade, or choose another --out")
        return Manifest(**_upgraded(fields))
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is damaged: run `{script_of(stage, out)}` again") from error


def readable(out: Path) -> Iterator[Manifest]:
    """Yield the folder's manifests in the order of their stages."""
    for file in sorted((out / FOLDER).glob("[0-9][0-9]_*.json")):
        with suppress(UserError):  # The stage that needs a damaged manifest reports it.
            if last := load(out, file.stem):
                yield last


def outputs_of(out: Path, stage: str) -> dict[str, str]:
    """Return the files that a stage is known to have written, with their digests."""
    try:
        manifest = load(out, stage)
    except Damaged:
        return {}
    return manifest.outputs if manifest else {}


def first_stale(out: Path, manifest: Manifest) -> str | None:
    """Return the earliest stage, this one or one behind it, whose inputs have since been rewritten."""
    for stage, files in sorted(manifest.inputs.items()):
        earlier = load(out, stage)
        stale = first_stale(out, earlier) if earlier else None
        if stale:
            return stale
        current = earlier.outputs if earlier else {}
        if any(current.get(name) != digest for name, digest in files.items()):
            return manifest.stage
    return None


def vouch_for(out: Path, stage: str, name: str) -> Manifest:
    """Return the manifest of `stage`, once it is certain that its file `name` is whole and up to date."""
    manifest = load(out, stage)
    if manifest is None:
        raise UserError(f"{out / name} has not been made: run stage {stage[:2]} first (`{script_of(stage, out)}`)")
    if manifest.script_is_gone:
        raise UserError(f"{out / name} is out of date: its stage, {manifest.script}, has been deleted or renamed")
    if stale := first_stale(out, manifest):
        raise UserError(
            f"{out / name} is out of date: run stage {stale[:2]} (`{script_of(stale, out)}`) and those after it again"
        )
    path = out / name
    if name in manifest.outputs and not (path.is_file() and file_digest(path) == manifest.outputs[name]):
        raise UserError(f"{path} is missing or was changed: run stage {stage[:2]} again (`{script_of(stage, out)}`)")
    return manifest
