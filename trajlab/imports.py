"""The project's files that a module depends on, found from its text."""

import re
from collections.abc import Iterator
from pathlib import Path

from trajlab.files import digest
from trajlab.folder import WORK_FOLDER
from trajlab.roots import ROOT

# Parsing every module would cost more than some stages do.
_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +import +(\([^)]*\)|.*)|import +(.*))", re.MULTILINE)
_PACKAGE = Path(__file__).resolve().parent


def _named_modules(file: Path, text: str, root: Path) -> Iterator[Path]:
    """Without their suffix. Some are names inside a module, or libraries, and so no files."""
    for origin, members, plain in _IMPORT.findall(text):
        dots = len(origin) - len(origin.lstrip("."))
        for name in re.findall(r"[\w.]+", members or plain):
            parts = [part for part in f"{origin}.{name}".split(".") if part]
            top = file.parents[dots - 1] if dots else _PACKAGE.parent if parts[:1] == [_PACKAGE.name] else root
            yield from (top.joinpath(*parts[:length]) for length in range(1, len(parts) + 1))


class Code:
    """Each file is read once, so an edit made during a run is seen by the next one."""

    def __init__(self, root: Path = ROOT) -> None:
        self._root = root
        self._digests: dict[Path, str] = {}
        self._uses: dict[Path, list[Path]] = {}
        self._entries: dict[Path, dict[str, Path]] = {}

    def _inside(self, folder: Path) -> dict[str, Path]:
        if folder not in self._entries:
            self._entries[folder] = {entry.name: entry for entry in folder.iterdir()} if folder.is_dir() else {}
        return self._entries[folder]

    def _read(self, file: Path) -> list[Path]:
        self._digests[file] = digest(content := file.read_bytes())
        if file.suffix != ".py":
            return []
        text, used = content.decode(errors="replace"), []
        for module in set(_named_modules(file, text, self._root)):
            beside = self._inside(module.parent)
            used.append(beside.get(f"{module.name}.py"))
            used.append(self._inside(module).get("__init__.py") if module.name in beside else None)
        for name, entry in self._inside(file.parent).items():  # what it opens by name, such as a style sheet
            is_code = entry.suffix == ".py" or name == "__pycache__"
            if f'"{name}"' in text and not is_code and not {"__init__.py", WORK_FOLDER} & self._inside(entry).keys():
                used += [inner for inner in (entry, *self._inside(entry).values()) if inner.is_file()]
        return list(filter(None, used))

    def behind(self, file: Path) -> dict[Path, str]:
        """The digests of the file and of all that it imports, directly or not."""
        found, waiting = set(), [file.resolve()]
        while waiting:
            if (current := waiting.pop()) not in found:
                found.add(current)
                if current not in self._uses:
                    self._uses[current] = self._read(current)
                waiting += self._uses[current]
        return {path: self._digests[path] for path in sorted(found)}
