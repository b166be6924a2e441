"""Find the stage folders, in a checkout or in an installed wheel."""

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

from trajlab.errors import UserError

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "stages" if (PACKAGE / "stages").is_dir() else PACKAGE.parent
# In the order in which imports may point: a folder imports only from those before it.
FOLDERS = ("data", "metrics", "graphs", "judge", "harness", "model", "experiments", "figures")

# Each folder of a user's modules, and whether trajlab put it on the path.
_users_folders: dict[Path, bool] = {}


def put_on_path(root: str = str(ROOT)) -> None:
    """Put the stage folders first on the import path, since users have folders called `data` and `model` too."""
    if sys.path[0] != root:
        sys.path.insert(0, root)


def put_last_on_path(folder: Path) -> None:
    """Make a user's modules importable, without hiding any of ours."""
    is_new = str(folder) not in sys.path
    _users_folders.setdefault(folder, is_new)
    if is_new:
        sys.path.append(str(folder))


def _home(module: str) -> Path | None:
    """Return the folder on the path from which a top-level module or package came."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(place).parent if place else None


def forget_editable_modules() -> None:
    """Unload the stages' and the user's modules, so that a worker that outlives a run sees later edits."""
    tops = {name.partition(".")[0] for name in list(sys.modules)} - {PACKAGE.name, "__main__"}
    editable = {top for top in tops if top in FOLDERS or _home(top) in _users_folders}
    for name in [name for name in list(sys.modules) if name.partition(".")[0] in editable]:
        del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if not _users_folders.get(Path(entry))]
    _users_folders.clear()
    invalidate_caches()


def stage_files() -> list[Path]:
    """Return every numbered script, in the order in which they run."""
    scripts = [file for folder in FOLDERS for file in (ROOT / folder).glob("[0-9][0-9]_*.py")]
    return sorted(scripts, key=lambda file: file.name)


def module_name(file: Path) -> str:
    return f"{file.parent.name}.{file.stem}"


def _out_option(out: Path) -> str:
    return "" if out == Path("results") else f" --out {shlex.quote(str(out))}"


def command_for(out: Path) -> str:
    """Return the command that runs every stage into `out`. run.sh gives its own name: its user has no `trajlab`."""
    return shlex.quote(os.environ.get("TRAJLAB_COMMAND", "trajlab")) + _out_option(out)


def script_of(stage_name: str, out: Path) -> str:
    """Return the command that reruns a stage, for error messages."""
    where = _out_option(out)
    if ROOT.name != "stages":
        for file in stage_files():
            if file.stem == stage_name:
                return f"python {file.parent.name}/{file.name}{where}"
    return f"trajlab --stages {stage_name[:2]}{where}"


def process_trajectories() -> None:
    """Run `data/process_trajectories.py` as a command, since an installed package has no script to start."""
    put_on_path()
    import_module("data.process_trajectories").main()


def serve(argv: Sequence[str]) -> None:
    put_on_path()
    import_module("graphs.serve").main(argv)


def watch(args: argparse.Namespace) -> None:
    put_on_path()
    import_module("figures.watch.rounds").watch(args)


def query_or_search(command: str, argv: Sequence[str]) -> None:
    put_on_path()
    import_module(f"data.query.{command}_command").main(argv)


def open_results(out: str | Path) -> Any:
    """Return the output folder for a notebook, and leave the import path as the notebook had it."""
    if "data" in sys.modules and _home("data") != ROOT:
        raise UserError("your own module `data` hides trajlab's: rename it, and start Python again")
    users_path = list(sys.path)
    put_on_path()
    try:
        return import_module("data.query.notebook").Results(out)
    finally:
        sys.path[:] = users_path
