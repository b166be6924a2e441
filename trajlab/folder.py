"""The output folder: who may write to it, and what in it is trajlab's."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trajlab.errors import UserError

# Holds the lock and unfinished files, and marks an output folder so that it is never read as input.
WORK_FOLDER = ".trajlab"
_OUTPUT_NAMES = (
    "store files figures manifests demo_corpus graphs judgements marks captures probes predictions report.html "
    "deleted_stages"
)
_STAGE_LOG = r"\d\d_\w+\.txt"  # such as 05_bcm.txt
# Matches the names at the top of an output folder that trajlab uses. ownership.py tells whose a file is.
OUTPUTS = re.compile("|".join([re.escape(WORK_FOLDER), _STAGE_LOG, *map(re.escape, _OUTPUT_NAMES.split())]))


@contextmanager
def locked(out: Path, lane: str = "", wait: bool = False) -> Iterator[None]:
    """Hold the output folder for this process. The system frees the lock of a process that dies."""
    from filelock import FileLock, Timeout

    lock = FileLock(out / WORK_FOLDER / f"lock{lane}", blocking=wait)
    try:
        (out / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise UserError(f"another trajlab is writing to {out}: wait for it, or choose another --out") from error
    except OSError as error:
        raise UserError(f"cannot write to {out} ({error.strerror}): choose another --out") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def empty_scratch(out: Path, lane: str) -> Iterator[Path]:
    scratch = out.absolute() / WORK_FOLDER / f"unfinished{lane}"  # A cluster's workers start in other folders.
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
