"""What `trajlab serve --label` adds: the one route that writes, and a library that hides the machine's answers.

The answers are hidden here, on the server, so that no view of the page can give one away.
"""

import secrets
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from data.labels import DECISIVE, Label, ToLabel, add_label, labels_path, read_labels, read_sample, sample_path
from graphs.viewer.answers import as_json
from graphs.viewer.library import IN_PROGRESS, Flags, Library
from graphs.viewer.run_marks import FolderMarks
from trajlab.errors import UserError
from trajlab.text import printable

TOKEN_HEADER = "x-trajlab-token"
MAX_LENGTH = 2_000  # characters of a label's name or value

Version = tuple[int, int] | None  # when a file was written, and its size


@dataclass(frozen=True)
class Progress:
    labels: list[Label]
    sample: list[ToLabel]
    revealed: set[str]  # the runs whose marks and diagnosis may be shown


def _version(file: Path) -> Version:
    if not file.exists():
        return None
    status = file.stat()
    return status.st_mtime_ns, status.st_size


@lru_cache(maxsize=1)
def _progress(out: Path, labels_version: Version, sample_version: Version) -> Progress:
    """Read the labels and the sample. The versions make the cache notice what another tab or program has written."""
    labels = read_labels(out)
    sample = read_sample(out)
    answered = {(label.run_id, label.step, label.name) for label in labels if label.value != DECISIVE}
    waiting = {row.run_id for row in sample if (row.run_id, row.step, row.name) not in answered}
    return Progress(labels, sample, {run_id for run_id, _, _ in answered} - waiting)


class Labelling:
    def __init__(self, out: Path, library: Library) -> None:
        self._out = out
        self._library = library
        self._token = secrets.token_urlsafe()
        self._now()  # A damaged labels file is reported at the start.

    def _now(self) -> Progress:
        return _progress(self._out, _version(labels_path(self._out)), _version(sample_path(self._out)))

    def _flags(self) -> Flags:
        flags = self._library.flags()
        return {run_id: flags[run_id] for run_id in self._now().revealed if run_id in flags}

    def _marks(self) -> FolderMarks:
        return self._library.marks().only_of(self._now().revealed)

    def follow(self, library: Library) -> None:
        """Take the labels for these runs from now on. The token stays, so that open pages can go on."""
        self._library = library

    def blind_library(self) -> Library:
        """Return the library without the marks, flags and diagnoses of the runs that still wait for a label."""
        return replace(self._library, flags=self._flags, marks=self._marks)

    def state(self, request: Request) -> Response:
        """Return the labels, the sample, and the token. A browser lets no other site's page read this answer."""
        try:
            progress = self._now()
        except UserError as error:
            raise HTTPException(409, str(error)) from error
        listing = self._library.listing
        sample = [asdict(row) for row in progress.sample if row.run_id in listing]
        return as_json(
            {
                "token": self._token,
                "file": printable(str(labels_path(self._out))),
                "labels": [asdict(label) for label in progress.labels if label.run_id in listing],
                "sample": sample,
                "missing": len(progress.sample) - len(sample),
                "revealed": sorted(progress.revealed),
                "decisive": DECISIVE,
            }
        )

    def _require_own_page(self, request: Request) -> None:
        if request.headers.get("origin") != f"http://{request.headers.get('host')}":
            raise HTTPException(403, "Only the viewer's own page can write labels.")
        if not secrets.compare_digest(request.headers.get(TOKEN_HEADER, "").encode(), self._token.encode()):
            raise HTTPException(403, "This page is not from the viewer that is running. Reload it.")

    def _label_in(self, sent: Any) -> Label:
        texts = [sent.get(name) for name in ("run_id", "name", "value")] if isinstance(sent, dict) else [None]
        if not all(isinstance(text, str) and len(text) <= MAX_LENGTH for text in texts):
            raise HTTPException(400, f"A label needs a run_id, a name and a value, of up to {MAX_LENGTH} characters.")
        if sent["run_id"] not in self._library.listing:
            raise HTTPException(404, "There is no such run here.")
        if self._library.listing[sent["run_id"]]["outcome"] == IN_PROGRESS:
            raise HTTPException(400, "This run is in progress. Label it when it has finished and has its lasting id.")
        step = sent.get("step")
        is_step = type(step) is int and 0 <= step < self._library.listing[sent["run_id"]]["steps"]
        if step is not None and not is_step:
            raise HTTPException(400, "This run has no such step.")
        return Label(sent["run_id"], step, sent["name"].strip(), sent["value"].strip())

    async def add(self, request: Request) -> Response:
        """Add one label. It is on the disk before the page is answered."""
        self._require_own_page(request)
        try:
            label = self._label_in(orjson.loads(await request.body()))
            await run_in_threadpool(add_label, self._out, label.run_id, label.step, label.name, label.value)
        except orjson.JSONDecodeError as error:
            raise HTTPException(400, "A label is sent as JSON.") from error
        except (UserError, OSError) as error:
            raise HTTPException(409, str(error)) from error
        return await run_in_threadpool(self.state, request)
