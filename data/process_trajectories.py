"""ContextBench's interface: load, list, convert, validate, merge and count runs of any format.

python data/process_trajectories.py convert -i path/to/runs -o pred.jsonl
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from data.context.atif_export import to_atif
from data.context.extraction import context_of, unified_record
from data.loading.all_inputs import load, store_of
from data.loading.inputs import given_inputs
from data.record import EARLIER_ATTEMPT, Run
from trajlab.errors import ArgumentParser, UserError, exit_on_user_error, positive_int
from trajlab.files import atomic, write_atomically
from trajlab.parallel import default_workers
from trajlab.text import count, printable, shorten

AGENTS = ("prometheus", "openhands", "swe-agent", "mini-swe-agent", "agentless", "custom")
DEFAULT_PARSER = "custom_parser.py"
SHOWN_PATCH = 200  # characters of a patch that `load` prints


class Loaded:
    """The runs of some paths, in a store that lasts for one command."""

    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        parser = args.parser
        if args.agent == "custom":
            parser = parser or DEFAULT_PARSER
            if not os.path.isfile(parser):
                raise UserError(f"--agent custom needs your parser: pass --parser FILE, or write {DEFAULT_PARSER} here")
        inputs = given_inputs(args.input, [], args.tools, parser, folder)
        result = load(inputs, folder, args.workers)
        self.rows = [row for row in result.runs if args.agent in (None, "custom", row["scaffold"])]
        if not self.rows:
            scaffolds = ", ".join(sorted({row["scaffold"] for row in result.runs}))
            raise UserError(f"no run of {args.agent} here, only of {scaffolds}: change --agent, or leave it out")
        self.problems = result.problems
        if result.parser_failures:
            first = result.parser_failures[0]
            left = count(len(result.parser_failures), "file")
            warn(f"{left} went to the built-in readers after an error, such as {first['source']}: {first['reason']}")
        if others := len(result.runs) - len(self.rows):
            warn(f"left out {count(others, 'run')} of other agents")
        self._store = store_of(self.rows, folder)

    def runs(self) -> Iterator[Run]:
        return self._store.runs()

    def records(self) -> Iterator[dict[str, Any]]:
        return (unified_record(run, context_of(run)) for run in self.runs())


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


@contextmanager
def writing(out: Path, inputs: Sequence[str]) -> Iterator[None]:
    """Refuse to write over an input, and report a failure to write in one line."""
    if any(os.path.realpath(out) == os.path.realpath(path) for path in inputs):
        raise UserError(f"{out} is also an input: choose another --out")
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write to {out} ({error.strerror}): choose another --out") from error


def write_lines(out: Path, values: Iterable[Any]) -> int:
    written = 0
    with atomic(out) as scratch, scratch.open("wb") as stream:
        for value in values:
            stream.write(orjson.dumps(value) + b"\n")
            written += 1
    return written


def write_atif(out: Path, loaded: Loaded) -> int:
    """Write a file for each run into the folder `out`, and return their number.

    `out` may also name a JSONL file, or the JSON file of a single run.
    """
    with_steps = sum(row["total_steps"] > 0 for row in loaded.rows)
    if without := len(loaded.rows) - with_steps:
        warn(f"left out {count(without, 'run')} with context but no steps, which ATIF cannot hold")
    runs = (run for run in loaded.runs() if run.steps)
    if out.suffix == ".jsonl":
        return write_lines(out, map(to_atif, runs))
    if out.suffix == ".json" and with_steps > 1:
        raise UserError(f"{out} can hold one run, not {with_steps}: name a folder or a .jsonl file")
    for run in runs:
        file = out if out.suffix == ".json" else out / f"{run.run_id}.json"
        write_atomically(file, orjson.dumps(to_atif(run)))
    return with_steps


def deduplicated(loaded: Loaded) -> Iterator[dict[str, Any]]:
    """Yield the first record of each task, for each scaffold and model: another agent's run is no duplicate."""
    seen = set()
    dropped = 0
    abandoned = {row["run_id"] for row in loaded.rows if row["reason"] == EARLIER_ATTEMPT}
    for record in loaded.records():
        key = record["instance_id"], record["scaffold"], record["model"]
        if key in seen or record["run_id"] in abandoned:
            dropped += 1
        else:
            seen.add(key)
            yield record
    warn(f"dropped {count(dropped, 'duplicate')}")


def show(args: argparse.Namespace, loaded: Loaded) -> None:
    records = []
    for record in loaded.records():
        record["model_patch"] = shorten(record["model_patch"], SHOWN_PATCH)
        records.append(record)
    print(json.dumps(records[0] if len(records) == 1 else records, indent=2))


def list_files(args: argparse.Namespace, loaded: Loaded) -> None:
    tops = {os.path.abspath(path) for path in args.input}
    files = list(dict.fromkeys(row["source"] for row in loaded.rows))
    shown = [file for file in files if args.recursive or file in tops or os.path.dirname(file) in tops]
    for file in shown:
        print(printable(file))
    if len(shown) < len(files):
        warn(f"{len(files) - len(shown):,} more in subfolders: add -r")


def convert(args: argparse.Namespace, loaded: Loaded) -> None:
    with writing(args.out, args.input):
        if args.to == "atif":
            written = write_atif(args.out, loaded)
        elif args.dedupe:
            written = write_lines(args.out, deduplicated(loaded))
        else:
            written = write_lines(args.out, loaded.records())
    print(f"Wrote {count(written, 'run')} to {printable(str(args.out))}")


def validate(args: argparse.Namespace, loaded: Loaded) -> None:
    empty = [run for run in loaded.runs() if not context_of(run).final]
    for run in empty:
        warn(f"{run.source}: {run.instance_id} has no context")
    print(f"{len(loaded.rows) - len(empty):,} valid, {len(empty) + len(loaded.problems):,} invalid")
    if empty or loaded.problems:
        sys.exit(1)


def stats(args: argparse.Namespace, loaded: Loaded) -> None:
    steps = []
    files = []
    for run in loaded.runs():
        context = context_of(run)
        steps.append(len(context.steps))
        files.append(len(context.final))
    tasks = {row["task_key"] for row in loaded.rows}
    print(f"Instances: {len(steps)} ({len(tasks)} distinct)")
    for name, sizes in (("Steps", steps), ("Files", files)):
        print(f"{name}: {sum(sizes)} (mean {sum(sizes) / len(sizes):.1f}, max {max(sizes)})")
    print(f"Without context: {files.count(0)}")


def add_shared_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("-a", "--agent", choices=AGENTS, help="keep only this agent's runs; custom uses your parser")
    command.add_argument("-r", "--recursive", action="store_true", help="for list; the others always search subfolders")
    command.add_argument("--parser", metavar="FILE", help="a Python file that reads your own format")
    command.add_argument("--tools", action="append", default=[], metavar="FILE", help="what your own tools do")
    command.add_argument("--workers", type=positive_int, default=default_workers(), metavar="N")


def build_parser() -> argparse.ArgumentParser:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, function, purpose in (
        ("load", show, "print the unified JSON of a file or folder"),
        ("list", list_files, "list the files that hold runs"),
        ("convert", convert, "write unified JSONL, or ATIF"),
        ("validate", validate, "exit 1 if a file is unreadable or a run has no context"),
        ("merge", convert, "write several sources into one JSONL file"),
        ("stats", stats, "count instances, steps and files"),
    ):
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.set_defaults(function=function, to="contextbench", dedupe=False)
        if name == "convert":
            command.add_argument("-i", "--input", nargs="+", default=["traj"], metavar="PATH", help="default: traj")
            command.add_argument("--to", choices=("contextbench", "atif"), default="contextbench")
        else:
            command.add_argument("input", nargs="*" if name == "list" else "+", default=["traj"], metavar="PATH")
        if function is convert:
            command.add_argument("-o", "--out", type=Path, required=True)
        if name == "merge":
            command.add_argument("--dedupe", action="store_true", help="keep each agent's first run of a task")
        add_shared_options(command)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    with exit_on_user_error(), tempfile.TemporaryDirectory(prefix="trajlab-") as folder:
        args = build_parser().parse_args(argv)
        loaded = Loaded(args, Path(folder))
        for problem in loaded.problems:
            warn(f"skipped {problem}")
        args.function(args, loaded)


if __name__ == "__main__":
    main()
