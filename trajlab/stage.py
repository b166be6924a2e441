"""The stage contract: what a numbered script declares, and how it is run."""

import argparse
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from trajlab.errors import ArgumentParser, NotEnoughData, UserError, exit_on_user_error, positive_int
from trajlab.job import Job, place_of
from trajlab.log import wrap
from trajlab.manifest import Manifest
from trajlab.parallel import default_workers

# Holds the lock and unfinished files, and marks an output folder so that it is never read as input.
WORK_FOLDER = ".trajlab"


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


@contextmanager
def claim(out: Path) -> Iterator[Path]:
    """Hold the output folder against other runs, and yield an empty scratch folder inside it."""
    from filelock import FileLock, Timeout

    scratch = out / WORK_FOLDER / "unfinished"
    lock = FileLock(out / WORK_FOLDER / "lock", blocking=False)
    try:
        scratch.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise UserError(f"another trajlab is writing to {out}: wait for it, or choose another --out") from error
    except OSError as error:
        raise UserError(f"cannot write to {out} ({error.strerror}): choose another --out") from error
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()


@dataclass(frozen=True)
class Stage:
    file: str
    run: Callable[[Job], None]
    reads: Mapping[str, Sequence[str]] = field(default_factory=dict)  # earlier stage -> its files
    writes: Sequence[str] = ()
    add_arguments: Callable[[argparse.ArgumentParser], None] | None = None
    by_default: bool = True  # False for one that needs a model, a GPU or the network

    @property
    def name(self) -> str:
        return Path(self.file).stem

    @property
    def description(self) -> str:
        return (sys.modules[self.run.__module__].__doc__ or self.name).strip()

    def parser(self) -> argparse.ArgumentParser:
        reads = [place_of(name) for names in self.reads.values() for name in names]
        writes = [f"{self.name}.txt", *map(place_of, self.writes)]
        parser = ArgumentParser(
            prog=f"python {Path(self.file).resolve().parent.name}/{self.name}.py",
            description=self.description,
            epilog=wrap(", ".join(reads) or "agent logs", "reads:  ", " " * 8)
            + "\n"
            + wrap(", ".join(writes), "writes: ", " " * 8),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        add_common_arguments(parser)
        if self.add_arguments:
            self.add_arguments(parser)
        return parser

    def execute(self, args: argparse.Namespace) -> Manifest | None:
        """None after a dry run."""
        with claim(args.out) as scratch:
            job = Job(self, args, scratch)
            try:
                self.run(job)
            except NotEnoughData as reason:
                job.manifest.lacking = str(reason)
                job.log.say(f"Stopped here: {reason}.")
            if job.discarded:
                return None
            title = f"{self.name}: {self.description.splitlines()[0]}"
            banner = "SYNTHETIC: made from the synthetic demo corpus; it says nothing about any real agent.\n\n"
            job.commit(f"{title}\n{'=' * len(title)}\n\n{banner if job.manifest.synthetic else ''}{job.log.text()}")
        return job.manifest

    def main(self, direct: Callable[[argparse.Namespace], bool] | None = None) -> None:
        """Run as a script, and print the log. `direct` may do the work without an output folder, and say so."""
        with exit_on_user_error():
            args = self.parser().parse_intermixed_args()
            if direct and direct(args):
                return
            if self.execute(args):
                print((args.out / f"{self.name}.txt").read_text(encoding="utf-8"), end="")
