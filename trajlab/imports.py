"""The project's files that a module depends on, found from its text."""

import re
from collections.abc import Iterator
from pathlib import Path

from trajlab.files import digest
from trajlab.folder import WORK_FOLDER
from trajlab.old_paths import MOVED
from trajlab.roots import FOLDERS, PACKAGE, ROOT

# A pattern, because parsing every module would cost more than some stages do.
_IMPORT = re.compile(
    r"""
    ^[ \t]*
    (?: from[ ]+ (?P<origin>[\w.]+) [ ]+import[ ]+ (?P<members>\([^)]*\)|.*)  # from a.b import c, d
      | import[ ]+ (?P<modules>.*)                                            # import a.b, c
    )""",
    re.MULTILINE | re.VERBOSE,
)
_ABOVE_PACKAGE = PACKAGE.parent


def _imported_names(text: str) -> Iterator[str]:
    """Yield the dotted name of all that is imported. A relative name keeps its leading dots."""
    for origin, members, modules in _IMPORT.findall(text):
        prefix = f"{origin}." if origin.strip(".") else origin
        for name in re.findall(r"[\w.]+", members or modules):
            yield prefix + name


def _top_and_parts(name: str, importer: Path, root: Path) -> tuple[Path, list[str]]:
    """Return the folder from which an import starts, and the names that lead on from there."""
    parts = [part for part in name.split(".") if part]
    leading_dots = len(name) - len(name.lstrip("."))
    if leading_dots:
        return importer.parents[leading_dots - 1], parts
    if parts[0] == PACKAGE.name:
        return _ABOVE_PACKAGE, parts
    return ROOT if parts[0] in FOLDERS else root, parts


class Code:
    """Each file is read once, so an edit made during a run is seen by the next one."""

    def __init__(self, root: Path = ROOT) -> None:
        self._root = root
        self._digests: dict[Path, str] = {}
        self._uses: dict[Path, list[Path]] = {}
        self._entries: dict[Path, dict[str, Path]] = {}
        self._named: dict[str, list[Path]] = {}

    def _inside(self, folder: Path) -> dict[str, Path]:
        if folder not in self._entries:
            self._entries[folder] = {entry.name: entry for entry in folder.iterdir()} if folder.is_dir() else {}
        return self._entries[folder]

    def _module_files(self, folder: Path, name: str) -> Iterator[Path]:
        siblings = self._inside(folder)
        if f"{name}.py" in siblings:
            yield siblings[f"{name}.py"]
        if name in siblings and "__init__.py" in (contents := self._inside(siblings[name])):
            yield contents["__init__.py"]

    def _files_run_by(self, top: Path, parts: list[str]) -> Iterator[Path]:
        """Yield the files that importing a dotted name may run. Most names of libraries lead to none."""
        folder: Path | None = top
        for length, part in enumerate(parts, 1):
            if folder:
                yield from self._module_files(folder, part)
                folder = self._inside(folder).get(part)
            moved_to = MOVED.get(".".join(parts[:length]))
            # `data.loading.inputs` is a new path, and does not use the module that was once called `data.loading`.
            is_new_path = folder and length < len(parts) and f"{parts[length]}.py" in self._inside(folder)
            if moved_to and not is_new_path:
                module = ROOT.joinpath(*moved_to.split("."))
                yield from self._module_files(module.parent, module.name)

    def _imported_files(self, file: Path, text: str) -> Iterator[Path]:
        for name in set(_imported_names(text)):
            if not name.strip("."):  # Prose may hold "import ...".
                continue
            # Only a relative name means something else in another file.
            if name.startswith(".") or name not in self._named:
                self._named[name] = list(self._files_run_by(*_top_and_parts(name, file, self._root)))
            yield from self._named[name]

    def _assets(self, file: Path, text: str) -> Iterator[Path]:
        """Yield the files beside a module that it names in quotes, such as a style sheet or a folder of rules."""
        for name, entry in self._inside(file.parent).items():
            if name.endswith(".py") or name == "__pycache__" or f'"{name}"' not in text:
                continue
            contents = self._inside(entry)
            is_package_or_output = "__init__.py" in contents or WORK_FOLDER in contents
            if not is_package_or_output:
                yield from (path for path in (entry, *contents.values()) if path.is_file())

    def _read(self, file: Path) -> list[Path]:
        """Note the file's digest, and return the files that it uses directly."""
        content = file.read_bytes()
        self._digests[file] = digest(content)
        if file.suffix != ".py":
            return []
        text = content.decode(errors="replace")
        return [*self._imported_files(file, text), *self._assets(file, text)]

    def behind(self, file: Path) -> dict[Path, str]:
        """Return the digests of the file and of all that it imports, directly or not."""
        reached: set[Path] = set()
        waiting = [file.resolve()]
        while waiting:
            current = waiting.pop()
            if current in reached:
                continue
            reached.add(current)
            if current not in self._uses:
                self._uses[current] = self._read(current)
            waiting += self._uses[current]
        return {path: self._digests[path] for path in sorted(reached)}
