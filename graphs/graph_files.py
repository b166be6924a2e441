"""A run's graph files.

A file is made in two halves. Its body (the nodes and edges) needs only the run. Its head names the run's system and
outcome, which raw logs give only once all of them are read.
"""

import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import orjson

from data.files.compression import zstd
from data.record import Run
from graphs.builder import build_graph
from graphs.drawing.svg import Drawing, Style, draw, figure
from graphs.node_link import nodes_and_edges
from trajlab.files import atomic, write_atomically
from trajlab.text import count

Row = Mapping[str, Any]  # a row of runs.csv

_RUN_ID_FIELD = re.compile(rb'"run_id": "([\w.-]+)"')
_FAST_COMPRESSION = -1  # a level of Zstandard
_HEAD_BYTES = 400  # A graph file's run id lies within this many bytes of its start.


@dataclass(frozen=True)
class Body:
    nodes: int
    edges: int
    json: bytes
    drawing: Drawing | None


def status_of(row: Row) -> str:
    """Return the outcome in Graphectory's words, where any unknown outcome is "unsubmitted"."""
    return {1: "resolved", 0: "unresolved"}.get(row["resolved"], "unsubmitted")


def caption(system: str, status: str, steps: int, synthetic: bool) -> str:
    text = f"{system}, {status}, {count(steps, 'step')}"
    if synthetic:
        text += " (synthetic data)"
    return text


def body_of(run: Run, style: Style | None) -> Body:
    """Return the run's nodes and edges as JSON, and its drawing if a style is given."""
    data = nodes_and_edges(build_graph(run))
    drawing = draw(build_graph(run, "folded"), style) if style else None
    return Body(len(data["nodes"]), len(data["edges"]), orjson.dumps(data, option=orjson.OPT_INDENT_2), drawing)


def compressed_body_of(run: Run, style: Style | None) -> Body:
    """Return the run's body with its JSON compressed to about a sixth, since it repeats the run's text."""
    body = body_of(run, style)
    return replace(body, json=zstd.compress(body.json, _FAST_COMPRESSION))


def decompressed(body: Body) -> Body:
    return replace(body, json=zstd.decompress(body.json))


def set_aside(folder: Path, style: Style | None, run: Run) -> Path:
    """Write a run's body to a file in `folder`, to keep it out of memory until `take_back` reads it."""
    body = body_of(run, style)
    drawing = list(body.drawing) if body.drawing else None
    first_line = orjson.dumps([body.nodes, body.edges, drawing])
    handle, name = tempfile.mkstemp(dir=folder)
    with os.fdopen(handle, "wb") as stream:
        stream.writelines([first_line, b"\n", body.json])
    return Path(name)


def take_back(file: Path) -> Body:
    with file.open("rb") as stream:
        nodes, edges, drawing = orjson.loads(stream.readline())
        return Body(nodes, edges, stream.read(), Drawing(*drawing) if drawing else None)


def write_files(file: Path, body: Body, row: Row, style: Style | None, synthetic: bool) -> None:
    """Write the graph's JSON to `file`, and its figure beside it if it has a drawing."""
    about = {
        "run_id": row["run_id"],  # This comes first, where `owner_of` looks for it.
        "instance_name": row["instance_id"],
        "resolution_status": status_of(row),
        "debug_difficulty": "unknown",
        "agent_system": row["agent_system"],
        "scaffold": row["scaffold"],
        "model": row["model"],
    }
    if synthetic:
        about["synthetic"] = True
    head = orjson.dumps({"directed": True, "multigraph": True, "graph": about}, option=orjson.OPT_INDENT_2)
    with atomic(file) as scratch, scratch.open("wb") as stream:
        # The two JSON objects become one: a comma replaces the head's closing brace and the body's opening one.
        stream.writelines([head.removesuffix(b"\n}"), b",", memoryview(body.json)[1:]])
    if body.drawing and style:
        subtitle = caption(row["agent_system"], status_of(row), row["total_steps"], synthetic)
        picture = figure(body.drawing, style, row["task_key"], subtitle)
        write_atomically(file.with_suffix(".svg"), picture.encode())


def owner_of(file: Path) -> str | None:
    """Return the id of the run whose graph lies there: None if there is no file, and "" for another program's."""
    try:
        with file.open("rb") as stream:
            match = _RUN_ID_FIELD.search(stream.read(_HEAD_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return ""
    return match[1].decode() if match else ""
