"""The stage contract: what a numbered script declares, and how it is run."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from trajlab import manifest
from trajlab.errors import ArgumentParser, EarlierStageLacked, NotEnoughData, exit_on_user_error, positive_int
from trajlab.folder import empty_scratch, locked
from trajlab.garbage import rare_collections
from trajlab.imports import Code
from trajlab.job import Job, place_of
from trajlab.kept import keeping
from trajlab.log import wrap
from trajlab.manifest import Manifest
from trajlab.marks import marks_place
from trajlab.notices import outdated_notice, removal_notice
from trajlab.parallel import default_workers, hire
from trajlab.plots import VECTOR_FORMATS
from trajlab.reuse import kept_state, method_of, recipe_of, standing
from trajlab.stage_loading import check_sole_writer


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR", help="default: results")
    parser.add_argument(
        "--workers", type=positive_int, default=default_workers(), metavar="N", help="default: the cores, up to 8"
    )


def add_seed(parser: argparse.ArgumentParser, default: int) -> None:
    def seed(text: str) -> int:
        if not text.isdecimal() or int(text) >= 2**30:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2**30")
        return int(text)

    parser.add_argument("--seed", type=seed, default=default, help="default: %(default)s")


def add_running_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser)
    parser.add_argument("--scheduler", metavar="tcp://HOST:PORT", help="do the per-run work on this Dask cluster")
    parser.add_argument("--force", action="store_true", help="reuse no earlier result, and parse every file again")
    parser.add_argument(
        "--figure_format",
        "--figure-format",
        type=str.lower,
        choices=("png", *VECTOR_FORMATS),
        help="write each figure in this format too, beside its PNG",
    )


def lane_of(args: argparse.Namespace) -> str:
    """Return the suffix of this run's lock. The --shard runs of a batch share a folder, each with a lock of its own."""
    return "-{}-of-{}".format(*args.shard) if getattr(args, "shard", None) else ""


def _reused(job: Job, recipe: str) -> Job | None:
    """Return the job with the stage's last manifest, if the results of that run still stand."""
    last = standing(job, recipe)
    if not last:
        return None
    job.manifest = last
    job.reused = True
    return job


@dataclass(frozen=True)
class Stage:
    """What a numbered script declares as its `STAGE`. docs/recipes.md has an example."""

    file: str  # always `__file__`
    run: Callable[[Job], None]
    reads: Mapping[str, Sequence[str]] = field(default_factory=dict)  # earlier stage -> its files
    writes: Sequence[str] = ()  # A name that ends in "/" is a folder of files.
    add_arguments: Callable[[argparse.ArgumentParser], None] | None = None
    by_default: bool = True  # False for one that needs a model, a GPU or the network
    # What else its results depend on: files and folders, or None if they can never be reused.
    watches: Callable[[Job], Iterable[Path] | None] = field(default=lambda job: ())
    keeps: Sequence[str] = ()  # folders, each ending in "/", that it fills by itself and keeps between runs
    after_findings: bool = False  # True for a slow stage without findings, which then runs after the summary
    marks: bool = False  # whether it calls `job.write_marks`
    reads_all: bool = False  # whether it calls `job.earlier_stages`, as the report does
    quick: bool = False  # whether --quick runs it, because it answers one of the first questions
    # Called before any stage starts. It raises a UserError if this machine lacks something that the stage needs.
    check_machine: Callable[[], None] | None = None

    def __post_init__(self) -> None:
        # Without its comma, `("a.csv")` is a string, and the stage would declare a file for each letter.
        for names in (self.writes, self.keeps, *self.reads.values()):
            if isinstance(names, str):
                raise TypeError(f'a STAGE lists its files: write ["{names}"], not "{names}"')

    @property
    def name(self) -> str:
        return Path(self.file).stem

    @property
    def description(self) -> str:
        return (sys.modules[self.run.__module__].__doc__ or self.name).strip()

    @property
    def title(self) -> str:
        return self.description.splitlines()[0]

    @property
    def places(self) -> list[str]:
        """Return the files and folders under the output folder that it declares as its own."""
        return [place_of(name) for name in (*self.writes, *self.keeps)]

    def parser(self) -> argparse.ArgumentParser:
        reads = [place_of(name) for names in self.reads.values() for name in names]
        writes = [f"{self.name}.txt", *map(place_of, self.writes)]
        if self.marks:
            writes.append(marks_place(self.name))
        indent = " " * len("writes: ")
        files = [
            wrap(", ".join(reads) or "agent logs", "reads:  ", indent),
            wrap(", ".join(writes), "writes: ", indent),
        ]
        parser = ArgumentParser(
            prog=f"python {Path(self.file).resolve().parent.name}/{self.name}.py",
            description=self.description,
            epilog="\n".join(files),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        add_running_arguments(parser)
        if self.add_arguments:
            self.add_arguments(parser)
        return parser

    def _run_and_commit(self, job: Job, recipe: str) -> None:
        try:
            self.run(job)
        except NotEnoughData as reason:
            job.manifest.lacking = str(reason)
            if isinstance(reason, EarlierStageLacked):
                job.manifest.lacking_cause = reason.cause
                job.manifest.lacking_origin = reason.origin
            job.log.say(f"Stopped here: {reason}.")
        if job.discarded:
            return
        heading = f"{self.name}: {self.title}"
        blocks = [f"{heading}\n{'=' * len(heading)}"]
        if job.manifest.synthetic:
            blocks.append("SYNTHETIC: made from the synthetic demo corpus; it says nothing about any real agent.")
        if os.path.isfile(self.file):
            job.manifest.script = str(Path(self.file).resolve())
        job.commit("\n\n".join([*blocks, job.log.text()]))
        job.manifest.recipe = recipe
        job.manifest.kept = kept_state(job)
        manifest.save(job.out, job.manifest)

    def last_job_if_it_stands(self, args: argparse.Namespace, code: Iterable[str]) -> Job | None:
        """Return a job that holds the stage's last results, or None if the stage must run again."""
        job = Job(self, args, args.out)
        return _reused(job, recipe_of(job, code))

    def perform(self, args: argparse.Namespace, code: Iterable[str], reuse: bool, lane: str = "") -> Job:
        """Run the stage, or with `reuse` keep its last results if they still stand.

        The caller holds the output folder's lock. `code` has the digests of the stage's modules.
        """
        code = list(code)
        with rare_collections(), empty_scratch(args.out, f"{lane}-{self.name}") as scratch:
            # Working out the recipe notes every declared input in a job's manifest, so it gets a job of its own.
            trial = Job(self, args, scratch)
            recipe = recipe_of(trial, code)
            if reuse and (last_job := _reused(trial, recipe)):
                return last_job
            check_sole_writer(self, args.out)
            kept_results = keeping(args.out, self.name, method_of(trial, code), scratch, reuse)
            with closing(Job(self, args, scratch, lane)) as job, kept_results:
                self._run_and_commit(job, recipe)
        return job

    def execute(self, args: argparse.Namespace) -> Manifest | None:
        """Run the stage whether or not anything changed. Return its manifest, or None after a dry run."""
        if self.check_machine:
            self.check_machine()
        code = Code().behind(Path(self.file)).values()
        with locked(args.out, lane_of(args)), hire(args.workers, args.scheduler, args.out):
            job = self.perform(args, code, reuse=False, lane=lane_of(args))
        if job.remark:
            print(job.remark, file=sys.stderr)
        if job.discarded:
            return None
        if job.removed:
            print(removal_notice(job), file=sys.stderr)
        if notice := outdated_notice(args.out, [job]):
            print(notice, file=sys.stderr)
        return job.manifest

    def main(self, direct: Callable[[argparse.Namespace], bool] | None = None) -> None:
        """Run as a script, and print the log. If `direct` returns True, it did the work without an output folder."""
        with exit_on_user_error():
            args = self.parser().parse_intermixed_args()
            if direct and direct(args):
                return
            if self.execute(args):
                print((args.out / f"{self.name}.txt").read_text(encoding="utf-8"), end="")
