"""What is known of the agent's file system as a run goes on."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from data.actions.paths import is_literal, resolve


@dataclass(slots=True)
class Workspace:
    root: str = ""
    cwd: str = "."
    previous_cwd: str = "."
    open_file: str = ""  # of the window tools
    written: dict[str, str] = field(default_factory=dict)  # the text of files that the agent wrote whole
    seen: set[str] = field(default_factory=set)  # files that were there before the agent wrote to them
    made: set[str] = field(default_factory=set)  # files and folders that the agent made

    def path(self, word: str) -> str:
        return resolve(word, self.cwd, self.root)

    def paths(self, words: Iterable[str]) -> list[str]:
        return [resolve(word, self.cwd, self.root) for word in words if is_literal(word)]

    def write(self, path: str, text: str | None, append: bool = False) -> None:
        if not append and path not in self.seen:
            self.made.add(path)
        if text is not None:
            self.written[path] = self.written.get(path, "") + text if append else text
        elif not append:
            self.written.pop(path, None)

    def is_own(self, path: str) -> bool:
        """Whether the agent made this file, or a folder above it."""
        while path and path not in self.made:
            path = path.rpartition("/")[0]
        return bool(path)
