"""Which files are parsed together, because a scaffold spreads one run over them. Content still tells the format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data.readers import agentless, atif, openhands_completions, openhands_sdk, swe_agent_sides

HARBOR, SWE_AGENT, CONTINUED, CUSTOM = "harbor trial", "swe-agent files", "continued atif", "parse_custom"


@dataclass(frozen=True)
class Source:
    files: tuple[Path, ...]
    kind: str = ""
    top: Path | None = None  # of a Harbor trial, or of what `parse_custom` is given
    unpacked: tuple[Path, ...] = ()  # where the files really lie, if some are members of an archive

    @property
    def stored_at(self) -> tuple[Path, ...]:
        return self.unpacked or self.files


def _trial_folders(files: Sequence[Path]) -> set[Path]:
    """Folders with a `result.json` and an agent's folder, directly or for each step."""
    results = {file.parent for file in files if file.name == "result.json"}
    trials: set[Path] = set()
    for file in files if results else ():
        for folder in file.parents:
            if folder.name == "agent":
                trials |= {folder.parents[2] if folder.parent.parent.name == "steps" else folder.parent} & results
    return trials


def bundle(files: dict[Path, Path]) -> list[Source]:
    """`files` maps each file to where it really lies."""
    listed = list(files)
    trials = _trial_folders(listed)
    continued = {first for file in listed if (first := atif.first_part(file))}
    stage_folders = {file.parent for file in listed if agentless.tree_of(file)}
    groups: dict[tuple[str, Path], list[Path]] = {}
    for file in listed:
        if trials and (trial := next((folder for folder in file.parents if folder in trials), None)):
            key = HARBOR, trial
        elif swe_agent_sides.SIDE_FILE.fullmatch(file.name):
            key = SWE_AGENT, file.parent / swe_agent_sides.instance_of(file)
        elif continued and (atif.first_part(file) or file) in continued:
            key = CONTINUED, atif.first_part(file) or file
        elif stage_folders and (agentless.tree_of(file) or (file.name == "args.json" and file.parent in stage_folders)):
            key = "agentless", file.parent.parent
        elif folder := openhands_sdk.conversation_folder(file):
            key = "openhands-sdk", folder
        else:
            key = ("completions", file.parent) if openhands_completions.shares_folder(file) else ("", file)
        groups.setdefault(key, []).append(file)
    return [
        Source(
            tuple(members),
            kind,
            top if kind == HARBOR else None,
            real if (real := tuple(files[file] for file in members)) != tuple(members) else (),
        )
        for (kind, top), members in groups.items()
    ]
