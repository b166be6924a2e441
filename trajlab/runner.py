"""Run the stages in order, and sum up what they found."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from trajlab.deleted import set_aside_deleted_stages
from trajlab.errors import ArgumentParser, UserError, exit_on_user_error
from trajlab.folder import locked
from trajlab.garbage import rare_collections
from trajlab.imports import Code
from trajlab.input_arguments import INPUT_OPTIONS, add_input_arguments
from trajlab.job import Job
from trajlab.log import wrap
from trajlab.notices import outdated_notice, removal_notice
from trajlab.parallel import hire
from trajlab.roots import command_for, query_or_search, serve, stage_files, watch
from trajlab.side_by_side import Turn, perform_all
from trajlab.stage import Stage, add_running_arguments, lane_of
from trajlab.stage_loading import check_stages, declares_stage, load_stage, why_no_stage
from trajlab.summary import summary as summary
from trajlab.text import printable

ALL_STAGES = "0-99"
_SPAN = re.compile(r"\s*(?P<first>\d\d?)(?:-(?P<last>\d\d?))?\s*")  # such as 04 or 03-05
_MODEL_STAGES = "4"  # The numbers 40 to 49 are for the stages that need torch, which run.sh installs only for them.
_SETTING = re.compile(r"(?P<stage>\d\d?):(?P<option>\w[\w-]*(?:=.*)?)", re.DOTALL)  # such as 04:folds=stratified
_stage = load_stage


def build_parser() -> argparse.ArgumentParser:
    parser = ArgumentParser(
        prog="trajlab",
        description="Read folders of agent runs and run the stages on them. `trajlab serve` opens the viewer, "
        "`trajlab query` answers SQL, and `trajlab search` finds text in the runs.",
        epilog="stages: " + ", ".join(file.stem for file in stage_files() if declares_stage(file)),
    )
    add_input_arguments(parser)
    add_running_arguments(parser)
    parser.add_argument("--gold", metavar="FILE", help="gold context, for stage 13 to score against")
    parser.add_argument("--prices", metavar="FILE", help="prices of tokens, for stage 80 to fill in missing costs")
    parser.add_argument("--viewer_url", "--viewer-url", metavar="URL", help="where the report's links find the viewer")
    parser.add_argument("--stages", metavar="01,03-05", help="default: all that need no model")
    parser.add_argument("--quick", action="store_true", help="run only the stages that answer the first questions")
    parser.add_argument("--watch", action="store_true", help="do as --quick does whenever the input changes")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NN:OPTION=VALUE",
        help="pass an option to one stage, as in 04:folds=stratified; may be repeated",
    )
    return parser


def _numbered_files(span_text: str) -> list[Path]:
    """Return the scripts that one part of --stages names, such as `04` or `03-05`."""
    files = stage_files()
    span = _SPAN.fullmatch(span_text)
    if span:
        numbers = range(int(span["first"]), int(span["last"] or span["first"]) + 1)
        named = [file for file in files if int(file.name[:2]) in numbers]
        if named:
            return named
    known = ", ".join(file.name[:2] for file in files)
    raise UserError(f"--stages {span_text!r} names no stage: write it like 01,03-05, from {known}")


def _spans(spec: str | None) -> list[str]:
    return [ALL_STAGES] if spec is None else spec.split(",")


def choose_stages(spec: str | None) -> list[Path]:
    """Return the files of the stages to run. A range leaves out those that need a model, unless it holds no others."""
    chosen: set[Path] = set()
    for span in _spans(spec):
        files = _numbered_files(span)
        stages = [file for file in files if declares_stage(file)]
        if not stages:
            raise UserError(why_no_stage(files[0]))
        default_stages = [file for file in stages if load_stage(file).by_default]
        chosen.update(default_stages or stages)
    return [file for file in stage_files() if file in chosen]


def _stages_to_run(args: argparse.Namespace) -> list[Stage]:
    """Return the stages that --stages and --quick ask for. Given together, they add up."""
    files = set(choose_stages(args.stages))
    if getattr(args, "quick", False):
        quick_files = {file for file in choose_stages(None) if load_stage(file).quick}
        files = quick_files | files if args.stages else quick_files
    return [load_stage(file) for file in stage_files() if file in files]


def _plain_scripts(spec: str | None) -> list[Path]:
    """Return the numbered scripts that `choose_stages` passes over, because they are no stages."""
    return sorted({file for span in _spans(spec) for file in _numbered_files(span) if not declares_stage(file)})


def print_extras() -> None:
    """Print the optional dependencies that the command line's stages need, for run.sh to install."""
    with exit_on_user_error():
        parser = ArgumentParser(prog="trajlab", add_help=False)
        parser.add_argument("--stages")
        spec = parser.parse_known_args()[0].stages
        needs_model = any(file.name.startswith(_MODEL_STAGES) for file in choose_stages(spec))
        print("harness" if needs_model else "")


def stage_options(settings: Sequence[str], stages: Sequence[Stage]) -> dict[str, list[str]]:
    """Turn the values of --set into each stage's own arguments, by the stage's number."""
    options: dict[str, list[str]] = {stage.name[:2]: [] for stage in stages}
    for setting in settings:
        parts = _SETTING.fullmatch(setting)
        if not parts:
            raise UserError(f"--set {setting!r} is not understood: write it like 04:folds=stratified")
        number = parts["stage"].zfill(2)
        if number not in options:
            raise UserError(f"--set {setting!r} is for stage {number}, which is not among the stages to run")
        options[number].append(f"--{parts['option']}")
    return options


@rare_collections()  # It imports every stage.
def plan(args: argparse.Namespace) -> list[tuple[Stage, argparse.Namespace]]:
    """Return each stage to run with its arguments, all checked before any work starts."""
    stages = _stages_to_run(args)
    check_stages(stages)
    for stage in stages:
        if stage.check_machine:
            stage.check_machine()
    settings = list(args.set)
    if args.gold:
        settings.append(f"13:gold={args.gold}")
    options = stage_options(settings, stages)
    if "80" in options:
        # Stage 80 remembers its prices. Like the other inputs, they are forgotten when paths are named again.
        if args.prices is not None or args.paths or args.demo or args.hub:
            options["80"].insert(0, f"--prices={args.prices or ''}")
    elif args.prices is not None:
        raise UserError("--prices is read by stage 80: add 80 to --stages, or leave it out")
    if args.viewer_url is not None:
        if "90" not in options:
            raise UserError("--viewer_url is read by stage 90: add 90 to --stages, or leave it out")
        options["90"].insert(0, f"--viewer_url={args.viewer_url}")
    common_options = [f"--out={args.out}", f"--workers={args.workers}"]
    if args.force:
        common_options.append("--force")
    if args.figure_format:
        common_options.append(f"--figure_format={args.figure_format}")
    new_input = {name: getattr(args, name) for name in INPUT_OPTIONS if getattr(args, name)}

    planned = []
    for stage in stages:
        stage_args = stage.parser().parse_args([*common_options, *options[stage.name[:2]]])
        if "paths" in stage_args:
            vars(stage_args).update(new_input)
        planned.append((stage, stage_args))
    numbers = set(options)
    if new_input and "01" not in numbers and numbers != {"00"}:
        raise UserError("new input is read by stage 01: add 01 to --stages, or leave the input out")
    return planned


def _progress_line(job: Job, seconds: float) -> str:
    if job.reused:
        state = "up to date"
    elif job.manifest.lacking:
        state = f"not enough data ({seconds:.1f} s)"
    else:
        state = f"done ({seconds:.1f} s)"
    return f"{job.stage.name:<18} {state}  {job.remark}".rstrip()


def _put_off(stages: Sequence[Stage]) -> set[str]:
    """Return the names of the slow stages that can wait until the findings are printed, as no other needs them."""
    if len(stages) == 1:
        return set()
    needed = {writer for stage in stages for writer in stage.reads}
    return {stage.name for stage in stages if stage.after_findings and stage.name not in needed}


def _turns(planned: Sequence[tuple[Stage, argparse.Namespace]], code: Code) -> list[Turn]:
    """Return the stages in the order in which they are reported: by number, but those that are put off last."""
    lanes = {lane_of(stage_args) for _, stage_args in planned}
    lane = lanes.pop() if len(lanes) == 1 else ""
    put_off = _put_off([stage for stage, _ in planned])
    # All code is read before any stage runs, so that an edit made meanwhile counts as new on the next run.
    turns = [Turn(stage, args, list(code.behind(Path(stage.file)).values()), lane) for stage, args in planned]
    return sorted(turns, key=lambda turn: turn.stage.name in put_off)


def _left_out_notice(turns: Sequence[Turn], out: Path) -> str:
    """Return what --quick has not run, and the command that adds it."""
    ran = {turn.stage.name for turn in turns}
    names = [file.stem for file in choose_stages(None) if file.stem not in ran]
    if not names:
        return ""
    listed = ", ".join(name.replace("_", " ") for name in names)
    return wrap(f"--quick left out {listed}.") + f"\nFor those too, run: {printable(command_for(out))}"


def run_stages(args: argparse.Namespace) -> None:
    turns = _turns(plan(args), Code())
    for script in _plain_scripts(args.stages):
        print(f"note: {printable(why_no_stage(script))}", flush=True)
    put_off = _put_off([turn.stage for turn in turns])
    jobs: list[Job] = []

    def report(job: Job, seconds: float) -> None:
        jobs.append(job)
        if job.discarded:
            return
        print(_progress_line(job, seconds), flush=True)
        if job.removed:
            print(removal_notice(job), flush=True)
        if len(jobs) == len(turns) - len(put_off):
            print(summary([job.manifest for job in jobs], args.out), flush=True)
            if put_off:
                print(flush=True)

    with locked(args.out, turns[0].lane), hire(args.workers, args.scheduler, args.out):
        for notice in set_aside_deleted_stages(args.out):
            print(notice, flush=True)
        perform_all(turns, report)
        if jobs[-1].discarded:  # It was a dry run.
            return
        if getattr(args, "quick", False):
            print(_left_out_notice(turns, args.out), flush=True)
        if notice := outdated_notice(args.out, jobs):
            print(notice, flush=True)


def run_quietly(args: argparse.Namespace, code: Code) -> None:
    """Bring the stages up to date without printing anything. The caller has hired the workers, and read the code."""
    turns = _turns(plan(args), code)
    with locked(args.out):
        set_aside_deleted_stages(args.out)
        perform_all(turns, report=lambda job, seconds: None)


def _is_query_or_search(argv: Sequence[str]) -> bool:
    """Whether the first word is one of these commands. A path of that name is runs, if the rest can be input too."""
    if not argv or argv[0] not in ("query", "search"):
        return False
    if not os.path.exists(argv[0]):
        return True
    args, unknown_options = build_parser().parse_known_intermixed_args(argv)
    for argument in args.paths:
        spellings = (argument, argument.partition("=")[2])  # It may be NAME=PATH.
        if not any(path.startswith("hf:") or os.path.exists(os.path.expanduser(path)) for path in spellings):
            return True
    return bool(unknown_options)


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] == "serve":
        serve(argv[1:])
        return
    with exit_on_user_error():
        if _is_query_or_search(argv):
            query_or_search(argv[0], argv[1:])
            return
        args = build_parser().parse_intermixed_args(argv)
        if args.watch:
            watch(args)
        else:
            run_stages(args)
