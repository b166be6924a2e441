"""The files that a watch follows: those of the input, and those of the code that this process has imported."""

import argparse
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from data.loading.inputs import named
from trajlab import manifest
from trajlab.errors import UserError
from trajlab.imports import Code
from trajlab.reuse import state_of, versions_of
from trajlab.roots import stage_files


def _local_path(argument: str, out: Path) -> Path | None:
    """Return the path in `PATH` or `NAME=PATH`, or None for a dataset of the Hub, which is not followed."""
    is_on_hub = argument.startswith("hf:") or argument.partition("=")[2].startswith("hf:")
    return None if is_on_hub else named(argument, out).path


def _existing(arguments: Sequence[str], out: Path) -> list[str]:
    return [text for text in arguments if (path := _local_path(text, out)) is None or os.path.exists(path)]


def without_missing(args: argparse.Namespace) -> argparse.Namespace:
    """Return the arguments without the folders and reports that the evaluation has not made yet."""
    present = {name: _existing(getattr(args, name), args.out) for name in ("paths", "eval_report")}
    return argparse.Namespace(**vars(args) | present)


def missing_paths(args: argparse.Namespace) -> list[str]:
    present = without_missing(args)
    return [text for text in (*args.paths, *args.eval_report) if text not in (*present.paths, *present.eval_report)]


def _recorded(args: argparse.Namespace) -> dict[str, list[str]]:
    """Return the inputs that stage 01 takes from its last run, as it does when no PATH is named."""
    last = None
    if not (args.paths or args.demo or args.hub):
        with suppress(UserError):  # The first round reports a damaged manifest.
            last = manifest.load(args.out, "01_load") or manifest.load(args.out, "00_verify")
    given = last.arguments if last else {}
    logs = [path for _, path in (*given.get("paths", ()), *given.get("eval_report", ()))]
    return {
        "files": [*logs, *given.get("task_table", ()), *given.get("tools", ())],
        "parsers": [given["parser"]] if given.get("parser") else [],
    }


class Followed:
    def __init__(self, args: argparse.Namespace, scripts: Sequence[Path]) -> None:
        """`scripts` are the files from which all code of the watch and its stages is reached."""
        recorded = _recorded(args)
        arguments = [*args.paths, *args.eval_report, *args.task_table, *args.tools, *filter(None, [args.prices])]
        self._paths = [path for text in arguments if (path := _local_path(text, args.out))]
        self._paths += map(Path, recorded["files"])
        self._parsers = [Path(file).expanduser() for file in ([args.parser] if args.parser else recorded["parsers"])]
        self._scripts = scripts
        self.code = Code()  # It keeps the digests of the code as it was imported, and the stages record those.
        self._code_at_start = self._code_state(self.code)

    def input_state(self) -> str:
        """Return a digest that changes with any input file. Outputs that lie among them are left out."""
        return state_of(self._paths)

    def _code_state(self, code: Code) -> dict[str, object]:
        state: dict[str, object] = {
            "the list of stages": stage_files(),
            "an installed library": versions_of(manifest.DISTRIBUTIONS),
        }
        reached = [code.behind(script) for script in self._scripts if script.is_file()]
        reached += [Code(parser.parent).behind(parser) for parser in self._parsers if parser.is_file()]
        return state | {str(file): file_digest for digests in reached for file, file_digest in digests.items()}

    def require_same_code(self) -> None:
        """Stop if the code has changed, since this process would go on running the old one."""
        now = self._code_state(Code())
        for name in (*self._code_at_start, *now):
            if now.get(name) != self._code_at_start.get(name):
                raise UserError(f"{name} has changed, and this process holds the old code: start --watch again")
