"""Run the stages in order, and sum up what they found."""

import argparse
import re
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from trajlab.errors import ArgumentParser, UserError, exit_on_user_error
from trajlab.folder import locked
from trajlab.imports import Code
from trajlab.input_arguments import INPUT_OPTIONS, add_input_arguments
from trajlab.log import wrap
from trajlab.manifest import Manifest
from trajlab.parallel import hire
from trajlab.roots import module_name, put_on_path, serve, stage_files
from trajlab.stage import Stage, add_running_arguments, lane_of
from trajlab.text import printable


def build_parser() -> argparse.ArgumentParser:
    parser = ArgumentParser(
        prog="trajlab",
        description="Read folders of agent runs and run the stages on them. `trajlab serve` opens the viewer.",
        epilog="stages: " + ", ".join(file.stem for file in stage_files()),
    )
    add_input_arguments(parser)
    add_running_arguments(parser)
    parser.add_argument("--gold", metavar="FILE", help="gold context, for stage 13 to score against")
    parser.add_argument("--stages", metavar="01,03-05", help="default: all that need no model")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NN:OPTION=VALUE",
        help="pass an option to one stage, as in 04:folds=stratified; may be repeated",
    )
    return parser


def _stage(file: Path) -> Stage:
    put_on_path()
    stage: Stage = import_module(module_name(file)).STAGE
    return stage


def choose_stages(spec: str | None) -> list[Path]:
    """A range passes over the stages that need a model, unless it holds no others."""
    files = stage_files()
    chosen: set[Path] = set()
    for part in ("0-99" if spec is None else spec).split(","):
        span = re.fullmatch(r"\s*(\d\d?)(?:-(\d\d?))?\s*", part)
        found = [file for file in files if span and int(span[1]) <= int(file.name[:2]) <= int(span[2] or span[1])]
        if not found:
            numbers = ", ".join(file.name[:2] for file in files)
            raise UserError(f"--stages {part!r} names no stage: write it like 01,03-05, from {numbers}")
        chosen.update([file for file in found if _stage(file).by_default] or found)
    return [file for file in files if file in chosen]


def print_extras() -> None:
    """For run.sh: the extras that these arguments need."""
    with exit_on_user_error():
        parser = ArgumentParser(prog="trajlab", add_help=False)
        parser.add_argument("--stages")
        spec = parser.parse_known_args()[0].stages
        print("" if all(_stage(file).by_default for file in choose_stages(spec)) else "harness")


def stage_options(settings: Sequence[str], stages: Sequence[Stage]) -> dict[str, list[str]]:
    options: dict[str, list[str]] = {stage.name[:2]: [] for stage in stages}
    for setting in settings:
        parts = re.fullmatch(r"(\d\d?):(\w[\w-]*(?:=.*)?)", setting, re.DOTALL)
        if not parts:
            raise UserError(f"--set {setting!r} is not understood: write it like 04:folds=stratified")
        number = parts[1].zfill(2)
        if number not in options:
            raise UserError(f"--set {setting!r} is for stage {number}, which is not among the stages to run")
        options[number].append(f"--{parts[2]}")
    return options


def plan(args: argparse.Namespace) -> list[tuple[Stage, argparse.Namespace]]:
    """Check every stage's arguments before any work starts."""
    stages = list(map(_stage, choose_stages(args.stages)))
    options = stage_options([*args.set, *[f"13:gold={args.gold}"] * bool(args.gold)], stages)
    given = {name: getattr(args, name) for name in INPUT_OPTIONS if getattr(args, name)}
    planned = []
    for stage in stages:
        common = [f"--out={args.out}", f"--workers={args.workers}", *["--force"] * args.force]
        stage_args = stage.parser().parse_args([*common, *options[stage.name[:2]]])
        if "paths" in stage_args:
            vars(stage_args).update(given)
        planned.append((stage, stage_args))
    numbers = set(options)
    if given and "01" not in numbers and numbers != {"00"}:
        raise UserError("new input is read by stage 01: add 01 to --stages, or leave the input out")
    return planned


def summary(manifests: Sequence[Manifest], out: Path) -> str:
    synthetic = any(manifest.synthetic for manifest in manifests)
    lines = ["", "Findings (synthetic demo corpus)" if synthetic else "Findings"]
    lacking: dict[str, list[str]] = {}
    for manifest in manifests:
        lines += [wrap(finding, f"  {manifest.stage[:2]}  ", " " * 6) for finding in manifest.findings]
        if manifest.lacking:
            lacking.setdefault(manifest.lacking.split(" (from stage")[0], []).append(manifest.stage[:2])
    lines += [wrap(f"Not done in {', '.join(stages)}: {why}.", "  ", " " * 6) for why, stages in lacking.items()]
    place = printable(str(out))
    lines += ["", f"Report: {place}/report.html"] * any("report.html" in manifest.outputs for manifest in manifests)
    return "\n".join([*lines, "", f"Logs: {place}/*.txt   Tables: {place}/files/   Figures: {place}/figures/"])


def run_stages(args: argparse.Namespace) -> None:
    planned, code = plan(args), Code()
    modules = {stage.name: code.behind(Path(stage.file)).values() for stage, _ in planned}
    lanes = {lane_of(stage_args) for _, stage_args in planned}
    lane = lanes.pop() if len(lanes) == 1 else ""
    read = {name for stage, _ in planned for name in stage.reads}
    later = [entry for entry in planned if entry[0].after_findings and entry[0].name not in read and len(planned) > 1]

    def perform(stage: Stage, stage_args: argparse.Namespace) -> Manifest | None:
        started = time.monotonic()
        job = stage.perform(stage_args, modules[stage.name], reuse=not args.force, lane=lane)
        if job.discarded:
            return None
        state = "not enough data" if job.manifest.lacking else "done"
        took = "up to date" if job.reused else f"{state} ({time.monotonic() - started:.1f} s)"
        print(f"{stage.name:<18} {took}  {job.remark}".rstrip(), flush=True)
        return job.manifest

    with locked(args.out, lane), hire(args.workers, args.scheduler, args.out):
        manifests = []
        for entry in (entry for entry in planned if entry not in later):
            if not (manifest := perform(*entry)):  # a dry run, after which nothing can follow
                return
            manifests.append(manifest)
        print(summary(manifests, args.out) + "\n" * bool(later), flush=True)
        for entry in later:
            perform(*entry)


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] == "serve":
        serve(argv[1:])
        return
    with exit_on_user_error():
        run_stages(build_parser().parse_intermixed_args(argv))
