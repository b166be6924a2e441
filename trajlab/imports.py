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


def _imported_names(text: str) -> Iterator[str]:
    """Yield the dotted name of all that is imported. A relative name keeps its leading dots."""
    for origin, members, modules in _IMPORT.findall(text):
        prefix = f"{origin}." if origin.strip(".") else origin
        for name in re.findall(r"[\w.]+", members or modules):
            yield prefix + name


def _possible_modules(name: str, importer: Path, root: Path) -> Iterator[Path]:
    """Yield the paths, without a suffix, that importing `name` may run. Most names of libraries lead to no file."""
    parts = [part for part in name.split(".") if part]
    if not parts:
        return
    leading_dots = len(name) - len(name.lstrip("."))
    if leading_dots:
        top = importer.parents[leading_dots - 1]
    elif parts[0] == PACKAGE.name:
        top = PACKAGE.parent
    elif parts[0] in FOLDERS:
        top = ROOT
    else:
        top = root
    for length in range(1, len(parts) + 1):
        yield top.joinpath(*parts[:length])
        moved_to = MOVED.get(".".join(parts[:length]))
        # `data.loading.inputs` is a new path, and does not use the module that was once called `data.loading`.
        if moved_to and not top.joinpath(*parts[: length + 1]).with_suffix(".py").is_file():
            yield ROOT.joinpath(*moved_to.split("."))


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

    def _files_named(self, name: str, importer: Path) -> Iterator[Path]:
        for module in _possible_modules(name, importer, self._root):
            siblings = self._inside(module.parent)
            if f"{module.name}.py" in siblings:
                yield siblings[f"{module.name}.py"]
            if module.name in siblings and "__init__.py" in self._inside(module):
                yield module / "__init__.py"

    def _imported_files(self, file: Path, text: str) -> Iterator[Path]:
        for name in set(_imported_names(text)):
            # Only a relative name means something else in another file.
            if name.startswith(".") or name not in self._named:
                self._named[name] = list(self._files_named(name, file))
            yield from self._named[name]

    def _assets(self, file: Path, text: str) -> Iterator[Path]:
        """Yield the files beside a module that it names in quotes, such as a style sheet or a folder of rules."""
        for name, entry in self._inside(file.parent).items():
            if f'"{name}"' not in text or entry.suffix == ".py" or name == "__pycache__":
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
